"""The note that a stream of tasks keeps of its progress, so that it can be resumed."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from midstream.errors import MidstreamError
from midstream.evals.setups import digest
from midstream.evals.tasks import Task
from midstream.util.files import FileError
from midstream.util.folder import Folder
from midstream.util.home import home
from midstream.util.private import make_private, storing, try_lock

T = TypeVar("T")
_MAX_STATE_BYTES = 2**30


def key_of(task: Task) -> str:
    """The same for the same task, wherever it is listed. Its expected answer is no part of it."""
    return digest([task.task, sorted(task.files.items()), task.env, task.seed])


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Two streams would each write over the other's progress."""
    with storing(home()):
        locks = make_private(make_private(home()) / "locks")
        lock = try_lock(locks / f"learn-{digest(os.path.realpath(folder))}")
    if not lock:
        raise MidstreamError(f"Another `midstream learn` is at work in {folder}. Wait, or stop it.")
    with closing(lock):
        yield


def load_state(folder: Path, workspace: Path, name: str, read: Callable[[Any], T]) -> T | None:
    """What `read` makes of a JSON file, or `None` if there is none yet."""
    try:
        return read(json.loads(Folder(folder, workspace).read(name, _MAX_STATE_BYTES)))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise MidstreamError(
            f"{folder / name} is damaged. Delete it to go through the tasks afresh."
        ) from None
    except FileError as error:
        if error.cause == "not-found":
            return None
        raise MidstreamError(f"In {folder}: {error}") from None


def save_state(folder: Path, workspace: Path, name: str, state: Any) -> None:
    Folder(folder, workspace).write(name, json.dumps(state).encode())
