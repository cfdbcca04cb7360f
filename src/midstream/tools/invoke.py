"""Checks a call's arguments, and runs it."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from midstream.tools.names import identifier
from midstream.tools.results import ResultError, ToolResult, encode
from midstream.tools.stubs import signature
from midstream.tools.threads import call, on_thread
from midstream.tools.tool import Tool

__all__ = ["Checked", "Refusal", "ResultError", "ToolResult", "check", "invoke", "progress_sink"]

Progress = Callable[[float, float | None, str], None]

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
    run: Callable[[], Any]


def check(tool: Tool, arguments: dict[str, Any]) -> Checked:
    """Validate JSON arguments, or raise `Refusal`."""
    from pydantic import ValidationError

    typed = tool._signature if tool._schema is None else None
    try:
        text = json.dumps(arguments)
        if typed:
            return Checked(tool, arguments, typed.bind(text))
        faults = list(islice(_schema_faults(tool, arguments), 100))
        if not faults:
            # A copy, so that what the tool does to its arguments does not change the record.
            return Checked(tool, arguments, partial(tool.function, **json.loads(text)))
    except ValidationError as error:
        faults = [_pydantic_fault(each) for each in error.errors(include_url=False)]
    except Exception as error:  # From a broken schema, or a user's validator.
        faults = [("invalid-value", f"they could not be checked: {type(error).__name__}: {error}")]
    faults.sort(key=lambda fault: _CAUSES.index(fault[0]))
    name = identifier(tool.name)
    lines = [f"- {_shorten(text)}" for _, text in faults[:_MAX_FAULTS]]
    raise Refusal(
        faults[0][0],
        "\n".join(
            [f"{name} did not run. Fix its arguments:", *lines, f"Usage: {signature(tool, name)}"]
        ),
    )


async def invoke(
    checked: Checked, *, progress: Progress | None = None, max_bytes: int
) -> ToolResult:
    """Run a call. Raises the tool's own exception, or `ResultError`."""
    token = progress_sink.set(progress)
    try:
        returned = await call(checked.run)
    except SystemExit as error:  # As from argparse. It would stop the whole event loop.
        raise RuntimeError(f"{checked.tool.name} tried to exit, with {error.code!r}.") from error
    finally:
        progress_sink.reset(token)
    finish = partial(encode, checked.tool.name, returned, max_bytes)
    # A generator's body runs only now, as it is read.
    return await on_thread(finish) if isinstance(returned, Iterator) else finish()


def _pydantic_fault(error: Any) -> tuple[str, str]:
    kind, where = error["type"], _path(error["loc"])
    if kind.startswith("missing"):
        return "missing-required", f"{where} is required"
    if kind in ("unexpected_keyword_argument", "extra_forbidden"):
        return "unknown-key", f"{where} is not expected"
    wrong_type = kind.endswith(("_type", "_parsing", "_from_float"))
    return (
        "invalid-type" if wrong_type else "invalid-value",
        f"{where}: {error['msg']}, not {error['input']!r}",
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
