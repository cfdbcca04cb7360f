"""A results folder: each attempt as it ends, and digests of what they were made with."""

import json
import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from midstream.errors import MidstreamError
from midstream.evals.attempts import Attempt
from midstream.util.private import try_lock

ATTEMPTS, MADE_WITH, REPORT = "attempts.jsonl", "made-with.json", "report.json"
_VERSION = 1


class Results:
    """Made by `open_results`."""

    def __init__(self, folder: Path, file: BinaryIO) -> None:
        self.attempts = read_attempts(folder)
        self._folder, self._file = folder, file

    def claim(self, tasks: Mapping[str, str], setups: Mapping[str, Mapping[str, str]]) -> None:
        """Refuse digests that differ from those behind any attempt that counts."""
        counted = [attempt for attempt in self.attempts if not attempt.is_fault]
        before = self._made_with() if counted else {"tasks": {}, "setups": {}}
        done = {each.task: before["tasks"].get(each.task) for each in counted}
        sides = {each.setup: before["setups"].get(each.setup, {}) for each in counted}
        if done and done.keys().isdisjoint(tasks):
            raise self._refusal("other tasks")
        for id, made_with in done.items():
            if tasks.get(id, made_with) != made_with:
                raise self._refusal(f"other tasks: task {id} has changed")
        for side in sides.keys() & setups.keys():
            was, now = sides[side], setups[side]
            if changed := [part for part in was | now if was.get(part) != now.get(part)]:
                raise self._refusal(f"another set-up {side}, which differs in {', '.join(changed)}")
        made = {"version": _VERSION, "tasks": {**tasks, **done}, "setups": {**sides, **setups}}
        self.write(MADE_WITH, made)

    def add(self, attempt: Attempt) -> None:
        self._file.write(json.dumps(asdict(attempt)).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def write(self, name: str, value: Any) -> None:
        draft = self._folder / f".{name}"
        draft.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")
        draft.replace(self._folder / name)

    def _made_with(self) -> dict[str, Any]:
        try:
            made: dict[str, Any] = json.loads((self._folder / MADE_WITH).read_bytes())
            if made["version"] == _VERSION:
                return made
        except (OSError, ValueError, TypeError, KeyError):
            raise self._refusal(f"what is now unknown, as {MADE_WITH} is lost or damaged") from None
        raise self._refusal("a newer Midstream")

    def _refusal(self, what: str) -> MidstreamError:
        return MidstreamError(
            f"The results in {self._folder} were made with {what}. Name another folder with --out."
        )


@contextmanager
def open_results(folder: Path) -> Iterator[Results]:
    """Hold the folder against any other run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = try_lock(folder / ".lock", seconds=0)
    except (OSError, sqlite3.Error) as error:
        raise MidstreamError(f"Results cannot be kept in {folder}: {error}.") from None
    if not lock:
        raise MidstreamError(f"Another evaluation is writing to {folder}.")
    with closing(lock), (folder / ATTEMPTS).open("a+b") as file:
        results = Results(folder, file)
        file.seek(0)
        file.truncate(file.read().rfind(b"\n") + 1)
        yield results


def read_attempts(folder: Path) -> list[Attempt]:
    """The latest of each attempt. A last line that a kill cut short is left out."""
    path, latest = folder / ATTEMPTS, {}
    try:
        lines = path.read_bytes().split(b"\n")[:-1]
    except OSError as error:
        raise MidstreamError(f"{path} cannot be read: {error.strerror}.") from None
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                attempt = Attempt(**json.loads(line))
                latest[attempt.key] = attempt
        except (ValueError, TypeError):
            raise MidstreamError(
                f"{path}, line {number}, is no attempt. Delete the line."
            ) from None
    return list(latest.values())
