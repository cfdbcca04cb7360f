"""Skills: folders in the Agent Skills format, and the few of them that bear on a task."""

import json
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.search.index import Entry, Index, words
from midstream.search.placeholders import with_example_values
from midstream.util.files import FileError, explained, write_in
from midstream.util.folder import Folder

MAX_SKILLS = 10_000
MAX_FILE_BYTES = 256 * 2**10
MAX_NAME_CHARS = 64
MAX_DESCRIPTION_CHARS = 1024
BRIEF_SKILLS = 3
BRIEF_CHARS = 8_000
"""For the bodies in one brief. A skill that does not fit is named, for the model to read."""

_LEAST_COSINE = 0.4
_CONSIDERED = 20
_FUNCTION_WORDS = """i me my mine myself we us our ours you your yours yourself he him his
she her hers its itself them theirs themselves
who whom whose what which when where why how those here
am were been being have has had having do does did doing can cannot could would should shall
don doesn didn isn aren wasn won haven couldn shouldn wouldn s t d m ll re ve
about above across after against before below between down during from off out over through under
up until while because so than nor again once only just now too very also
all any both each few more most other own same some"""
_FILLER = "use user ask task skill need want please help give get make find"
_FILE = "SKILL.md"
_OURS = "midstream-"
_MAX_FRONT_CHARS = 16_000
_FRONT = re.compile(r"\s*---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_PLAIN = re.compile(r"""^([\w-]+):[^\S\n]*([^\s'"|>].*(?:\n[ \t]+\S.*)*)""", re.MULTILINE)
_OPENING = "These notes may help. Follow one only where it fits the task, with the task's values."


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    """What it is for. Tasks are matched against this and the name."""
    body: str
    scope: str = ""
    """The name of the environment that it is for, or "" for anywhere."""
    origin: dict[str, str] = field(default_factory=dict, compare=False)
    """How it was learned. Each item is stored under `metadata`."""


def write_skill(folder: Path, skill: Skill, workspace: Path | None = None) -> Path:
    """Returns its file. If another skill has the name, this one's gets a number."""
    bounded, stem = Folder(folder, workspace), _slug(skill.name)
    with explained(str(folder)), bounded.opened() as parent:
        for number in count(1):
            suffix = f"-{number}" * (number > 1)
            name = stem[: MAX_NAME_CHARS - len(suffix)].rstrip("-") + suffix
            data = _file(name, skill)
            try:
                os.mkdir(name, dir_fd=parent)
            except FileExistsError:
                with suppress(FileError):
                    if bounded.read(f"{name}/{_FILE}", MAX_FILE_BYTES) == data:
                        break
                continue
            with bounded.opened(name) as own:
                write_in(own, _FILE, data)
            break
    return folder / name / _FILE


@dataclass(frozen=True)
class _Stored:
    skill: Skill
    file: Path
    has_more: bool
    """Whether its folder holds other files."""


class Skills:
    """A folder of skills, read again as it changes. One that does not exist yet is empty.

    No link is followed out of the folder, or out of a `workspace` that holds it.
    """

    def __init__(
        self,
        folder: Path,
        warn: Callable[[str], None],
        workspace: Path | None = None,
        embeddings: str | None = None,
    ) -> None:
        self._embeddings = embeddings
        self._folder, self._warn = folder.absolute(), warn
        self._bounded = Folder(folder, workspace)
        self._warned: set[str] = set()
        self._parsed: dict[str, tuple[tuple[int, ...], Skill]] = {}
        self._indexed: tuple[list[Entry], Index] | None = None

    def __iter__(self) -> Iterator[Skill]:
        return (stored.skill for stored in self._read())

    def brief(self, task: str, scope: str = "", told: set[str] | None = None) -> str:
        """What to put before a task. Skills in `told` are left out, and the rest added to it."""
        told = set() if told is None else told
        usable, index = self._usable(scope)
        sections, room = [], BRIEF_CHARS
        for entry in _relevant(index, task)[:BRIEF_SKILLS]:
            if entry.name not in told:
                told.add(entry.name)
                stored = usable[entry.name]
                fits = len(stored.skill.body) <= room
                room -= fits * len(stored.skill.body)
                sections.append(_section(stored, fits))
        return "\n\n".join([_OPENING, *sections]) if sections else ""

    async def get_ready(self, scope: str, notify: Callable[[str], None]) -> None:
        """Embed the descriptions on a thread, as the first time loads a model."""
        if self._embeddings:
            await self._usable(scope)[1].get_ready(notify)

    def _usable(self, scope: str) -> tuple[dict[str, _Stored], Index]:
        usable = {s.skill.name: s for s in self._read() if s.skill.scope in ("", scope)}
        entries = [Entry(name, stored.skill.description) for name, stored in usable.items()]
        if not self._indexed or self._indexed[0] != entries:
            self._indexed = entries, Index(entries, self._embeddings)
        return usable, self._indexed[1]

    def _read(self) -> list[_Stored]:
        if not os.path.lexists(self._folder):
            return []
        try:
            with explained(str(self._folder)):
                listed = os.listdir(self._bounded.located())
        except FileError as error:
            self._warn_once(f"No skill is used, as {self._folder} cannot be read. {error}")
            return []
        names = sorted(name for name in listed if name[0] != ".")
        if len(names) > MAX_SKILLS:
            self._warn_once(f"Only the first {MAX_SKILLS:,} skills in {self._folder} are used.")
        found = []
        for name in names[:MAX_SKILLS]:
            try:
                if stored := self._stored(name):
                    found.append(stored)
            except MidstreamError as error:
                leads_out = getattr(error, "cause", "") == "path-outside-workspace"
                why = "It is a link that leads out. Copy it in." if leads_out else error
                file = self._folder / name / (_FILE * (name.upper() != _FILE.upper()))
                self._warn_once(f"The skill {file} is left out. {why}")
        return found

    def _stored(self, name: str) -> _Stored | None:
        if name.upper() == _FILE.upper():
            raise MidstreamError("Move it into a folder of its own, named for the skill.")
        with explained(name):
            folder = self._bounded.located(name)
            files = (
                [each for each in os.listdir(folder) if each[0] != "."] if folder.is_dir() else []
            )
            file = min((each for each in files if each.upper() == _FILE.upper()), default=None)
            if file is None:
                return None
            status = os.stat(self._bounded.located(f"{name}/{file}"))
        stamp = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        if name not in self._parsed or self._parsed[name][0] != stamp:
            data = self._bounded.read(f"{name}/{file}", MAX_FILE_BYTES)
            self._parsed[name] = stamp, parse_skill(name, data)
        return _Stored(self._parsed[name][1], self._folder / name / file, len(files) > 1)

    def _warn_once(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._warn(text)


def _relevant(index: Index, task: str) -> list[Entry]:
    """The best first, of those that share over half as many words with the task as any does.

    One word in common is chance, unless it is in the name. With embeddings, one that is close in
    meaning needs no word in common.
    """
    asked = telling_words(task)
    shared = {
        entry: len(asked & {*words(f"{entry.name} {entry.text}")})
        for entry in index.search(task, _CONSIDERED)
    }
    alike = index.similar(task, _LEAST_COSINE)
    least = max(shared.values(), default=0) / 2
    return [
        entry
        for entry, count in shared.items()
        if entry in alike or (count > least and (count > 1 or asked & {*words(entry.name)}))
    ]


def telling_words(text: str) -> set[str]:
    filler = words(f"{_FILLER} {_FUNCTION_WORDS}")
    return {word for word in words(text) if not word.isdigit()}.difference(filler)


def _section(stored: _Stored, whole: bool) -> str:
    skill = stored.skill
    texts = skill.description, skill.body
    description, body = with_example_values(*texts) if "induced-by" in skill.origin else texts
    lines = [f"## {description}", body if whole else f"To use this, first read {stored.file}"]
    if stored.has_more:
        lines.append(f"Its files are in {stored.file.parent}")
    return "\n".join(lines)


def _slug(name: str) -> str:
    plain = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    return "-".join(re.findall("[a-z0-9]+", plain.lower())) or "skill"


def _file(name: str, skill: Skill) -> bytes:
    import yaml

    description = " ".join(skill.description.split())[:MAX_DESCRIPTION_CHARS]
    if not description:
        raise MidstreamError(f"The skill {name} needs a description, to be found by.")
    front: dict[str, Any] = {"name": name, "description": description}
    if ours := {_OURS + k: v for k, v in {"scope": skill.scope, **skill.origin}.items() if v}:
        front["metadata"] = ours
    dumped = yaml.safe_dump(front, sort_keys=False, allow_unicode=True, width=2**20)
    data = f"---\n{dumped}---\n\n{skill.body.strip()}\n".encode(errors="replace")
    if len(data) > MAX_FILE_BYTES:
        raise MidstreamError(f"The skill {name} is over {MAX_FILE_BYTES >> 10} KiB.")
    return data


def split_front_matter(data: bytes) -> tuple[dict[str, Any] | None, str]:
    """A Markdown file's front matter, if it has any, and its body."""
    try:
        text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise MidstreamError("Save it as UTF-8.") from None
    parts = _FRONT.match(text)
    return (_front_matter(parts[1]), parts[2].strip()) if parts else (None, text.strip())


def parse_skill(name: str, data: bytes) -> Skill:
    """A skill's name is its folder's, as the specification has it."""
    front, body = split_front_matter(data)
    if front is None:
        raise MidstreamError("Start it with a name and a description, between two lines of ---.")
    description, metadata = front.get("description"), front.get("metadata")
    if not isinstance(description, str) or not description.strip():
        raise MidstreamError("Add a line `description: ...`, which says when to use it.")
    listed = metadata.items() if isinstance(metadata, dict) else ()
    ours = {k.removeprefix(_OURS): v for k, v in listed if k.startswith(_OURS)}
    if not all(isinstance(value, str) for value in ours.values()):
        raise MidstreamError(f"Give each {_OURS} key under `metadata` one value, as text.")
    description = " ".join(description.split())[:MAX_DESCRIPTION_CHARS]
    return Skill(name, description, body, ours.pop("scope", ""), ours)


def _front_matter(text: str) -> dict[str, Any]:
    """Every value is text. People write `description: Use when: ...`, which YAML forbids."""
    import yaml

    if len(text) > _MAX_FRONT_CHARS:
        raise MidstreamError(f"Its front matter is over {_MAX_FRONT_CHARS:,} characters.")
    quoted = _PLAIN.sub(lambda m: f"{m[1]}: {json.dumps(m[2], ensure_ascii=False)}", text)
    where = ""
    has_a_hash = re.search(r"(?im)^description:[ \t]*[^\s\"'|>].*\s#\S", text)
    for reading in (quoted, text) if has_a_hash else (text, quoted):  # YAML sees a comment there.
        try:
            front = yaml.load(reading, yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError, ValueError) as error:
            mark = getattr(error, "problem_mark", None)
            where = where or (f", near line {mark.line + 2}" if mark else "")
        else:
            if isinstance(front, dict):
                return {key.lower(): value for key, value in front.items()}
    raise MidstreamError(f"Its front matter is not YAML of the form `key: value`{where}.")
