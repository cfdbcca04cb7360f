"""Takes a reply without an action as the answer."""

import ast
import json
import re
import warnings
from contextlib import suppress
from typing import Any

from midstream.runtime.builtins import FINAL_ANSWER, Answered
from midstream.runtime.context import Scope
from midstream.tools.invoke import Refusal, check, invoke
from midstream.tools.tool import Tool

_HOW_TO_RUN = {"fence": "Start code with ```python.", "native": "Make a tool call instead."}
_FENCED = re.compile(r"```(?:json)?\s*\n(.*)\n\s*```", re.DOTALL | re.IGNORECASE)


def unfenced_answer(text: str, scope: Scope) -> Any:
    """The text, unless it is code that lacks its fence. `final_answer(LITERAL)` has one meaning."""
    code, functions = text.strip("`"), [binding.name for binding in scope.bindings]
    if _is_a_bare_call(text, scope):
        raise Refusal("malformed", f"That did not run. {_HOW_TO_RUN[scope.protocol]}")
    if not any(f"{name}(" in code for name in functions):
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return text
    match tree.body:
        case [ast.Expr(ast.Call(ast.Name(name), [value], []))] if name == FINAL_ANSWER:
            with suppress(ValueError, TypeError):
                return as_json(ast.literal_eval(value))
    called = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    if any(isinstance(each, ast.Name) and each.id in functions for each in called):
        raise Refusal("malformed", f"That did not run. {_HOW_TO_RUN[scope.protocol]}")
    return text


def _is_a_bare_call(text: str, scope: Scope) -> bool:
    """A small model may write a call's JSON as its whole reply, with none of the markup."""
    with suppress(ValueError, RecursionError):
        match _as_json_value(text):
            case {"name": str(name), **rest} | [{"name": str(name), **rest}, *_]:
                return [*rest] in (["arguments"], ["parameters"]) and bool(scope.offered.get(name))
    return False


def _as_json_value(text: str) -> Any:
    fenced = _FENCED.fullmatch(text)
    return json.loads(fenced[1] if fenced else text)


async def typed_answer(answer: Any, final_answer: Tool) -> Any:
    """The answer as the `output` type, reading text as JSON if need be. Raises `Refusal`."""
    readings = [answer]
    if isinstance(answer, str):
        with suppress(ValueError, RecursionError):
            readings.append(_as_json_value(answer))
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
