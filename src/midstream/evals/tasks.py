"""Reads tasks: our own, and GSM8K, SVAMP, MATH and DABench as they are published."""

import ast
import os
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from typing import Any

from midstream.envs.kinds import anchored
from midstream.errors import MidstreamError
from midstream.evals import sheets, tagged
from midstream.evals.questions import question_and_answer
from midstream.records import JSON_SUFFIXES, read_records, read_text

_KEYS = ("id", "task", "files", "workspace", "answer", "checker", "env", "seed")
_MAX_BYTES = 2**30
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


@dataclass(frozen=True)
class Task:
    """One thing to do, and how to judge it. Every judge that it names must pass."""

    id: str
    task: str = ""
    """What the agent is told. It may be empty where the environment has a goal."""
    files: Mapping[str, str | bytes] = field(default_factory=dict, repr=False)
    """What the workspace starts with, by path."""
    answer: Any = None
    checker: str | None = None
    """Python that runs in the sandbox afterwards, with `answer` set, and raises if it is wrong."""
    env: str | None = None
    """`KIND:TARGET`."""
    seed: int | None = None
    sources: tuple[Path, ...] = field(default=(), repr=False, compare=False)
    """The files that hold its answer or checker, which the agent must not reach."""

    def __post_init__(self) -> None:
        for name in ("id", "task", "checker", "env"):
            value = getattr(self, name)
            if not isinstance(value, str) and (value is not None or name in ("id", "task")):
                raise MidstreamError(f"A task's {name} is text, not {value!r}.")
        if self.seed is not None and (type(self.seed) is not int or self.seed < 0):
            raise MidstreamError(f"A task's seed is a whole number from 0, not {self.seed!r}.")
        for name, content in self.files.items():
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts or not path.name or "\0" in name:
                raise MidstreamError(f"The file {name!r} must have a path inside the workspace.")
            if any(str(parent) in self.files for parent in path.parents):
                raise MidstreamError(f"The path of {name!r} uses one name for a file and a folder.")
            if not isinstance(content, str | bytes):
                raise MidstreamError(f"The file {name!r} needs its content as text.")
        if self.checker is not None:
            _check_checker(self.checker)


def read_tasks(path: str | os.PathLike[str]) -> list[Task]:
    """The tasks in a file of JSON Lines, JSON or CSV, or in every such file under a folder."""
    root = Path(os.path.expanduser(path)).absolute()
    files = [root]
    if root.is_dir():
        found = sorted(each for each in root.rglob("*") if not _is_hidden(each.relative_to(root)))
        kinds = JSON_SUFFIXES, sheets.SUFFIXES
        files = [each for kind in kinds for each in found if each.suffix.lower() in kind]
    tasks: list[Task] = []
    contents = _Contents()
    for file in files:
        is_sheet = file.suffix.lower() in sheets.SUFFIXES
        is_data = is_sheet and (file.resolve() in contents.read or not sheets.holds_tasks(file))
        if is_data and file != root:
            continue
        records = list(sheets.read_rows(file) if is_sheet else read_records(file))
        stem = "" if file == root else file.relative_to(root).with_suffix("").as_posix()
        for number, (place, record) in enumerate(records, 1):
            name = f"{stem}:{number}" if stem and len(records) > 1 else stem or str(number)
            try:
                tasks += _tasks(record, name, file, contents)
            except MidstreamError as error:
                raise MidstreamError(f"{place}: {error}") from None
    if not tasks:
        raise MidstreamError(f'{root} holds no tasks. Write one a line: {{"task": "...", ...}}')
    refuse_repeated_ids(tasks)
    if exposed := contents.read.keys() & {path for task in tasks for path in task.sources}:
        raise MidstreamError(f"{min(exposed)} judges a task, so it cannot be among a task's files.")
    return tasks


def refuse_repeated_ids(tasks: list[Task]) -> None:
    for name, count in Counter(task.id for task in tasks).items():
        if count > 1:
            raise MidstreamError(f"{count} tasks have the id {name!r}. Give each its own.")


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


def _bytes(path: Path) -> bytes:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise MidstreamError(f"{path} is over 1 GiB. Grant it with --allow-read instead.")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        raise MidstreamError(f"{path} cannot be read: {why}.") from None


class _Contents:
    """Reads each file once, however many tasks name it."""

    def __init__(self) -> None:
        self.read: dict[Path, bytes] = {}
        self._size = 0

    def under(self, path: Path, name: PurePosixPath) -> dict[str, bytes]:
        if not path.is_dir():
            return {str(name): self._of(path)}
        inside = sorted(each for each in path.rglob("*") if each.is_file())
        return {str(name / each.relative_to(path).as_posix()): self._of(each) for each in inside}

    def _of(self, path: Path) -> bytes:
        if (real := Path(os.path.realpath(path))) not in self.read:
            self.read[real] = _bytes(path)
            self._size += len(self.read[real])
            if self._size > _MAX_BYTES:
                raise MidstreamError("The files come to over 1 GiB. Use --allow-read for data.")
        return self.read[real]


def _tasks(record: dict[str, Any], name: str, file: Path, contents: _Contents) -> list[Task]:
    sources = [file.resolve()]
    if tagged.is_label(record):
        return []
    if tagged.is_question(record):
        record, labels = tagged.as_task(record, file)
        sources.append(labels.resolve())
    said = {key: value for key, value in record.items() if value != ""}
    for key in said.keys() - _KEYS:
        if close := get_close_matches(key, set(_KEYS) - said.keys(), n=1, cutoff=0.8):
            raise MidstreamError(f"a task has no {key!r}. Did you mean {close[0]!r}?")
    text, answer = question_and_answer(said)
    if answer == "" and "solution" in said:
        return []  # MATH has a few problems whose box is empty
    folder, checker = file.parent, said.get("checker")
    if isinstance(checker, str) and re.fullmatch(r"[^\n=(]+\.py", checker.strip(), re.IGNORECASE):
        path = folder / _path(checker)
        checker, sources = read_text(path), [*sources, path.resolve()]
    env, seed = said.get("env"), said.get("seed")
    # A table with an empty cell in the column exports 3 as 3.0.
    whole = re.fullmatch(r"([0-9]{1,30})(?:\.0)?", str(seed).strip())
    task = Task(
        id=str(said.get("id", said.get("unique_id", name))),
        task=text,
        files=_files(said, folder, contents),
        answer=answer,
        checker=checker,
        env=anchored(env, folder) if isinstance(env, str) else env,
        seed=int(whole[1]) if whole else seed,
        sources=tuple(sources),
    )
    return [task]


def _files(said: dict[str, Any], folder: Path, contents: _Contents) -> dict[str, str | bytes]:
    files: dict[str, str | bytes] = {}
    if "workspace" in said:
        start = folder / _path(str(said["workspace"]))
        if not start.is_dir():
            raise MidstreamError(f"the workspace {start} is not a folder.")
        files |= contents.under(start, PurePosixPath())
    named = said.get("files", [])
    if isinstance(named, dict):
        return files | named
    for each in named if isinstance(named, list) else [named]:
        if not isinstance(each, str) or not each.strip():
            raise MidstreamError('files is a list of paths, or an object such as {"a.txt": "..."}.')
        path = _path(each)
        outside = path.is_absolute() or ".." in path.parts
        files |= contents.under(folder / path, PurePosixPath(path.name if outside else path))
    return files


def _path(text: str) -> Path:
    return Path(os.path.expanduser(text.strip().replace("\\", "/")))


def _check_checker(source: str) -> None:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise MidstreamError(f"A checker is Python, or a .py file's path: {error}.") from None
    used = {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}
    used |= {each.attr for each in ast.walk(tree) if isinstance(each, ast.Attribute)}
    for each in tree.body:
        match each:
            case ast.AsyncFunctionDef(name) if _is_test(each):
                is_run = name in used
            case ast.ClassDef(name, bases) if any(map(_is_test, each.body)):
                is_run = name in used or (bool(bases) and "main" in used)
            case _:
                continue
        if not is_run:
            raise MidstreamError(
                f"The checker's {name} would never run. Write plain test functions, or a "
                "TestCase and unittest.main()."
            )
    acting = [
        each
        for each in tree.body
        if not isinstance(each, _DEFINITIONS) or _is_test(each)
        if not (isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant))
    ]
    if not acting:
        raise MidstreamError("The checker checks nothing. Give it an assert, or a test function.")


def _is_test(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and node.name.startswith("test")
