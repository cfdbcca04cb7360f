"""Replaces a long history with a summary, all at once, so that the prefix changes rarely."""

import json

from midstream.errors import MidstreamError
from midstream.events import Notice
from midstream.limits import Limits
from midstream.messages import Call, Message, Text, Usage
from midstream.models.protocol import Model, ModelError, Request
from midstream.runtime.budget import Budget
from midstream.runtime.catalog import ToolCatalog
from midstream.runtime.context import StepContext
from midstream.runtime.history import History
from midstream.runtime.kernels import describe_variables
from midstream.runtime.model_use import reply_text
from midstream.text import CHARS_PER_TOKEN, clip, join
from midstream.util.templates import template

_ASSUMED_WINDOW = 128_000
_FULL = 0.8
_FEWEST_OUTPUT_CHARS, _MOST_OUTPUT_CHARS = 8_000, 50_000


def is_full(history: History, model: Model, limits: Limits) -> bool:
    window = context_window(model, limits)
    # A summary cannot shrink the system prompt, so only the room beside it counts.
    room = max(window - history.prompt_tokens, window // 4)
    return len(history.messages) > 2 and history.tokens - history.prompt_tokens > _FULL * room


def output_chars(model: Model, limits: Limits) -> int:
    """How much output the model sees in one step: unless it is set, a 16th of the window."""
    share = context_window(model, limits) * CHARS_PER_TOKEN // 16
    return limits.output_chars or max(_FEWEST_OUTPUT_CHARS, min(share, _MOST_OUTPUT_CHARS))


async def compact(
    task: str,
    history: History,
    catalog: ToolCatalog,
    model: Model,
    context: StepContext,
    budget: Budget,
    overflowed: bool,
) -> None:
    if len(history.messages) < 2:
        raise MidstreamError(
            "The task and the tools do not fit the model's context window. "
            "Shorten them, or use a model with a larger one."
        )
    context.emit(Notice("Summarising the conversation to fit the context window."))
    window = context_window(model, context.limits)
    chars = CHARS_PER_TOKEN * (min(window, history.tokens) if overflowed else window)
    record = "\n\n".join(map(_as_text, history.messages))
    summary, usage = await _summarise(clip(record, chars // 2), chars // 10, model, budget)
    variables = await context.kernel.variables() if context.kernel else {}
    text = template("compacted").format(
        summary=summary or clip(record, chars // 10),
        variables=clip(describe_variables(variables), chars // 16),
        latest=clip("\n\n".join(map(_as_text, history.messages[-2:])), chars // 10),
        task=task,
    )
    found = catalog.found_for(task, chars // 16)
    history.replace(Message("user", (Text(f"{found}\n\n{text}".lstrip()),)), usage)


async def _summarise(
    record: str, max_chars: int, model: Model, budget: Budget
) -> tuple[str, Usage]:
    """Empty if the model gives none: the work can go on from the record's ends."""
    prompt = template("summarise").format(record=record, words=min(max_chars // 8, 600))
    request = Request("", (Message("user", (Text(prompt),)),))
    spent: list[Usage] = []
    try:
        text = await reply_text(model, request, 4 * max_chars, spent.append)
    except ModelError:
        text = ""
    finally:
        budget.spend(usage := sum(spent, Usage()))
    return clip(text.strip(), max_chars), usage


def context_window(model: Model, limits: Limits) -> int:
    return limits.context_tokens or getattr(model, "context_tokens", None) or _ASSUMED_WINDOW


def _as_text(message: Message) -> str:
    calls = (p for p in message.parts if isinstance(p, Call))
    body = join(message.text, *(f"{call.name}({json.dumps(call.arguments)})" for call in calls))
    return f"[{message.role}]\n{body}"
