"""The episodes of an exploration, and the folder that they are resumed from."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from midstream.environment import Choice, Observation
from midstream.errors import MidstreamError
from midstream.explore.curiosity import Explorer
from midstream.explore.trails import Trail
from midstream.util.files import FileError, explained, read_file, write_file

Stage = Literal["label", "execute", "judge", "kept", "duplicate", "dropped"]

_MAX_BYTES = 2**30


@dataclass
class Turn:
    """What an explorer was offered, what it chose, and what came of it."""

    before: str
    offered: list[Choice]
    choice: Choice
    after: str
    then: list[Choice]


@dataclass
class Episode:
    seed: int
    walk: list[Turn]
    trail: Trail
    """The walk's at first, and then that of the latest instruction."""
    stage: Stage = "label"
    """What comes next, or how it ended."""
    instructions: list[str] = field(default_factory=list)
    """One for each round so far."""

    def teach(self, explorer: Explorer) -> None:
        """Bring an explorer to where the walk left it, without touching the world."""
        for turn in self.walk:
            before = Observation(turn.before)
            explorer.choose(before, turn.offered)
            explorer.learn(before, turn.choice, Observation(turn.after), turn.then)


class Taped:
    """An explorer whose turns are written down."""

    def __init__(self, explorer: Explorer) -> None:
        self.turns: list[Turn] = []
        self._explorer = explorer
        self._offered: list[Choice] = []

    def choose(self, observation: Observation, choices: Sequence[Choice]) -> Choice:
        self._offered = list(choices)
        return self._explorer.choose(observation, choices)

    def learn(
        self,
        observation: Observation,
        choice: Choice,
        next_observation: Observation,
        next_choices: Sequence[Choice],
    ) -> float:
        before, after = observation.text, next_observation.text
        self.turns.append(Turn(before, self._offered, choice, after, list(next_choices)))
        return self._explorer.learn(observation, choice, next_observation, next_choices)


class Saved:
    """A file for each episode of the exploration that `identity` describes."""

    def __init__(self, skills: Path, identity: object) -> None:
        key = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:16]
        self._skills, self._folder = skills, f".explored/{key}"
        self._format = TypeAdapter(Episode)
        with explained(str(skills)):
            skills.mkdir(parents=True, exist_ok=True)
        # The skills are for sharing, but these hold whole pages.
        write_file(skills, ".explored/.gitignore", b"*\n")

    def read(self, seed: int) -> Episode | None:
        path = f"{self._folder}/{seed}.json"
        try:
            return self._format.validate_python(
                json.loads(read_file(self._skills, path, _MAX_BYTES))
            )
        except FileError as error:
            if error.cause == "not-found":
                return None
            raise
        except (ValidationError, ValueError):
            raise MidstreamError(
                f"{self._skills / path} is damaged. Delete it, and that episode starts again."
            ) from None

    def write(self, episode: Episode) -> None:
        data = json.dumps(self._format.dump_python(episode)).encode()
        write_file(self._skills, f"{self._folder}/{episode.seed}.json", data)
