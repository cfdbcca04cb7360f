"""Takes a module's bytecode from the host's cache, where Python would compile its source."""

from __future__ import annotations

import marshal
from contextlib import suppress
from hashlib import sha256
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from typing import Any

from . import transfer

MOST_BYTES = 64_000_000


class BytecodeCache:
    """It applies within a `with`. `name` is that of the host's copy, if there is one."""

    def __init__(self, name: str) -> None:
        self.known: dict[bytes, bytes] = {}
        self.used: dict[bytes, bytes] = {}
        with suppress(OSError, ValueError, EOFError, TypeError):
            self.known = dict(marshal.loads(transfer.fetch({"file": name}))) if name else {}

    def __enter__(self) -> BytecodeCache:
        compile_source = SourceFileLoader.source_to_code

        def source_to_code(loader: Any, source: bytes, path: str, *rest: Any, **more: Any) -> Any:
            key = sha256(MAGIC_NUMBER + ascii(path).encode() + source).digest()
            if key in self.known:
                self.used[key] = self.known[key]
                return marshal.loads(self.known[key])
            code = compile_source(loader, source, path, *rest, **more)
            self.used[key] = marshal.dumps(code)
            return code

        SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]
        return self

    def __exit__(self, *_: object) -> None:
        del SourceFileLoader.source_to_code  # It inherits the real one.

    def save(self) -> str:
        """Returns the name of a file for the host to keep, if anything new was compiled."""
        if self.used.keys() <= self.known.keys():
            return ""
        is_full = sum(map(len, self.known.values())) > MOST_BYTES
        kept = self.used if is_full else {**self.known, **self.used}
        with suppress(OSError):
            return transfer.store(lambda file: marshal.dump(kept, file)).get("file", "")
        return ""
