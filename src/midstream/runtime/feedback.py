"""What the model is told: what ran, what failed and where, and what did not run."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

from midstream.errors import MidstreamError
from midstream.events import Ending, TableShown
from midstream.kernel.protocol import StatementOutcome
from midstream.kernel.worker.tables import preview
from midstream.live import is_table
from midstream.messages import Call, CallResult, Message, Part, Reasoning, Text
from midstream.models.protocol import Truncated
from midstream.runtime.context import Feedback, StepContext
from midstream.text import clip, join
from midstream.tools.executor import CallRecord
from midstream.tools.results import ToolResult

_CALLS_LISTED = 8
_ROWS_SHOWN = 10
_NOT_THERE = ("FileNotFoundError", "ModuleNotFoundError", "NameError")
_UNKNOWN_NAME = re.compile(r"^NameError: name '(\w{1,100})'", re.MULTILINE)
_TRUNCATIONS = {
    "length": "Your reply ran into the token limit.",
    "filter": "Your reply ran into the content filter.",
    "other": "Your reply was cut short.",
}
_STOPS: dict[Ending, str] = {
    "person": "The user stopped your reply there. Nothing after that ran.",
    "limit": "The task was stopped there. Nothing after that ran.",
    "stopped": "The program stopped the task there. Nothing after that ran.",
    "answer": "The task ended there.",
}

EMPTY = "Your reply was empty. Go on with the task, or give the answer."
SAME_AGAIN = "That is the same code and output as before. If it is the answer, call final_answer."
FAILED_AGAIN = "You sent this same code before, and it failed then too. Write something different."
GO_ON = "Earlier variables still exist. Start from the line that failed, and finish the task."
NOT_RUN = "Not run, as an earlier call in this reply failed."
NOT_REACHED = "Not run, as the reply was stopped."
ANSWER_GIVEN = _STOPS["answer"]
UNANSWERED = "(That task was stopped before you replied. Do not do it unless you are asked again.)"


async def shorten(text: str, context: StepContext) -> str:
    """Clip output for the model, leaving all of it where its code can get it."""
    limit = context.output_chars
    if len(text) <= limit or context.kernel is None:
        return clip(text, limit)
    try:
        return clip(text, limit, f"{await context.kernel.stash(text)} has it all")
    except MidstreamError:
        return clip(text, limit)


def signature(name: str, arguments: dict[str, Any]) -> str:
    shown = (repr(value) for value in arguments.values())
    return f"{name}({', '.join(s if len(s) <= 60 else s[:57] + '...' for s in shown)})"


def on_calls(calls: Sequence[CallRecord]) -> str:
    """What became of each call: it was made, it was not, or nobody knows yet."""
    made, not_made = _listed(calls, "made"), _listed(calls, "not made")
    return join(
        made and f"Tools called: {made}.", not_made and f"Not called: {not_made}.", caveats(calls)
    )


def caveats(calls: Sequence[CallRecord]) -> str:
    """On the calls with effects that were neither simply made nor simply left out."""
    effects = [call for call in calls if not call.tool.read_only]
    unknown, running = _listed(effects, "unknown"), _listed(effects, "running")
    replayed = _listed(effects, "replayed")
    return join(
        replayed and f"{replayed} had already been done, so its earlier result was used.",
        unknown and f"{unknown} was stopped before it returned: whether it took effect is unknown.",
        running and f"{running} is still running, and cannot be stopped. Do not repeat it.",
    )


def notes(calls: Sequence[CallRecord]) -> str:
    """What tools said beside the values that the code got."""
    said = (
        f"{c.tool.name} also said: {c.result.note}" for c in calls if c.result and c.result.note
    )
    return join(*[*dict.fromkeys(said)][:_CALLS_LISTED])


def _listed(calls: Sequence[CallRecord], state: str) -> str:
    found = [call for call in calls if call.state == state]
    listed = ", ".join(signature(call.tool.name, call.arguments) for call in found[:_CALLS_LISTED])
    others = found[_CALLS_LISTED:]
    names = ", ".join(dict.fromkeys(call.tool.name for call in others))
    return listed + (f", and {len(others)} more of {names}" if others else "")


def timed_out(seconds: float) -> str:
    return f"TimeoutError: stopped after {seconds:g} seconds, the time limit."


def failure(outcome: StatementOutcome, limit: int) -> str:
    shapes = "".join(f"\n{name}: {shape}" for name, shape in outcome.shapes.items())
    return clip(outcome.error.strip(), limit) + clip(shapes and f"\nVariables:{shapes}", limit)


def remind(outcome: StatementOutcome, tools: Sequence[str]) -> str:
    """A model that reaches for something that is not there may have forgotten its tools."""
    if 0 < len(tools) <= _CALLS_LISTED and any(kind in outcome.error for kind in _NOT_THERE):
        return f"These functions exist: {', '.join(tools)}."
    unknown = _UNKNOWN_NAME.search(outcome.error)
    if unknown and (near := get_close_matches(unknown[1], tools, cutoff=0.7)):
        return f"The nearest functions that exist: {', '.join(near)}."
    return ""


def on_ending(ending: Ending, truncated: Truncated | None, *, acted: bool) -> str:
    """Why the reply ended where it did, unless the feedback on its actions says so."""
    if ending != "dropped" and not truncated:
        return _STOPS.get(ending, "")
    cause = _TRUNCATIONS[truncated.reason] if truncated else "The connection dropped."
    if truncated and truncated.reason == "length" and acted:
        cause += " Work in smaller pieces."
    if acted:
        return f"{cause} What was unfinished did not run. Go on, and repeat nothing that ran."
    return f"{cause} Write that reply again, whole."


def why_truncated(cut: Truncated) -> str:
    """For the person, when it ends the task."""
    cause = _TRUNCATIONS[cut.reason].replace("Your", "The", 1)
    return f"{cause} The provider said: {cut.detail}" if cut.detail else cause


def messages(parts: Sequence[Part], reports: Sequence[Feedback], note: str) -> tuple[Message, ...]:
    """The reply and the turn that answers it, with a result for each call that was kept."""
    if all(isinstance(part, Reasoning) for part in parts) and not reports:
        return ()
    by_call = {report.call_id: report for report in reports}
    answers: list[Part] = []
    for call in (part for part in parts if isinstance(part, Call)):
        report = by_call.get(call.id, Feedback(NOT_REACHED, failed=True))
        answers.append(CallResult(call.id, report.text, report.images, report.failed))
    fenced = [report for report in reports if report.call_id is None]
    if text := join(*(report.text for report in fenced), note):
        answers.append(Text(text))
    answers += [image for report in fenced for image in report.images]
    turns = Message("assistant", tuple(parts)), Message("user", tuple(answers))
    return tuple(turn for turn in turns if turn.parts)


def table_event(origin: str, preview: dict[str, Any]) -> TableShown:
    rows = tuple(map(tuple, preview["rows"]))
    printed = str(preview.get("printed", ""))[:50_000]
    return TableShown(origin, tuple(preview["columns"]), rows, preview["total"], printed)


async def on_live_result(name: str, result: ToolResult, context: StepContext) -> str:
    """For a native call that returned a table or bytes: its start, and where code can find it."""
    said = result.text
    if is_table(result.exact):
        start = preview(result.exact, _ROWS_SHOWN)
        said = join(
            result.value,
            *(",".join(x or "" for x in row) for row in (start["columns"], *start["rows"])),
        )
    if context.kernel is None:
        return said
    try:
        [(variable, shape)] = (
            await context.kernel.put({f"{name}_result": result.exact}, rename=True)
        ).items()
    except MidstreamError as error:
        return join(said, str(error))
    return join(said, f"All of it is in the variable {variable}: {shape}")
