"""Takes a reply without an action as the answer."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from midstream.step.builtins import FINAL_ANSWER, Answered
from midstream.tools.invoke import Refusal, check, invoke
from midstream.tools.tool import Tool

_UNFENCED = re.compile(rf"`?{FINAL_ANSWER}\((.*)\)`?", re.DOTALL)
_FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL | re.IGNORECASE)


def unfenced_answer(text: str) -> Any:
    """The value in a reply that is just `final_answer(LITERAL)`, or else the text itself."""
    if not (call := _UNFENCED.fullmatch(text)):
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            return as_json(ast.literal_eval(call[1].strip()))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise Refusal("malformed", "That did not run. Only code in a block runs.") from None


async def typed_answer(answer: Any, final_answer: Tool) -> Any:
    """The answer as the `output` type, reading text as JSON if need be. Raises `Refusal`."""
    readings = [answer]
    if isinstance(answer, str):
        fenced = _FENCED.fullmatch(answer)
        with suppress(ValueError, RecursionError):
            readings.append(json.loads(fenced[1] if fenced else answer))
    fault = ""
    for value in readings:
        try:
            await invoke(check(final_answer, {"value": value}), max_bytes=1)
        except Answered as answered:
            return answered.value
        except Refusal as refusal:
            fault = refusal.message.partition("\n")[2]
    raise Refusal("invalid-value", f"That is not a valid answer. Call {FINAL_ANSWER}.\n{fault}")


def as_json(answer: Any) -> Any:
    if answer is None or type(answer) in (str, int, float, bool):
        return answer
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(answer, fallback=repr)
