"""Checks a call's arguments, and runs it."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from midstream.live import only_decimals, summary
from midstream.tools.context import Context, Progress
from midstream.tools.schema import properties, top_shape
from midstream.tools.stubs import signature
from midstream.tools.tool import Tool
from midstream.util.names import identifier
from midstream.util.threads import call, on_thread

__all__ = ["Checked", "Refusal", "check", "progress_sink", "run_tool"]

progress_sink: ContextVar[Progress | None] = ContextVar("progress_sink", default=None)
"""Where the running tool reports its progress, total and message."""

_MAX_FAULTS = 5
_CAUSES = ("missing-required", "unknown-key", "invalid-type", "invalid-value")
"""Of several faults, the first of these names the refusal."""


class Refusal(Exception):
    """A call may not run. The message tells the model what to change."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause, self.message = cause, message


@dataclass(frozen=True, slots=True)
class Checked:
    """A call that may run."""

    tool: Tool
    arguments: dict[str, Any]
    """As the model wrote them."""
    values: dict[str, Any]
    """As the function gets them."""

    @property
    def shown(self) -> dict[str, Any]:
        """What an approver sees: the values as JSON, defaults included."""
        from pydantic_core import to_jsonable_python

        known = properties(top_shape(self.tool.parameters)) if self.tool._schema else {}
        defaults = {
            key: schema["default"]
            for key, schema in known.items()
            if isinstance(schema, dict) and "default" in schema and key not in self.values
        }
        values = {
            k: summary(v) if isinstance(v, bytes) and len(v) > 1_000 else v
            for k, v in self.values.items()
        }
        shown = to_jsonable_python(values | defaults, fallback=summary, bytes_mode="base64")
        return dict(_with_numbers(shown, self.arguments))


def check(tool: Tool, arguments: dict[str, Any], exact: dict[str, Any] | None = None) -> Checked:
    """Validate JSON arguments, or raise `Refusal`. Its cause is any bug in a user's validator.

    `exact` has those that JSON cannot hold, for which `arguments` has summaries.
    """
    from pydantic import ValidationError

    typed = tool._signature if tool._schema is None else None
    bug = None
    try:
        text = json.dumps(arguments)
        if typed:
            return Checked(
                tool, arguments, typed.validate(json.loads(text) | exact if exact else text)
            )
        if exact and not tool._takes_anything:
            if not only_decimals(exact):
                raise TypeError("this tool takes only JSON: text, numbers, lists and dicts")
            text, exact = json.dumps(arguments | exact, default=float), None
            arguments = json.loads(text)
        faults = list(islice(_schema_faults(tool, arguments), 100))
        if not faults:
            # A copy, so that what the tool does to its arguments does not change the record.
            return Checked(tool, arguments, json.loads(text) | (exact or {}))
    except ValidationError as error:
        faults = [_pydantic_fault(each) for each in error.errors(include_url=False)]
    except Exception as error:  # From a broken schema, or a user's validator.
        faults = [("invalid-value", f"they could not be checked: {type(error).__name__}: {error}")]
        bug = error
    faults.sort(key=lambda fault: _CAUSES.index(fault[0]))
    name = identifier(tool.name)
    lines = [f"- {_shorten(text)}" for _, text in faults[:_MAX_FAULTS]]
    raise Refusal(
        faults[0][0],
        "\n".join(
            [f"{name} did not run. Fix its arguments:", *lines, f"Usage: {signature(tool, name)}"]
        ),
    ) from bug


async def run_tool(
    checked: Checked,
    context: Context,
    on_abandoned: Callable[[asyncio.Future[Any]], object] | None = None,
) -> Any:
    """Call the tool's function, and return its value. Only the executor should do this.

    A thread cannot be stopped. If this is cancelled while one runs, `on_abandoned` gets its future.
    """
    tool, name = checked.tool, checked.tool._context_name
    values = checked.values | {name: context} if name else checked.values
    typed = tool._schema is None
    function = tool._signature.bind(values) if typed else partial(tool.function, **values)
    token = progress_sink.set(context.progress)
    try:
        returned = await call(function, on_abandoned)
        if isinstance(returned, AsyncIterator):
            return [item async for item in returned]
        if isinstance(returned, Iterator):  # A generator's body runs only as it is read.
            return await on_thread(partial(list, returned), on_abandoned)
        return returned
    except SystemExit as error:  # As from argparse. It would stop the whole event loop.
        raise RuntimeError(f"{tool.name} tried to exit, with {error.code!r}.") from error
    finally:
        progress_sink.reset(token)


def _with_numbers(shown: Any, written: Any) -> Any:
    """JSON holds a `Decimal` as text. One that was written as a number is shown as a number."""
    match shown, written:
        case str(), int() | float():
            with suppress(ValueError):
                return written if shown == str(written) or float(shown) == written else shown
        case dict(), dict():
            return {key: _with_numbers(value, written.get(key)) for key, value in shown.items()}
        case list(), list() if len(shown) == len(written):
            return list(map(_with_numbers, shown, written))
    return shown


def _pydantic_fault(error: Any) -> tuple[str, str]:
    kind, where = error["type"], _path(error["loc"])
    if kind.startswith("missing"):
        return "missing-required", f"{where} is required"
    if kind in ("unexpected_keyword_argument", "extra_forbidden"):
        return "unknown-key", f"{where} is not expected"
    wrong_type = kind.endswith(("_type", "_parsing", "_from_float"))
    return (
        "invalid-type" if wrong_type else "invalid-value",
        f"{where}: {error['msg']}, not {summary(error['input'])}",
    )


def _schema_faults(tool: Tool, arguments: dict[str, Any]) -> Iterator[tuple[str, str]]:
    from jsonschema.exceptions import best_match

    causes = {
        "required": "missing-required",
        "additionalProperties": "unknown-key",
        "type": "invalid-type",
        "anyOf": "invalid-type",
    }
    for found in tool._validator.iter_errors(arguments):
        error = best_match([found])
        where = f"{_path(error.absolute_path)}: " if error.absolute_path else ""
        yield causes.get(error.validator, "invalid-value"), where + error.message


def _path(steps: Iterable[str | int]) -> str:
    return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in steps).removeprefix(".")


def _shorten(text: str) -> str:
    """Keep both ends, as a long value may stand before or after the reason."""
    return text if len(text) <= 400 else f"{text[:200]} ... {text[-200:]}"
