"""A fresh folder for one try at a task."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from midstream.kernel.sandbox.monitor.remove import remove_tree


@contextmanager
def folder_with(files: Mapping[str, str | bytes]) -> Iterator[Path]:
    """It holds these files, by relative path, and is removed afterwards."""
    outer = tempfile.mkdtemp(prefix="midstream-task-")
    try:
        (folder := Path(outer, "workspace").resolve()).mkdir()
        for name, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
            if data.startswith(b"#!"):
                (folder / name).chmod(0o755)
        yield folder
    finally:
        remove_tree(outer)
