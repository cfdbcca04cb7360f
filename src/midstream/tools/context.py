"""What a tool, a check or the instructions can know of the request that they serve."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_origin

from midstream.tools.introspection import signature_of

if TYPE_CHECKING:
    import typing_extensions

    Deps = typing_extensions.TypeVar("Deps", default=Any)
else:
    Deps = TypeVar("Deps")

T = TypeVar("T")
Progress = Callable[[float, float | None, str], None]

_WRITTEN = re.compile(r"(?:midstream\.)?Context(?:\[.*\])?", re.DOTALL)


class Context(Generic[Deps]):
    """Given to a parameter that is annotated with it. The model never sees that parameter.

    Attributes:
        deps: What was passed as `deps=`. It never reaches the model, the kernel or the log.
        call_id: The tool call's id. It outlasts a resume, so it can be an idempotency key.
        conversation: The conversation's id.
    """

    def __init__(self, deps: Deps, *, call_id: str = "", conversation: str = "") -> None:
        self.deps, self.call_id, self.conversation = deps, call_id, conversation
        self._report: Progress | None = None

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        """Tell the person how far the call has got. It may be called from any thread."""
        if self._report:
            self._report(done, total, message)


class Abort(Exception):
    """Raised by a tool, a hook or a check, it ends the task as failed. The model gets no retry."""


def is_context(annotation: object, names: Mapping[str, Any]) -> bool:
    """Whether an annotation stands for `Context`. Text is looked up among `names`."""
    annotation = getattr(annotation, "__forward_arg__", annotation)
    if isinstance(annotation, str):
        # The name may be another library's, or may have been imported only for type checkers.
        return bool(_WRITTEN.fullmatch(annotation)) and names.get("Context", Context) is Context
    return (get_origin(annotation) or annotation) is Context


def wants_context(parameter: inspect.Parameter, function: object) -> bool:
    """A lambda cannot annotate, so a callback's parameter may ask by being named `ctx`."""
    names = getattr(function, "__globals__", {})
    return parameter.name == "ctx" or is_context(parameter.annotation, names)


def with_context(function: Callable[..., T], context: Context, *values: Any) -> Callable[[], T]:
    """A call of `function` on `values`. If it has one more parameter, that one gets the context."""
    parameters = list(signature_of(function).parameters.values())
    asking = [each for each in parameters if wants_context(each, function)]
    if asking and asking[0].kind is asking[0].KEYWORD_ONLY:
        return partial(function, *values, **{asking[0].name: context})
    required = [p for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    if not asking and len(required) <= len(values):
        return partial(function, *values)
    at = parameters.index(asking[0]) if asking else 0
    return partial(function, *values[:at], context, *values[at:])
