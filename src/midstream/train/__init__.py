"""Teaches a local model to call tools. `midstream.train.taught` runs the result."""

from collections.abc import Callable

Report = Callable[[str, int, int], None]
"""Told a stage's name, how much of it is done, and its total."""


def silent(stage: str, done: int, total: int) -> None:
    """The report that shows nothing."""
