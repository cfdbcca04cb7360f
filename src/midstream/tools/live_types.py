"""Annotations of tables, arrays, images and decimals: their schemas, and how they are validated."""

import re
from importlib import import_module
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from midstream.live import is_table_type
from midstream.tools.schema import PYTHON_TYPE


def live_annotation(kind: Any) -> Any:
    """For a table, array or image class, an annotation that pydantic can use. Otherwise `None`."""
    origin = getattr(kind, "__origin__", kind)
    library = str(getattr(origin, "__module__", "")).partition(".")[0]
    name = f"{library}.{getattr(origin, '__name__', '')}"
    if name == "numpy.NDArray":
        origin, name = import_module("numpy").ndarray, "numpy.ndarray"
    if not (is_table_type(origin) or name in ("numpy.ndarray", "PIL.Image")):
        return None

    def validate(value: Any) -> Any:
        if isinstance(value, origin):
            return value
        if name == "PIL.Image" or not isinstance(value, list | dict):
            raise ValueError(f"Input should be a {name}")
        return _from_json(origin, name, value)

    rows: dict[str, Any] = {"type": "object"} if re.search("Frame|Table", name) else {}
    schema = {} if name == "PIL.Image" else {"type": "array", "items": rows}
    return Annotated[Any, PlainValidator(validate), WithJsonSchema({**schema, PYTHON_TYPE: name})]


def _from_json(kind: Any, name: str, value: Any) -> Any:
    """As a native call, or JavaScript, gives it."""
    if name == "pyarrow.Table":
        return kind.from_pydict(value) if isinstance(value, dict) else kind.from_pylist(value)
    try:
        return import_module("numpy").array(value) if name == "numpy.ndarray" else kind(value)
    except Exception as error:  # Each library has its own.
        raise ValueError(f"It makes no {name}: {error}") from None
