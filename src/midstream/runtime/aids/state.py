"""Which aids are on, and what they know of one task."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field

from midstream.environment import Choice
from midstream.errors import MidstreamError

AIDS = ("preview", "values", "figures", "form", "repeats", "names", "backtrack", "shape")


def chosen_aids(given: bool | Iterable[str]) -> frozenset[str]:
    if isinstance(given, bool):
        return frozenset(AIDS * given)
    names = frozenset([given] if isinstance(given, str) else given)
    if unknown := sorted(map(repr, names - set(AIDS))):
        raise MidstreamError(f"There is no aid {unknown[0]}. There are: {', '.join(AIDS)}.")
    return names


@dataclass
class Aids:
    """One task's. By default all are off, as for code that a person typed."""

    on: frozenset[str] = frozenset()
    task: str = ""
    small: bool = False
    """Whether the model is a small one, which is helped more firmly."""
    told: Callable[[], str] = str
    """All that the model has been told in this conversation."""
    choices: Callable[[], Awaitable[Sequence[Choice]]] | None = None
    """The environment's actions that can be taken now."""
    answer_schema: dict[str, object] | None = None
    files: list[str] = field(default_factory=list)
    """The data files that the task names."""
    sources: list[str] = field(default_factory=list)
    """The source files that it names, and those that a named test imports."""
    written: list[str] = field(default_factory=list)
    """Each statement that has been reached."""
    failed: set[str] = field(default_factory=set)
    """The lines that have been taken back."""
    stuck: int = 0
    """How often the model has gone round in circles. From then on, it is sampled."""
    last_block: tuple[str, ...] = ()
    """The statements of the latest action, if it was a block that printed and did not fail."""
    repeats: int = 0
    """How often that block has been repeated."""
    doubted: set[str] = field(default_factory=set)
    """The aids that have sent an answer back."""
