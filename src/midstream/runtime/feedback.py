"""What the model is told: what ran, what failed and where, and what did not run."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from midstream.errors import MidstreamError
from midstream.events import Ending
from midstream.kernel.protocol import HostCall, Outcome
from midstream.messages import Call, CallResult, Image, Message, Part, Reasoning, Text
from midstream.models.protocol import Truncated
from midstream.runtime.context import Scope

_CALLS_LISTED = 8
_NOT_THERE = ("FileNotFoundError", "ModuleNotFoundError", "NameError")
_UNKNOWN_NAME = re.compile(r"^NameError: name '(\w{1,100})'", re.MULTILINE)
_TRUNCATIONS = {"length": "token limit", "filter": "content filter"}

EMPTY = "Your reply was empty. Go on with the task, or give the answer."
SAME_AGAIN = "That is the same code and output as before. If it is the answer, call final_answer."
FAILED_AGAIN = "You sent this same code before, and it failed then too. Write something different."
NOT_RUN = "Not run, as an earlier call in this reply failed."
NOT_REACHED = "Not run, as the reply was stopped."
ANSWER_GIVEN = "The task ended there."


@dataclass(frozen=True)
class Report:
    """Feedback on one block, edit or call."""

    text: str
    call_id: str | None = None
    images: tuple[Image, ...] = ()
    failed: bool = False


@dataclass(frozen=True)
class Stop:
    """A reason to cut the reply."""

    ending: Ending
    answer: Any = None


def clip(text: str, limit: int, rest: str = "") -> str:
    """Keep the head and the tail. `rest` says how to get what is left out."""
    if len(text) <= limit:
        return text
    half = limit // 2
    gap = f"[{len(text) - 2 * half:,} characters left out{rest and '; '}{rest}]"
    return f"{text[:half]}\n{gap}\n{text[len(text) - half :]}"


async def shorten(text: str, scope: Scope) -> str:
    """Clip output for the model, leaving all of it where its code can get it."""
    limit = scope.limits.output_chars
    if len(text) <= limit or scope.kernel is None:
        return clip(text, limit)
    try:
        return clip(text, limit, f"{await scope.kernel.stash(text)} has it all")
    except MidstreamError:
        return clip(text, limit)


def signature(name: str, arguments: dict[str, Any]) -> str:
    shown = (repr(value) for value in arguments.values())
    return f"{name}({', '.join(s if len(s) <= 60 else s[:57] + '...' for s in shown)})"


def calls_made(calls: Sequence[HostCall]) -> str:
    if not calls:
        return ""
    listed = ", ".join(signature(call.name, call.arguments) for call in calls[:_CALLS_LISTED])
    others = calls[_CALLS_LISTED:]
    names = ", ".join(dict.fromkeys(call.name for call in others))
    return f"Tools called: {listed}" + (f", and {len(others)} more of {names}." if others else ".")


def unsettled(names: Sequence[str]) -> str:
    listed = ", ".join(dict.fromkeys(names))
    return listed and f"{listed} was stopped before it returned: whether it took effect is unknown."


def timed_out(seconds: float) -> str:
    return f"TimeoutError: stopped after {seconds:g} seconds, the time limit."


def failure(outcome: Outcome, limit: int) -> str:
    shapes = "".join(f"\n{name}: {shape}" for name, shape in outcome.shapes.items())
    return clip(outcome.error.strip(), limit) + clip(shapes and f"\nVariables:{shapes}", limit)


def remind(outcome: Outcome, tools: Sequence[str]) -> str:
    """A model that reaches for something that is not there may have forgotten its tools."""
    if 0 < len(tools) <= _CALLS_LISTED and any(kind in outcome.error for kind in _NOT_THERE):
        return f"These functions exist: {', '.join(tools)}."
    unknown = _UNKNOWN_NAME.search(outcome.error)
    if unknown and (near := get_close_matches(unknown[1], tools, cutoff=0.7)):
        return f"The nearest functions that exist: {', '.join(near)}."
    return ""


def join(*texts: str) -> str:
    return "\n".join(text for text in texts if text)


def on_ending(ending: Ending, truncated: Truncated | None, *, acted: bool) -> str:
    """Why the reply ended where it did, unless the reports say so."""
    if ending == "person":
        return "The user stopped your reply there. Nothing after that ran."
    if ending == "answer":
        return ANSWER_GIVEN
    if ending == "dropped":
        cause = "The connection dropped."
    elif truncated:
        cause = f"Your reply ran into the {_TRUNCATIONS[truncated.reason]}."
    else:
        return "The task was stopped there. Nothing after that ran." if ending == "limit" else ""
    if acted:
        return f"{cause} What was unfinished did not run. Go on, and repeat nothing that ran."
    return f"{cause} Write that reply again, whole."


def messages(parts: Sequence[Part], reports: Sequence[Report], note: str) -> tuple[Message, ...]:
    """The reply and the turn that answers it, with a result for each call that was kept."""
    if all(isinstance(part, Reasoning) for part in parts) and not reports:
        return ()
    by_call = {report.call_id: report for report in reports}
    answers: list[Part] = []
    for call in (part for part in parts if isinstance(part, Call)):
        report = by_call.get(call.id, Report(NOT_REACHED, failed=True))
        answers.append(CallResult(call.id, report.text, report.images, report.failed))
    fenced = [report for report in reports if report.call_id is None]
    if text := join(*(report.text for report in fenced), note):
        answers.append(Text(text))
    answers += [image for report in fenced for image in report.images]
    turns = Message("assistant", tuple(parts)), Message("user", tuple(answers))
    return tuple(turn for turn in turns if turn.parts)
