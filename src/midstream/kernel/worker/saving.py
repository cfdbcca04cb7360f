"""Saves variables, so that one that cannot be kept costs no other, and an idle one no time.

Variables that share an object form a group, which is one pickle. A group is pickled again only if
code has named one of them. A large one goes to a file, which is replaced only if it differs.
"""

from __future__ import annotations

import base64
import io
import os
import pickle
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from operator import ne
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from . import cells, pickling, proxies, transfer

# Format 1 names these as this module's own.
from .pickling import (
    Pickler,
    Unfit,
)
from .plain import is_a
from .tracebacks import clip, message

MAX_INLINE_BYTES = 64_000_000
"""All that goes through the pipe."""
SMALL_BYTES = 256_000
BLOCK = 2**20
UNCHANGING = (str, bytes, tuple, frozenset, ModuleType, BuiltinFunctionType)
REACH_ANY_VARIABLE = {"globals", "locals", "vars", "eval", "exec", "__main__", "_getframe", "gc"}

kept: list[Group] = []
unfit: dict[str, tuple[int, str]] = {}
"""For each variable that could not be saved: its value's id, and why."""
former_files: set[str] = set()
"""Those of the save before the last, which the host may still be copying."""
written: set[str] = set()


class Sink:
    """Memory at first, and then a file. While it matches an `old` file, nothing is written."""

    def __init__(self, limit: int, old: str | None) -> None:
        self.limit, self.size, self.folder = limit, 0, transfer.folder()
        self.memory, self.name = io.BytesIO(), ""
        self.file: Any = None
        self.old: Any = None
        with suppress(OSError):
            if old and self.folder:
                self.old, self.name = open(os.path.join(self.folder, old), "rb"), old  # noqa: SIM115

    def write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data).cast("B")
        if self.size + len(view) > self.limit:
            raise Unfit(f"it is over {self.limit // 10**6} MB")
        if (self.old and not self.matches(view)) or (
            not (self.old or self.file) and self.folder and self.size + len(view) > SMALL_BYTES
        ):
            self.start_file()
        if not self.old:
            (self.file or self.memory).write(view)
        self.size += len(view)

    def matches(self, view: memoryview) -> bool:
        blocks = (view[at : at + BLOCK] for at in range(0, len(view), BLOCK))
        return all(self.old.read(len(block)) == block.tobytes() for block in blocks)

    def start_file(self) -> None:
        self.name = os.urandom(16).hex()
        written.add(self.name)
        self.file = open(os.path.join(self.folder or "", self.name), "xb")  # noqa: SIM115
        source, self.old = self.old or self.memory, None
        source.seek(0)
        for at in range(0, self.size, BLOCK):
            self.file.write(source.read(min(BLOCK, self.size - at)))
        source.close()

    def close(self) -> None:
        for each in filter(None, (self.old, self.file)):
            each.close()


class Group:
    """Variables in one pickle: `data`, or else the file of that name."""

    def __init__(
        self, names: list[str], data: bytes | str, size: int, uses: set[str] | None
    ) -> None:
        self.names, self.data, self.size = names, data, size
        self.uses = uses
        """The names that its functions use, or `None` if it holds no code."""
        self.ids: list[int] = []
        self.pickler: Any = None

    @classmethod
    def of(cls, names: list[str], values: dict[str, Any], limit: int) -> Group:
        old = next((each.data for each in kept if each.names == names), None)
        sink = Sink(limit, old if isinstance(old, str) else None)
        try:
            (pickler := Pickler(sink)).dump([values[name] for name in names])
        finally:
            sink.close()
        uses = pickler.uses if pickler.holds_code else None
        group = cls(names, sink.name or sink.memory.getvalue(), sink.size, uses)
        group.pickler = pickler
        return group


def changes(value: object) -> bool:
    """Whether it matters that two variables share this, rather than each have a copy."""
    if isinstance(value, (type, FunctionType)):
        return value.__module__ == "__main__"
    return not isinstance(value, UNCHANGING) and not is_a(value, "numpy", "dtype")


def reason(error: BaseException) -> str:
    return str(error) if isinstance(error, Unfit) else clip(message(error), 200)


def save(values: dict[str, Any], limit: int, final: bool, watched: bool) -> dict[str, Any]:
    """`final` is for a task's end. Unless the namespace is `watched`, anything may have changed."""
    limit = limit if transfer.folder() else min(limit, MAX_INLINE_BYTES)
    groups = unchanged(values, final) if watched else []
    settled = {name for group in groups for name in group.names}
    for name, (identity, _) in list(unfit.items()):
        if not watched or name in cells.named or id(values.get(name, unfit)) != identity:
            del unfit[name]
    due = {name: None for name in values if name not in settled and name not in unfit}
    fresh = []
    for names in (
        group.names for group in kept if group.names[1:] and due.keys() >= {*group.names}
    ):
        with suppress(BaseException):  # They most likely still share an object.
            fresh.append(Group.of(names, values, limit))
            due = {name: None for name in due if name not in names}
    families = related(fresh + pickled(([name] for name in due), values, limit))
    joined = [
        [name for group in family for name in group.names] for family in families if family[1:]
    ]
    groups += [family[0] for family in families if not family[1:]] + pickled(joined, values, limit)
    for group in groups:
        if group.pickler:
            group.pickler.clear_memo()
        group.pickler, group.ids = None, [id(values[name]) for name in group.names]
    values.clear()  # Garbage that still refers to it must not keep a value alive.
    remove_old_files(groups)
    kept[:] = groups
    if not any(map(is_busy, threading.enumerate())):  # A thread may go on changing what was named.
        cells.named.clear()
    lost = {name: why for name, (_, why) in unfit.items()}
    lost |= drop_largest(groups, groups[:], limit)
    lost |= drop_largest(groups, [g for g in groups if isinstance(g.data, bytes)], MAX_INLINE_BYTES)
    archive = {
        "format": 2,
        "python": sys.implementation.cache_tag,
        "groups": [(group.names, group.data, group.uses) for group in groups],
        "sources": cells.SOURCES if any(group.uses is not None for group in groups) else {},
    }
    data = base64.b64encode(pickle.dumps(archive, 4)).decode()
    return {"data": data, "lost": lost, "files": sorted(files_of(groups))}


def unchanged(values: dict[str, Any], final: bool) -> list[Group]:
    """The groups that no code can have reached since they were saved."""
    named, left = set(cells.named), list(kept)

    def is_reached(group: Group) -> bool:
        if (
            not named.isdisjoint(group.names)
            or [id(values.get(n)) for n in group.names] != group.ids
        ):
            return True
        if isinstance(group.data, str) and not os.path.exists(path_of(group.data)):
            return True
        # A library may hold a value too, and change it. Only a task's end pays to find out.
        return final and (group.size < SMALL_BYTES or is_held_elsewhere(values, group.names))

    while reached := [group for group in left if is_reached(group)]:
        left = [group for group in left if group not in reached]
        for group in reached:
            if not named.isdisjoint(group.names):
                named |= group.uses or set()
    # What could not be saved, such as a generator, may lead to any object.
    hidden = {name for name, (_, why) in unfit.items() if not why.startswith("it is over")}
    return left if named.isdisjoint(REACH_ANY_VARIABLE | hidden) else []


def is_held_elsewhere(values: dict[str, Any], names: list[str]) -> bool:
    usual = 3  # The namespace, `values` and the argument.
    return len(names) == 1 and sys.getrefcount(values[names[0]]) > usual


def is_busy(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0)
    is_idle_in_a_pool = frame is not None and frame.f_code.co_name == "_worker"
    is_ours = thread is threading.current_thread() or type(thread).__module__ == "tqdm._monitor"
    return not (is_ours or is_idle_in_a_pool)


def pickled(sets: Iterable[list[str]], values: dict[str, Any], limit: int) -> list[Group]:
    groups = []
    for names in sets:
        try:
            groups.append(Group.of(names, values, limit))
        except BaseException as error:
            unfit.update({name: (id(values[name]), reason(error)) for name in names})
    return groups


def related(groups: list[Group]) -> list[list[Group]]:
    """The groups, gathered by the objects that they share."""
    if len(groups) < 2:
        return [groups] * len(groups)
    *others, largest = sorted(groups, key=lambda group: group.size)
    held = [[item for _, item in g.pickler.memo.copy().values() if changes(item)] for g in others]
    # Listing the largest one's objects would cost as much as pickling them. Its pickler holds a
    # reference to each, so those whose count falls when it lets go are among them.
    counts = [list(map(sys.getrefcount, objects)) for objects in held]
    largest.pickler.clear_memo()
    families: list[tuple[list[Group], set[int]]] = [([largest], {0})]
    for group, objects, before in zip(others, held, counts):
        is_shared = any(map(ne, before, map(sys.getrefcount, objects)))
        members, ids = [group], {*map(id, objects), *[0] * is_shared}
        for family in [family for family in families if not ids.isdisjoint(family[1])]:
            families.remove(family)
            members, ids = family[0] + members, family[1] | ids
        families.append((members, ids))
    return [sorted(members, key=lambda group: group.names) for members, _ in families]


def drop_largest(groups: list[Group], among: list[Group], limit: int) -> dict[str, str]:
    lost: dict[str, str] = {}
    among.sort(key=lambda group: group.size)
    while sum(group.size for group in among) > limit:
        groups.remove(largest := among.pop())
        lost |= dict.fromkeys(largest.names, f"the variables together are over {limit // 10**6} MB")
    return lost


def files_of(groups: list[Group]) -> set[str]:
    return {group.data for group in groups if isinstance(group.data, str)}


def path_of(name: str) -> str:
    return os.path.join(transfer.folder() or "", name)


def remove_old_files(groups: list[Group]) -> None:
    global former_files
    needed = files_of(groups) | files_of(kept)
    for name in (former_files | written) - needed:
        with suppress(OSError):
            os.unlink(path_of(name))
    former_files = files_of(kept)
    written.clear()


def load(data: str, namespace: dict[str, Any], call: proxies.Caller) -> dict[str, str]:
    pickling.caller = call
    try:
        archive = pickle.loads(base64.b64decode(data))
        groups, same_python = archive["groups"], archive["python"] == sys.implementation.cache_tag
        for filename, lines in archive["sources"].items():
            cells.remember(filename, lines)
    except Exception:
        return {"all variables": "the saved data is damaged"}
    lost: dict[str, str] = {}
    for names, content, uses in groups:
        try:
            if uses not in (None, False) and not same_python:  # Format 1 has only True or False.
                raise Unfit("its code was compiled by another version of Python")
            with (
                open(path_of(content), "rb")
                if isinstance(content, str)
                else io.BytesIO(content) as file
            ):
                namespace.update(zip(names, pickle.load(file)))
                size = file.tell()
        except BaseException as error:
            lost.update(dict.fromkeys(names, reason(error)))
            continue
        if archive["format"] > 1:
            kept[:] = [group for group in kept if set(names).isdisjoint(group.names)]
            kept.append(Group(names, content, size, uses))
            kept[-1].ids = [id(namespace[name]) for name in names]
    return lost
