"""Questions whose answers hold the results of calls: from a file, from GSM8K, or from our log."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.events import CallEnded, CallStarted, TaskEnded, TaskStarted
from midstream.runtime.builtins import FINAL_ANSWER
from midstream.store.log import Log
from midstream.train.files import read_rows
from midstream.train.taught.text import Piece, Use, asking, with_results

NO_TOOL = ""
"""In a `Use`: a result that no one tool gives. It is taught neither as a call nor as words."""

MARK = re.compile(r"<<([^<>=]*)=([^<>=]*)>>")
_RESULT = re.compile(r"-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d*)(?:\.\d+)?")
_OPERAND = re.compile(r"\d+\.?\d*|\.\d+")
_OPERATORS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}


@dataclass(frozen=True)
class Example:
    place: str
    question: str
    answer: tuple[Piece, ...]

    @property
    def pieces(self) -> tuple[Piece, ...]:
        return (f"{asking(self.question)} ", *self.answer)

    @property
    def text(self) -> str:
        return with_results(self.pieces)

    @property
    def uses(self) -> list[Use]:
        return [each for each in self.answer if isinstance(each, Use) and each.tool != NO_TOOL]


def read_examples(path: Path) -> Iterator[Example]:
    for place, row in read_rows(path):
        match row:
            case {"question": str(question), "answer": str(answer)} if answer.strip():
                yield Example(place, question, tuple(_marked(answer.strip())))
            case {"question": str(question), "answer": [_, *_] as parts}:
                yield Example(place, question, tuple(_piece(part, place) for part in parts))
            case _:
                raise MidstreamError(
                    f'{place} needs a "question", which is text, and an "answer", which is text '
                    "or a list of texts and calls."
                )


def _piece(part: Any, place: str) -> Piece:
    match part:
        case str():
            return part
        case {"tool": str(tool), "arguments": dict(arguments), "result": result}:
            if tool.isidentifier() and (text := result_text(result)):
                return Use(tool, arguments, text)
    raise MidstreamError(
        f'{place}: write a call as {{"tool": "a_name", "arguments": {{...}}, "result": ...}}, '
        f"with a result that is not empty. It has {json.dumps(part)[:100]}."
    )


def result_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _marked(answer: str) -> Iterator[Piece]:
    """GSM8K writes `48/2 = <<48/2=24>>24`: the mark, and then the result as the text has it."""
    done = 0
    for mark in MARK.finditer(answer):
        yield answer[done : mark.start()]
        shown = _RESULT.match(answer, mark.end())
        assert shown
        done = shown.end()
        if _OPERAND.search(shown[0]):
            yield _arithmetic(mark[1], shown[0])
        else:
            yield shown[0]
    yield answer[done:]


def _arithmetic(expression: str, result: str) -> Piece:
    operands = _OPERAND.findall(expression)
    signs = "".join(_OPERAND.sub("", expression).split())
    if not signs:
        return result
    if len(signs) != len(operands) - 1 or len({*signs}) > 1 or signs[0] not in _OPERATORS:
        return Use(NO_TOOL, {}, result)
    numbers = [float(each) if "." in each else int(each) for each in operands]
    return Use(_OPERATORS[signs[0]], {"numbers": numbers}, result)


def logged_examples(log: Log) -> Iterator[Example]:
    """The answered tasks whose answer repeats the result of a call, the latest first."""
    for summary in log.conversations():
        question, uses = "", list[Use]()
        started: dict[str, CallStarted] = {}
        for _, event in log.events(summary.id):
            match event:
                case _ if event.roles:
                    pass
                case TaskStarted():
                    question, uses = event.task, []
                case CallStarted() if event.tool != FINAL_ANSWER and event.tool.isidentifier():
                    started[event.id] = event
                case CallEnded() if event.id in started and event.status == "done":
                    call = started[event.id]
                    with suppress(ValueError):  # A long result is logged in part.
                        result = result_text(json.loads(event.result))
                        uses.append(Use(call.tool, call.arguments, result))
                case TaskEnded(status="answered"):
                    answer = _placed(result_text(event.answer), uses)
                    if len(answer) > 1:
                        yield Example(f"conversation {summary.id}", question, answer)


def _placed(answer: str, uses: list[Use]) -> tuple[Piece, ...]:
    """Each result at its first whole mention that no earlier call has taken."""
    pieces: list[Piece] = [answer]
    for use in (use for use in uses if use.result):
        whole = re.compile(rf"(?<!\w)(?<!\d[.,]){re.escape(use.result)}(?!\w|[.,]\d)")
        for index, piece in enumerate(pieces):
            if isinstance(piece, str) and (found := whole.search(piece)):
                pieces[index : index + 1] = piece[: found.start()], use, piece[found.end() :]
                break
    return tuple(pieces)
