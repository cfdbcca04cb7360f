"""Takes a reply without an action as the answer."""

import json
import re
from contextlib import suppress
from typing import Any

from midstream.step.builtins import FINAL_ANSWER, Answered
from midstream.tools.invoke import Refusal, check, invoke
from midstream.tools.tool import Tool

_FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL | re.IGNORECASE)


async def typed_answer(text: str, final_answer: Tool) -> Any:
    """The reply as the `output` type: its JSON, or else its text. Raises `Refusal`."""
    fenced = _FENCED.fullmatch(text)
    readings: list[Any] = [text]
    with suppress(ValueError, RecursionError):
        readings.append(json.loads(fenced[1] if fenced else text))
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
