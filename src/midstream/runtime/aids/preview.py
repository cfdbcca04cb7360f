"""Looks at the data and source files that a task names, before the first request."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from midstream.kernel.protocol import Kernel
from midstream.runtime.aids.state import Aids
from midstream.text import clip

DATA_FILE = re.compile(r"\.(csv|tsv|xls[xm]|jsonl?)(?!\w)", re.IGNORECASE)
SOURCE_FILE = re.compile(r"\.(py|[jt]sx?|sh|sql|go|rs|rb|java|cpp|[ch])(?!\w)", re.IGNORECASE)
_TEST_FILE = re.compile(r"(test_\w+|\w+_test)\.py")
_IMPORT = re.compile(r"^(?:from|import) \.?(\w+(?:\.\w+)*)", re.MULTILINE)
_ROOTS = Path(), Path("src")
_MOST_FILES, _MOST_IMPORTED, _MOST_CHARS, _LONGEST_PATH = 4, 2, 2_000, 200


def named_files(task: str, workspace: Path, suffixes: re.Pattern[str]) -> list[str]:
    found = (
        next((path for path in paths if os.path.isfile(workspace / path)), None)
        for paths in _possible_paths(task, suffixes)
    )
    return list(dict.fromkeys(filter(None, found)))[:_MOST_FILES]


def _possible_paths(task: str, suffixes: re.Pattern[str]) -> list[list[str]]:
    """For each suffix in the task, the paths that may end there, longest first.

    A name may hold spaces, so only the workspace can tell where it starts.
    """
    found = []
    for suffix in list(suffixes.finditer(task))[: 4 * _MOST_FILES]:
        line = task[max(0, suffix.start() - _LONGEST_PATH) : suffix.end()].rpartition("\n")[2]
        starts = re.finditer(r"""(?:^|(?<=[\s"'`(\[@:,*“‘]))\S""", line)
        found.append([line[start.start() :] for start in starts])
    return found


async def preview(aids: Aids, kernel: Kernel, workspace: Path) -> str:
    """What to add to the task. The sandbox reads the files, so its rules hold."""
    found = await kernel.preview([*aids.files, *aids.sources], aids.task)
    # A task that names a failing test means a change in the code that it imports.
    imported = (x for path in aids.sources for x in _imported(path, found.get(path, ""), workspace))
    if more := [*dict.fromkeys(x for x in imported if x not in aids.sources)][:_MOST_IMPORTED]:
        aids.sources += more
        found |= await kernel.preview(more, aids.task)
    paths = [*aids.files, *aids.sources]
    texts = (f"{path} {clip(found[path], _MOST_CHARS)}" for path in paths if found.get(path))
    told = aids.told()
    return "".join(f"\n\n{text}" for text in texts if text not in told)


def _imported(path: str, text: str, workspace: Path) -> Iterator[str]:
    """The workspace's modules that a Python test file imports."""
    file = Path(path)
    for module in _IMPORT.findall(text) if _TEST_FILE.fullmatch(file.name) else ():
        places = (str(top / f"{module.replace('.', '/')}.py") for top in (file.parent, *_ROOTS))
        yield from [each for each in places if os.path.isfile(workspace / each)][:1]
