"""Tables, bytes and other values that JSON cannot hold, as the log and a model are shown them."""

import zlib
from decimal import Decimal
from typing import Any

from midstream.messages import Image

_TABLES = ("DataFrame", "Series", "Table")
_COLUMNS_NAMED = 30


def is_table(value: object) -> bool:
    """Of pandas, polars or Arrow. No library is imported to tell."""
    return any(map(is_table_type, type(value).__mro__))


def is_table_type(kind: object) -> bool:
    library = str(getattr(kind, "__module__", "")).partition(".")[0]
    return library in ("pandas", "polars", "pyarrow") and getattr(kind, "__name__", "") in _TABLES


def summary(value: Any) -> str:
    if isinstance(value, bytes):
        return f"<{len(value):,} bytes, CRC {zlib.crc32(value):08x}>"
    kind = type(value).__name__
    if is_table(value):
        names = list(getattr(value, "column_names", None) or getattr(value, "columns", ()))
        listed = ", ".join(map(str, names[:_COLUMNS_NAMED])) + ", ..." * (
            len(names) > _COLUMNS_NAMED
        )
        return f"<{kind} of {len(value):,} rows{listed and ': '}{listed}>"
    if isinstance(size := getattr(value, "shape", None) or getattr(value, "size", None), tuple):
        return f"<{kind} {' x '.join(map(str, size))}>"
    return "<an image>" if isinstance(value, Image) else repr(value)


def shown(value: Any) -> Any:
    """The value as JSON, with a summary for each part that JSON cannot hold."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, dict):
        return {str(key): shown(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [shown(each) for each in value]
    if isinstance(value, Decimal):
        return (
            float(value)
            if value.is_finite() and Decimal(repr(float(value))) == value
            else str(value)
        )
    return value.isoformat() if hasattr(value, "isoformat") else summary(value)


def only_decimals(value: Any) -> bool:
    """Whether all that JSON lacks here is more digits."""
    parts = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    )
    plain = value is None or isinstance(value, str | int | float | Decimal)
    return plain if parts is None else all(map(only_decimals, parts))


def as_json(answer: Any) -> Any:
    if answer is None or type(answer) in (str, int, float, bool):
        return answer
    from pydantic_core import to_jsonable_python

    try:
        return to_jsonable_python(answer, fallback=summary)
    except UnicodeError:
        return to_jsonable_python(answer, fallback=summary, bytes_mode="base64")
