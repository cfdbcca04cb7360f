"""Conversation ids: those that we generate, and those that a caller chooses."""

import hashlib
import os
import re

from midstream.errors import MidstreamError

_GENERATED = re.compile(r"[0-9a-f]{16}")
_ALLOWED = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:@-]{0,127}")


def new_id() -> str:
    return os.urandom(8).hex()


def is_generated(id: str) -> bool:
    return bool(_GENERATED.fullmatch(id))


def is_valid(id: str) -> bool:
    return bool(_ALLOWED.fullmatch(id))


def checked(id: str) -> str:
    if not (isinstance(id, str) and is_valid(id)):
        raise MidstreamError(
            f"{id!r:.200} cannot be a conversation's id. Use 1 to 128 letters, digits and _ . : @ -"
            ", and start with a letter or digit."
        )
    return id


def file_name(id: str) -> str:
    """A name that is distinct for each id, even where the file system ignores letter case."""
    return id if is_generated(id) else hashlib.sha256(id.encode()).hexdigest()[:32]


def short(id: str) -> str:
    """What a list shows. Only a generated id can be looked up by its start."""
    return id[:8] if is_generated(id) else id
