"""`alfworld:GAME`: ALFWorld's household tasks, as text (Shridhar et al., 2021)."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from midstream.envs.games.engine import State
from midstream.envs.games.game import Game, find_games, game_targets
from midstream.envs.options import checked
from midstream.errors import missing_extra

_SUFFIX = ".tw-pddl"
_PLACING = re.compile(r"(?:put|move) (.+) (?:in/on|in|on|to) (.+)")
_RULES = (
    "You are in a house, and can carry one thing. Go to a place before you use it. Commands:"
    " go to P, open P, take X from P, put X in/on P, clean X with sinkbasin 1,"
    " heat X with microwave 1, cool X with fridge 1, use desklamp 1."
    " To look at X under the lamp, carry X to the lamp and use it.\n"
)
_EXAMPLE = """```python
do("go to shelf 2")
do("take vase 1 from shelf 2")
```"""
# What differs between tasks is in the first line, as a small model garbles a loop that it edits.
_SEARCHING_EXAMPLE = """Your task is to: put a cool pear in shelf.
```python
take, then = "take pear", ["go to fridge", "cool", "go to shelf", "open", "put"]
for go in commands("go"):
    for start in [go, "open"]:
        if commands(start):
            do(commands(start)[0])
    if commands(take):
        for start in [take, *then]:
            if commands(start):
                do(commands(start)[0])
        break
```
For a clean thing, `then` starts with "go to sinkbasin", "clean". For a hot one, it starts with \
"go to microwave", "heat"."""


class AlfWorld(Game):
    name = "alfworld"
    verbs = (
        *("go", "open", "close", "take", "put", "move", "clean", "heat", "cool", "slice", "use"),
        *("examine", "inventory", "look"),
    )

    def __init__(self, games: Sequence[Path], steps: int, admissible: bool) -> None:
        super().__init__(games, steps, admissible)
        self.instructions = _RULES + (_SEARCHING_EXAMPLE if admissible else _EXAMPLE)

    def opening(self, state: State) -> tuple[str, str]:
        room, start, task = state.text.partition("Your task is to:")
        return (start + task).strip(), self.tidied(room.rpartition("=-")[2])

    def tidied(self, text: str) -> str:
        # Older games name the spot on the floor, which no command takes.
        return re.sub(r"^You arrive at loc \d+\. ", "", text.strip())

    def worded(self, command: str) -> str:
        """Newer games say `move X to Y`. One wording lets prompts and skills serve them all."""
        return _PLACING.sub(r"put \1 in/on \2", command)

    def spelled(self, command: str, admissible: Sequence[str]) -> str | None:
        wanted = self.worded(command)
        return next((each for each in admissible if self.worded(each) == wanted), None)


def load(target: str, **given: Any) -> AlfWorld:
    options = checked("alfworld", given, steps=50, admissible=True)
    games = find_games(target, _SUFFIX)
    if not (find_spec("alfworld") and find_spec("fast_downward")):
        raise missing_extra("ALFWorld", "alfworld")
    return AlfWorld(games, **options)


def targets(target: str) -> list[str]:
    return game_targets(target, _SUFFIX)
