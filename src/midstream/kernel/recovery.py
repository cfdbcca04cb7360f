"""What the model is told about the namespace after the kernel has died."""

from dataclasses import dataclass

MAX_NAMES = 12


@dataclass(frozen=True, slots=True)
class StandbyHandle:
    """A forked copy of the worker."""

    state: int
    connections: bool
    """Whether the code held pipes or sockets, which a standby does not keep."""


def from_standby(standby: StandbyHandle, block: str, closed_files: dict[str, str]) -> str:
    """`closed_files` has each file that had changed, with the variables that held it open."""
    closed = " Open pipes and sockets were closed." if standby.connections else ""
    if closed_files:
        closed += (
            " These files have changed since, so their handles were closed, and anything that was"
            f" not yet written or committed was dropped. Open them again: {listed(closed_files)}."
        )
    return (
        f"Variables are back to what they were before {block}, and processes that it started"
        f" were stopped.{closed} Its tool calls and changes to files stand."
    )


def listed(notes: dict[str, str]) -> str:
    names = [f"{name} ({note})" if note else name for name, note in notes.items()]
    more = f", and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more


def from_saved(when: str, lost: dict[str, str], obstacle: str) -> str:
    why = f", as no live copy could be kept ({obstacle})" if obstacle else ""
    text = f"Variables were reloaded from a copy saved {when}{why}."
    if lost:
        text += f" Not restored: {listed(lost)}."
    return f"{text} {RESTARTED}"


RESTARTED = (
    "The interpreter is new: background work has stopped, and the current folder and library"
    " settings are reset. Tool calls and changes to files stand."
)
NOTHING = f"All variables and imports are gone. {RESTARTED}"
