"""A function that a model may call."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cached_property
from importlib.util import find_spec
from types import MethodType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from midstream.errors import MidstreamError, missing_extra
from midstream.tools.context import is_context, wants_context
from midstream.tools.dialects import offered
from midstream.tools.exceptions import documented
from midstream.tools.foreign import adapt
from midstream.tools.introspection import innermost, signature_of
from midstream.tools.schema import exact_form, properties

if TYPE_CHECKING:
    import typing_extensions
    from jsonschema.protocols import Validator

    from midstream.tools.signature import Signature

    # The defaults let a bare `Tool` stand for any tool.
    P = typing_extensions.ParamSpec("P", default=...)
    R = typing_extensions.TypeVar("R", default=Any)
else:
    P, R = ParamSpec("P"), TypeVar("R")

Asks = bool | Callable[..., Any]
"""Whether a call needs approval, or a predicate of its validated arguments, by name."""


class Tool(Generic[P, R]):
    """A function, sync or async, that runs in the host when a model calls it.

    Its name, signature and docstring describe it. Given `parameters`, a JSON Schema, it is
    called with the JSON arguments as keywords. `read_only` promises that it changes nothing, so
    calls may overlap and start early. `approve` asks a person before each call or, if it is a
    predicate of the arguments, before those that it holds for.

    `function` may also be a tool of LangChain, pydantic-ai, the OpenAI Agents SDK or smolagents.
    """

    _takes_anything = False
    """Whether a tool with a JSON Schema of its own also takes values that JSON cannot hold."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        description: str | None = None,
        parameters: dict[str, Any] | None = None,
        read_only: bool = False,
        approve: Asks = False,
    ) -> None:
        given = function
        if foreign := adapt(function):
            function, name = foreign.function, name or foreign.name
            description = foreign.description if description is None else description
            parameters, approve = parameters or foreign.parameters, approve or foreign.approve
        if not callable(function):
            raise MidstreamError(
                f"A tool needs a function, not {function!r}. To name one, use @tool(name=...)."
            )
        if name is None:
            source = innermost(function)
            name = getattr(source, "__name__", type(source).__name__)
        if not isinstance(name, str) or not name.strip() or name == "<lambda>":
            raise MidstreamError(f"A tool needs a name, not {name!r}: pass name=...")
        if parameters is not None and (
            not isinstance(parameters, dict) or parameters.get("type", "object") != "object"
        ):
            raise MidstreamError(
                f"The parameters of the tool {name} must be a JSON Schema of type 'object'."
            )
        if callable(approve) and parameters is None:
            _check_predicate(name, function, approve)
        if parameters is None:
            _require_arrow(name, function)
        self.function = function
        self.name = name
        self.read_only = read_only
        self.approve = approve
        self._description = description
        self._schema = parameters
        self.__name__, self.__wrapped__, self._given = name, function, given
        self.__doc__ = description or innermost(function).__doc__

    @property
    def description(self) -> str:
        """What the model is told. By default, the docstring less its list of parameters."""
        if self._description is not None:
            return self._description
        if self._schema is not None:
            return inspect.getdoc(innermost(self.function)) or ""
        return self._signature.description

    @property
    def parameters(self) -> dict[str, Any]:
        """The JSON Schema of the arguments."""
        return self._signature.schema if self._schema is None else self._schema

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    if not TYPE_CHECKING:  # Type checkers would take every `Tool` attribute for a descriptor.

        def __get__(self, instance, owner=None):
            """Bind `self`, when a method is decorated."""
            if instance is None or list(signature_of(self.function).parameters)[:1] != ["self"]:
                return self
            bound = copy(self)
            bound.function = bound.__wrapped__ = MethodType(self.function, instance)
            for derived in ("_signature", "_validator", "_offered", "_exact"):
                vars(bound).pop(derived, None)
            return bound

    @cached_property
    def _signature(self) -> "Signature":
        from midstream.tools.signature import Signature

        return Signature(self.name, self.function, self._context_name)

    @cached_property
    def _context_name(self) -> str | None:
        """The parameter that is given a `Context`, if there is one."""
        try:
            parameters = signature_of(self.function).parameters.values()
        except (TypeError, ValueError):  # Some built-in functions have no signature.
            return None
        names = getattr(inspect.unwrap(innermost(self.function)), "__globals__", {})
        return next((each.name for each in parameters if is_context(each.annotation, names)), None)

    @cached_property
    def _returns(self) -> dict[str, Any]:
        """The JSON Schema of the result. It is empty where nothing is known."""
        from midstream.tools.signature import result_schema

        return result_schema(self.function)

    @property
    def _rest(self) -> str:
        return self._signature.rest if self._schema is None else ""

    @cached_property
    def _exact(self) -> dict[str, str]:
        """The parameters that take tables, arrays or decimals as they are. See `Binding.exact`."""
        declared = properties(self.parameters) if self._schema is None else {}
        forms = {key: exact_form(schema, self.parameters) for key, schema in declared.items()}
        return {key: form for key, form in forms.items() if form is not None}

    @cached_property
    def _raises(self) -> tuple[type[Exception], ...]:
        return documented(self.function)

    @cached_property
    def _offered(self) -> dict[str, Any]:
        return offered(self.parameters)

    @cached_property
    def _validator(self) -> "Validator":
        from midstream.tools.validation import validator

        return validator(self.parameters)


def _require_arrow(name: str, function: Callable[..., Any]) -> None:
    source = innermost(function)
    with suppress(NameError):  # From Python 3.14, reading annotations evaluates them.
        hints = str(getattr(source, "__annotations__", ""))
        if re.search(r"DataFrame|(pd|pl|pandas|polars)[.\w]*\.Series", hints) and not find_spec(
            "pyarrow"
        ):
            raise missing_extra(f"The tool {name}, which takes or gives a table,", "data")


def _check_predicate(name: str, function: Callable[..., Any], approve: Callable[..., Any]) -> None:
    known = signature_of(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in known.values()):
        return
    for each in signature_of(approve).parameters.values():
        needed = each.default is each.empty and each.kind is not each.VAR_KEYWORD
        if needed and each.name not in known and not wants_context(each, approve):
            raise MidstreamError(
                f"approve= of the tool {name} takes {each.name}, which the tool does not. "
                f"A predicate gets the arguments by name: {', '.join(known)}."
            )


class _Decorator:
    def __init__(self, **options: Any) -> None:
        self._options = options

    def __call__(self, function: Callable[P, R], /) -> Tool[P, R]:
        return Tool(function, **self._options)


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    approve: Asks = False,
) -> Tool[P, R]: ...


@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    approve: Asks = False,
) -> _Decorator: ...


def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    read_only: bool = False,
    approve: Asks = False,
) -> Tool | _Decorator:
    """Make a function a `Tool`. Use it bare, or with options: `@tool(read_only=True)`."""
    decorate = _Decorator(name=name, description=description, read_only=read_only, approve=approve)
    return decorate if function is None else decorate(function)
