"""What the model is told about the namespace after the kernel has died."""

from dataclasses import dataclass

MAX_NAMES = 12


@dataclass(frozen=True, slots=True)
class Standby:
    """A forked copy of the worker."""

    state: int
    connections: bool
    """Whether the code held pipes or sockets, which a standby does not keep."""


def from_standby(standby: Standby, block: str) -> str:
    closed = " Open pipes and sockets were closed." if standby.connections else ""
    return (
        f"Variables are back to what they were before {block}, and processes that it started"
        f" were stopped.{closed} Its tool calls and changes to files stand."
    )


def from_saved(when: str, lost: dict[str, str], obstacle: str) -> str:
    why = f", as no live copy could be kept ({obstacle})" if obstacle else ""
    text = f"Variables were reloaded from a copy saved {when}{why}."
    if lost:
        names = [f"{name} ({reason})" for name, reason in list(lost.items())[:MAX_NAMES]]
        more = f", and {len(lost) - MAX_NAMES} more" if len(lost) > MAX_NAMES else ""
        text += f" Not restored: {', '.join(names)}{more}."
    return f"{text} {RESTARTED}"


RESTARTED = (
    "The interpreter is new: background work has stopped, and the current folder and library"
    " settings are reset. Tool calls and changes to files stand."
)
NOTHING = f"All variables and imports are gone. {RESTARTED}"
