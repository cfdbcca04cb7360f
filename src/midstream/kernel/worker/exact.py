"""Values that JSON cannot hold, packed as JSON and data files. The host uses this too.

Scalars and lists are themselves. Anything else, a dict included, is `{"kind": ..., ...}`.
"""

from __future__ import annotations

import base64
import datetime
import io
from decimal import Decimal
from importlib import import_module
from typing import Any, Callable

from . import tables
from .plain import MAX_DEPTH, is_a

TIMES = {"datetime": datetime.datetime, "date": datetime.date, "time": datetime.time}
GROUPS = {"tuple": tuple, "set": set, "frozenset": frozenset}
Write = Callable[[Any], object]


class Packer:
    """`store` is given a function that writes a file, and returns where that file is."""

    def __init__(self, store: Callable[[Write], Any], simplify: Callable[[Any], Any]) -> None:
        self.store, self.simplify = store, simplify

    def pack(self, value: Any, depth: int = 0) -> Any:
        if value is None or type(value) in (str, int, float, bool):
            return value
        if depth > MAX_DEPTH // 3:
            raise TypeError(f"it contains itself, or is nested over {MAX_DEPTH // 3} deep.")
        if isinstance(value, list):
            return [self.pack(item, depth + 1) for item in value]
        if isinstance(value, dict):
            flat = [part for pair in value.items() for part in pair]
            return {"kind": "dict", "items": self.pack(flat, depth)}
        if type(value) in GROUPS.values():
            return {"kind": type(value).__name__, "items": self.pack(list(value), depth)}
        return self.leaf(value) or self.pack(self.simplify(value), depth + 1)

    def leaf(self, value: Any) -> dict[str, Any] | None:
        if isinstance(value, (bytes, bytearray, memoryview)):
            return {"kind": "bytes", "text": base64.b64encode(value).decode()}
        if isinstance(value, Decimal):
            return {"kind": "decimal", "text": str(value)}
        if type(value) in TIMES.values():
            return {
                "kind": type(value).__name__,
                "text": value.isoformat(),
                "fold": getattr(value, "fold", 0),
            }
        if type(value) is datetime.timedelta:
            return {"kind": "timedelta", "items": [value.days, value.seconds, value.microseconds]}
        if form := tables.form_of(value):
            return {"kind": "table", "form": form, "at": self.store(table_writer(value))}
        if is_a(value, "numpy", "ndarray") and not value.dtype.hasobject:
            numpy = import_module("numpy")
            return {"kind": "array", "at": self.store(lambda file: numpy.save(file, value))}
        if is_a(value, "PIL.Image", "Image"):
            kept = value.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
            image = value if kept else value.convert("RGBA")
            return {"kind": "image", "at": self.store(lambda file: image.save(file, "PNG"))}
        if is_a(value, "matplotlib.figure", "Figure"):
            draw = lambda file: value.savefig(file, format="png", bbox_inches="tight")  # noqa: E731
            return {"kind": "figure", "at": self.store(draw)}
        return None


def table_writer(value: Any) -> Write:
    table = tables.to_arrow(value)

    def write(file: Any) -> None:
        with import_module("pyarrow").ipc.new_stream(file, table.schema) as stream:
            stream.write_table(table)
            if not table.num_rows and all(column.num_chunks for column in table.columns):
                # It would write no batch, and so lose the categories.
                empty = [column.chunk(0) for column in table.columns]
                stream.write_batch(
                    import_module("pyarrow").record_batch(empty, schema=table.schema)
                )

    return write


class Unpacker:
    """`fetch` gives a file's content. The host overrides the readers with ones that trust less."""

    def __init__(self, fetch: Callable[[Any], Any]) -> None:
        self.fetch = fetch

    def unpack(self, packed: Any) -> Any:
        if isinstance(packed, list):
            return [self.unpack(item) for item in packed]
        if not isinstance(packed, dict):
            return packed
        kind = packed["kind"]
        if "at" in packed:
            read = {
                "table": self.table,
                "array": self.array,
                "image": self.image,
                "figure": self.figure,
            }
            return read[kind](self.fetch(packed["at"]), packed)
        if kind in TIMES:
            time = TIMES[kind].fromisoformat(packed["text"])  # type: ignore[attr-defined]
            return time.replace(fold=1) if packed["fold"] else time
        if kind in ("bytes", "decimal"):
            return (base64.b64decode if kind == "bytes" else Decimal)(packed["text"])
        items = self.unpack(packed["items"])
        if kind == "dict":
            return dict(zip(items[::2], items[1::2]))
        return datetime.timedelta(*items) if kind == "timedelta" else GROUPS[kind](items)

    def table(self, data: Any, packed: dict[str, Any]) -> Any:
        table = import_module("pyarrow").ipc.open_stream(data).read_all()
        return tables.from_arrow(table, packed["form"])

    def array(self, data: Any, packed: dict[str, Any]) -> Any:
        return import_module("numpy").load(io.BytesIO(data), allow_pickle=False)

    def image(self, data: Any, packed: dict[str, Any]) -> Any:
        return import_module("PIL.Image").open(io.BytesIO(data), formats=["PNG"]).copy()

    def figure(self, data: Any, packed: dict[str, Any]) -> Any:
        return self.image(data, packed)
