"""Toolformer's files: JSON Lines that are added to a passage at a time, so that a job resumes."""

import hashlib
import json
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from midstream.errors import MidstreamError
from midstream.records import JSON_SUFFIXES, read_records, read_text
from midstream.train.examples import MARK
from midstream.train.files import read_rows
from midstream.train.taught.manifest import VERSION
from midstream.train.taught.text import asking
from midstream.util.files import write_file

JOB = "job.json"
SAMPLED, EXECUTED, SCORED = "sampled.jsonl", "executed.jsonl", "scored.jsonl"
FILTERED, CORPUS = "filtered.jsonl", "corpus.jsonl"
_PASSAGE_CHARS = 2000


@dataclass(frozen=True)
class Losses:
    """Of the tokens that follow a call's position, given each thing in front of the text."""

    no_call: float
    with_result: float
    call_only: float | None
    """Not measured if the result has already lost to no call. `gain` is then an upper bound."""

    @property
    def gain(self) -> float:
        without = self.no_call if self.call_only is None else min(self.no_call, self.call_only)
        return without - self.with_result


@dataclass(frozen=True)
class Candidate:
    position: int
    """In characters."""
    tool: str
    arguments: dict[str, Any]
    probability: float
    """Of opening a call there."""
    result: str | None = None
    losses: Losses | None = None
    rejected: str | None = None
    """The reason."""


@dataclass(frozen=True)
class Passage:
    text: str
    calls: tuple[Candidate, ...] = ()


def read_corpus(path: Path) -> Iterator[str]:
    """Passages: the paragraphs of a text file, or the records of a JSON one."""
    if path.suffix.lower() not in JSON_SUFFIXES:
        lines = (line.rstrip() for line in read_text(path).splitlines())
        yield from _in_pieces("\n".join(lines).split("\n\n"))
        return
    for place, row in read_rows(path):
        match row:
            case {"text": str(text)}:
                yield from _in_pieces([text])
            case {"question": str(question), "answer": str(answer)}:
                yield from _in_pieces([f"{asking(question)} {MARK.sub('', answer).strip()}"])
            case _:
                raise MidstreamError(
                    f'{place} needs a "text", or a "question" and an "answer", each as text.'
                )


def _in_pieces(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        yield from textwrap.wrap(
            text.strip(), _PASSAGE_CHARS, replace_whitespace=False, expand_tabs=False
        )


def run_stage(
    path: Path,
    passages: Sequence[Passage],
    work: Callable[[Passage], Iterable[Candidate]],
    advance: Callable[[int, int], None],
) -> list[Passage]:
    """Each passage with the calls that `work` gives it, unless the file has them already."""
    path.touch()
    with path.open("r+b") as file:
        file.truncate(file.read().rfind(b"\n") + 1)  # A kill may have left half a line.
    done = {passage.text: passage for passage in read_stage(path)}
    with path.open("a", encoding="utf-8") as file:
        for number, passage in enumerate(passages):
            if passage.text not in done:
                advance(number, len(passages))
                done[passage.text] = Passage(passage.text, tuple(work(passage)))
                print(_line(asdict(done[passage.text])), end="", file=file, flush=True)
    advance(len(passages), len(passages))
    return [done[passage.text] for passage in passages]


def read_stage(path: Path) -> Iterator[Passage]:
    adapter = TypeAdapter(Passage)
    for place, row in read_records(path):
        if row.get("version") != VERSION:
            raise MidstreamError(f"{place} is not of version {VERSION}. Upgrade Midstream.")
        try:
            yield adapter.validate_python(row)
        except ValueError:
            raise MidstreamError(f"{place} is damaged. Delete that line.") from None


def write_stage(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    write_file(path.parent, path.name, "".join(map(_line, rows)).encode())


def _line(row: dict[str, Any]) -> str:
    return json.dumps({"version": VERSION, **row}) + "\n"


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:32]
