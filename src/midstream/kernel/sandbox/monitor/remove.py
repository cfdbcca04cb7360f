"""Remove a folder that the code has had the use of."""

import os
import shutil
from contextlib import suppress


def remove_tree(folder: str) -> None:
    """Call it once nothing runs there. The code may have locked folders, or left links."""
    with suppress(RecursionError):
        for parent, names, _ in os.walk(folder):
            for path in (os.path.join(parent, name) for name in names):
                if not os.path.islink(path):
                    with suppress(OSError):
                        os.chmod(path, 0o700)
        shutil.rmtree(folder, ignore_errors=True)
