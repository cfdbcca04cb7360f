"""What a function's annotations and docstring say, as JSON Schema and as a validator."""

import inspect
import operator
import re
import sys
import typing
from collections.abc import Callable
from functools import partial, reduce
from inspect import Parameter
from types import GenericAlias, SimpleNamespace, UnionType
from typing import Any

import docstring_parser
import typing_extensions
from docstring_parser import DocstringStyle
from pydantic import PydanticUserError, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from midstream.errors import MidstreamError
from midstream.tools.introspection import innermost, signature_of
from midstream.tools.live_types import live_annotation
from midstream.tools.schema import PYTHON_TYPE

_INDENTED = r"(?:\n+[ \t].*)"
_HEADING = r"^(?:Other )?(?:Args|Arguments|Params|Parameters)"
_FIELD = rf"^[:@](?:param|parameter|arg|argument|key|keyword|type) .*{_INDENTED}*"
_PARAMETER_LISTS = {
    DocstringStyle.GOOGLE: rf"{_HEADING}: *{_INDENTED}+",
    DocstringStyle.NUMPYDOC: (
        rf"{_HEADING} *\n-+ *(?:\n+[*\w]+(?:, *[*\w]+)* *(?::.*)?$(?!\n-+ *$)|{_INDENTED})+"
    ),
    DocstringStyle.REST: _FIELD,
    DocstringStyle.EPYDOC: _FIELD,
}


class _Untitled(GenerateJsonSchema):
    """Leaves out titles that repeat a key, and defaults that JSON cannot hold."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        return (
            {**super().decimal_schema(schema), PYTHON_TYPE: "Decimal"}
            if self.mode == "validation"
            else super().decimal_schema(schema)
        )

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


class Signature:
    """The parameters of a function that a model may fill."""

    def __init__(self, name: str, function: Callable[..., Any], context: str | None) -> None:
        self._function = function
        self._hidden = {*getattr(function, "keywords", {}), context}
        try:
            self._adapter = _adapter(_open_parameters(function, context))
            self.schema = self._adapter.json_schema(schema_generator=_Untitled)
        except NameError as error:
            raise MidstreamError(
                f"The tool {name} has an annotation that cannot be looked up: {error}. "
                "Define or import that type at the top level of the tool's module."
            ) from error
        except (PydanticUserError, TypeError, ValueError) as error:
            reason = str(error).partition("\n")[0].partition(". Set ")[0]
            raise MidstreamError(
                f"The tool {name} has a parameter that JSON cannot carry ({reason}). Change its "
                "type, bind it with functools.partial, or pass a JSON Schema as parameters=."
            ) from error
        parameters = signature_of(function).parameters.values()
        self.rest = next((each.name for each in parameters if _takes_the_rest(each, function)), "")
        """The parameter that takes any number of values, as `*args` does."""
        kinds = (Parameter.POSITIONAL_ONLY, *[Parameter.POSITIONAL_OR_KEYWORD] * bool(self.rest))
        self.positional = [each.name for each in parameters if each.kind in kinds]
        self.description = self._read_docstring()

    def validate(self, arguments: str | dict[str, Any]) -> dict[str, Any]:
        """The values that JSON text, or a dict, stands for. Raises pydantic's `ValidationError`."""
        adapter = self._adapter
        values = (
            adapter.validate_json(arguments)
            if isinstance(arguments, str)
            else adapter.validate_python(arguments)
        )
        if fixed := values.keys() & self._hidden:
            raise TypeError(f"{min(fixed)} cannot be set")
        return values

    def bind(self, values: dict[str, Any]) -> Callable[[], Any]:
        keywords = dict(values)
        positional = [keywords.pop(name) for name in self.positional]
        rest = keywords.pop(self.rest, ())
        return partial(self._function, *positional, *rest, **keywords)

    def _read_docstring(self) -> str:
        """Move what the docstring says of each parameter into the schema, and return the rest."""
        text = inspect.getdoc(innermost(self._function)) or ""
        docstring = docstring_parser.parse("\n" + text)
        listed = [each for each in docstring.params if each.args[0] != "attribute"]
        if not listed or docstring.style is None:
            return text
        for each in listed:
            if each.description and each.arg_name in self.schema["properties"]:
                self.schema["properties"][each.arg_name].setdefault("description", each.description)
        # The parser's own `compose` would drop what it does not know, such as a warning.
        rest = re.sub(_PARAMETER_LISTS[docstring.style] + r"\n?", "", text, flags=re.MULTILINE)
        return re.sub(r"\n{3,}", "\n\n", rest).strip()


def result_schema(function: Callable[..., Any]) -> dict[str, Any]:
    """The JSON Schema of what a function returns, or an empty one if it cannot be told."""
    try:
        hint = _resolve(signature_of(function).return_annotation, function)
        return TypeAdapter(hint).json_schema(mode="serialization", schema_generator=_Untitled)
    except (NameError, PydanticUserError, TypeError, ValueError):
        return {}


def _open_parameters(function: Callable[..., Any], context: str | None) -> list[Parameter]:
    """The named parameters, with their types resolved, less the context and a partial's own."""
    bound = function.keywords if isinstance(function, partial) else {}
    found = []
    for each in signature_of(function).parameters.values():
        if _takes_the_rest(each, function):
            listed = GenericAlias(list, _resolve(each.annotation, function))
            found.append(Parameter(each.name, each.KEYWORD_ONLY, default=[], annotation=listed))
        elif each.kind is not each.VAR_POSITIONAL and each.name not in (*bound, context):
            found.append(each.replace(annotation=_resolve(each.annotation, function)))
    return found


def _takes_the_rest(parameter: Parameter, function: Callable[..., Any]) -> bool:
    """A wrapper's bare `*args, **kwargs` says nothing of what it takes, so it gets keywords."""
    if parameter.kind is not parameter.VAR_POSITIONAL:
        return False
    kinds = [each.kind for each in signature_of(function).parameters.values()]
    return (
        parameter.annotation not in (parameter.empty, Any, "Any")
        or parameter.VAR_KEYWORD not in kinds
    )


def _adapter(parameters: list[Parameter]) -> TypeAdapter[dict[str, Any]]:
    """Pydantic validates a function by calling it, so it gets one that returns its arguments."""

    def collect(**arguments: Any) -> dict[str, Any]:
        return arguments

    stand_in: Any = collect
    stand_in.__annotations__ = {each.name: each.annotation for each in parameters}
    stand_in.__signature__ = inspect.Signature(
        [
            each if each.kind is each.VAR_KEYWORD else each.replace(kind=each.KEYWORD_ONLY)
            for each in parameters
        ]
    )
    return TypeAdapter(stand_in)


def _resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """One annotation as a type, so that a fault in another does not matter."""
    if annotation is Parameter.empty:
        return Any
    source = inspect.unwrap(innermost(function))
    module = sys.modules.get(getattr(source, "__module__", ""))
    names = getattr(source, "__globals__", vars(module) if module else {})
    holder = SimpleNamespace(__annotations__={"hint": annotation})
    hint = typing.get_type_hints(holder, names, include_extras=True)["hint"]
    return _adapted(hint, {})


def _adapted(hint: Any, made: dict[type, Any]) -> Any:
    """Swap what pydantic refuses: tables and the like and, on Python 3.11, `typing.TypedDict`."""
    if live := live_annotation(hint):
        return live
    if typing.is_typeddict(hint) and sys.version_info < (3, 12):
        if hint not in made:
            build: Any = typing_extensions.TypedDict
            made[hint] = twin = build(hint.__name__, {})
            keys = typing.get_type_hints(hint, include_extras=True)
            twin.__annotations__.update({key: _adapted(keys[key], made) for key in keys})
            twin.__required_keys__ = hint.__required_keys__
            twin.__optional_keys__ = hint.__optional_keys__
        return made[hint]
    before = getattr(hint, "__args__", ())
    after = tuple(_adapted(each, made) for each in before)
    if after == before:
        return hint
    if isinstance(hint, UnionType):
        return reduce(operator.or_, after)
    return hint.copy_with(after) if hasattr(hint, "copy_with") else hint.__origin__[after]
