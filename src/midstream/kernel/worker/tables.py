"""Tables and Series of pandas, polars and Arrow, as Arrow tables. The host uses this too."""

from __future__ import annotations

import json
from importlib import import_module
from importlib.util import find_spec
from typing import Any

FORMS = ("pandas.DataFrame", "pandas.Series", "polars.DataFrame", "polars.Series", "pyarrow.Table")
EXTRA = b"midstream"
"""The key of what Arrow's own metadata leaves out."""


def form_of(value: object) -> str:
    """One of `FORMS`, or nothing. No library is imported to tell."""
    names = (f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(value).__mro__)
    return next((name for name in names if name in FORMS), "")


def to_arrow(value: Any) -> Any:
    import pyarrow

    form, extra = form_of(value), {}
    if form == "pandas.Series":
        extra["name"], value = value.name, value.to_frame("values")
    if form.startswith("pandas"):
        extra["columns"] = labels = plain_labels(value.columns)
        if labels is not None:  # Arrow wants distinct names, and would turn numbers into text.
            extra["levels"] = list(value.columns.names)
            value = value.set_axis([str(at) for at in range(len(labels))], axis=1)
        extra["frequency"] = getattr(value.index, "freqstr", None)
        try:
            table = pyarrow.Table.from_pandas(value)
        except (pyarrow.ArrowException, OverflowError) as error:
            raise TypeError(
                f"a column mixes types. Convert it, as with astype(str): {error}"
            ) from None
    elif form.startswith("polars"):
        table = (value.to_frame() if form == "polars.Series" else value).to_arrow()
    else:
        table = value
    metadata = {**(table.schema.metadata or {}), EXTRA: json.dumps(extra, default=str)}
    return table.replace_schema_metadata(metadata)


def plain_labels(columns: Any) -> list[Any] | None:
    """The labels, if Arrow would not keep them and JSON does."""
    labels = columns.tolist()
    parts = [part for label in labels for part in (label if type(label) is tuple else [label])]
    is_kept = columns.nlevels == 1 and columns.is_unique and all(type(x) is str for x in labels)
    return None if is_kept or not all(type(x) in (str, int, float, bool) for x in parts) else labels


def from_arrow(table: Any, form: str) -> Any:
    """In that form or, where its library is missing, as the Arrow table."""
    metadata = dict(table.schema.metadata or {})
    extra, library = json.loads(metadata.pop(EXTRA, "{}")), form.partition(".")[0]
    table = table.replace_schema_metadata(metadata or None)
    if library == "pandas" and find_spec(library):
        return to_pandas(table, extra, form)
    if extra.get("columns"):
        names = [", ".join(map(str, x)) if type(x) is list else str(x) for x in extra["columns"]]
        table = table.rename_columns(names + table.column_names[len(names) :])
    if library == "polars" and find_spec(library):
        frame = import_module("polars").from_arrow(table)
        return frame.to_series() if form == "polars.Series" else frame
    return table


def to_pandas(table: Any, extra: dict[str, Any], form: str) -> Any:
    pandas, frame = import_module("pandas"), table.to_pandas()
    if labels := extra.get("columns"):
        if len(extra["levels"]) > 1:
            frame.columns = pandas.MultiIndex.from_tuples(map(tuple, labels), names=extra["levels"])
        else:
            frame.columns = pandas.Index(labels, name=extra["levels"][0])
    if extra.get("frequency") and isinstance(frame.index, pandas.DatetimeIndex):
        from contextlib import suppress

        with suppress(ValueError):  # Its name may differ between versions of pandas.
            frame.index.freq = extra["frequency"]
    if form == "pandas.DataFrame":
        return frame
    if frame.shape[1] != 1:
        raise TypeError(f"a Series is wanted, and this table has {frame.shape[1]} columns")
    name = extra.get("name", frame.columns[0])
    return frame.iloc[:, 0].rename(tuple(name) if type(name) is list else name)


def preview(value: Any, most_rows: int) -> dict[str, Any]:
    """The names of the columns, the first rows with plain cells, and the count of all rows."""
    form = form_of(value)
    frame = value.to_frame() if form.endswith("Series") else value
    if form.startswith("pandas"):
        head = frame.iloc[:most_rows, :100]
        is_labelled = head.index.names != [None] or head.index.dtype.kind not in "iu"
        head = head.reset_index(allow_duplicates=True) if is_labelled else head
        names, rows = head.columns.tolist(), head.astype(object).where(head.notna(), None).values
    elif form.startswith("polars"):
        names, rows = frame.columns, frame.head(most_rows).rows()
    else:
        head = frame.slice(0, most_rows)
        names, rows = head.column_names, zip(*(column.to_pylist() for column in head.columns))
    return {
        "columns": [
            " ".join(map(str, x)).strip() if type(x) is tuple else str(x) for x in names[:100]
        ],
        "rows": [[None if cell is None else str(cell)[:300] for cell in row[:100]] for row in rows],
        "total": len(frame),
    }
