"""InfiAgent-DABench's format: questions about a table, answered as `@name[value]`."""

import re
from functools import lru_cache
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.records import read_records

_TAG = re.compile(r"@(\w+)\[(.*?)\]")
_TOLERANCE = 1e-6


def is_question(record: dict[str, Any]) -> bool:
    return {"question", "format", "file_name"} <= record.keys() and "answer" not in record


def is_label(record: dict[str, Any]) -> bool:
    return "common_answers" in record and "question" not in record


def as_task(record: dict[str, Any], file: Path) -> tuple[dict[str, Any], Path]:
    """The record in our own format, and the file of labels. Both lie beside `file`."""
    folder, name = file.parent, str(record["file_name"])
    labels = folder / file.name.replace("questions", "labels")
    if labels == file or not labels.is_file():
        raise MidstreamError("its answer belongs in labels.jsonl, beside questions.jsonl.")
    if not (answer := _answers(labels, labels.stat().st_mtime_ns).get(str(record.get("id")))):
        raise MidstreamError(f"{labels.name} has no answer with its id.")
    places = folder / file.stem.replace("questions", "tables"), folder
    table = next((each / name for each in places if (each / name).is_file()), places[0] / name)
    parts = (
        record["question"],
        record.get("constraints"),
        f"Answer in this form: {record['format']}",
    )
    text = "\n".join([*(str(each).strip() for each in parts if each), f"The data is in {name}."])
    return {"id": record["id"], "task": text, "files": [str(table)], "answer": answer}, labels


@lru_cache(1)
def _answers(labels: Path, _changed: int) -> dict[str, str]:
    found = {}
    for place, record in read_records(labels):
        try:
            tags = (f"@{name}[{value}]" for name, value in record["common_answers"])
            found[str(record["id"])] = " ".join(tags)
        except (KeyError, TypeError, ValueError):
            raise MidstreamError(f"{place}: a label has an id and common_answers.") from None
    return found


def tags(answer: Any) -> dict[str, str]:
    text = " ".join(map(str, answer)) if isinstance(answer, list | tuple) else str(answer)
    return dict(_TAG.findall(text))


def is_tagged(expected: Any) -> bool:
    return isinstance(expected, str) and bool(_TAG.match(expected))


def has_tags(given: Any, expected: str) -> bool:
    """As the benchmark's authors score: each tag is there, as equal text or an equal number."""
    found = tags(given)
    return all(
        name in found and _same(found[name], value) for name, value in tags(expected).items()
    )


def _same(one: str, other: str) -> bool:
    try:
        return one == other or abs(float(one) - float(other)) < _TOLERANCE
    except ValueError:
        return False
