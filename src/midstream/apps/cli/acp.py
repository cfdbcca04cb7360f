"""`midstream acp`: the agent for an editor."""

from midstream.apps.settings import Settings, takes_settings
from midstream.errors import MidstreamError


@takes_settings
def acp(*, settings: Settings) -> None:
    """Be an editor's agent, over the Agent Client Protocol. The editor starts this command."""
    if settings.workspace or settings.resume or settings.continue_:
        raise MidstreamError(
            "The editor chooses the folder and the conversation. "
            "Leave out --workspace, --resume and --continue."
        )
    from midstream.apps.acp.server import serve

    serve(settings)
