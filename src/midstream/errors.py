"""Faults that a person must fix. Ordinary endings are results, not exceptions."""

import os


class MidstreamError(Exception):
    """Something is set up wrongly or out of reach. The message is short and names the fix."""


class ConversationBusy(MidstreamError):
    """Another process, or another task of this one, has the conversation open."""


def require_workspace(path: os.PathLike[str]) -> None:
    if not os.path.isdir(path):
        raise MidstreamError(f"The workspace {path} is not a folder. Make it, or name another.")


def missing_extra(need: str, extra: str) -> MidstreamError:
    """The error for a feature whose optional dependencies are not installed."""
    return MidstreamError(
        f"{need} needs the extra {extra!r}. In Midstream's checkout, run: pip install '.[{extra}]'"
    )
