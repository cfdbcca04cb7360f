"""Reads people's data files, and prepares the folder that training writes to."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.models.loading import MANIFEST
from midstream.records import read_records


def read_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Its records. No tokenizer takes half a character, and no call an infinity."""
    for place, row in read_records(path):
        try:
            json.dumps(row, ensure_ascii=False, allow_nan=False).encode()
        except UnicodeError:
            raise MidstreamError(f"{place} has half a character, such as \\ud83d.") from None
        except (ValueError, RecursionError) as error:
            raise MidstreamError(f"{place} is not JSON: {error}.") from None
        yield place, row


def claim_folder(out: Path, own: str) -> None:
    """Make `out`, unless it holds something other than our work, which `own` marks."""
    try:
        if out.exists() and any(out.iterdir()) and not (out / own).exists():
            holds = "another method's model" if (out / MANIFEST).exists() else "other files"
            raise MidstreamError(f"{out} holds {holds}. Pass a new folder as --out.")
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MidstreamError(f"Cannot write to {out}: {error.strerror}.") from None
