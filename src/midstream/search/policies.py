"""Reads the policies of a stack: Markdown files, each with a description and a prompt."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.search.skills import MAX_FILE_BYTES, Skill, parse_skill, split_front_matter
from midstream.util.files import explained, read_file
from midstream.util.names import identifier

MAX_POLICIES = 100

_WEB = Path(__file__).parents[1] / "prompts" / "web"
_ROOT = "root"
_SWITCH = {"true": True, "yes": True, "false": False, "no": False}


@dataclass(frozen=True)
class Library:
    root: str
    """The prompt of the agent at the bottom of the stack."""
    root_acts: bool
    """Whether it has the environment's actions, beside the policies."""
    policies: tuple[Skill, ...]


def read_policies(sources: Iterable[str | os.PathLike[str]]) -> Library:
    """Each source is `"web"`, a file or a folder. A file replaces an earlier one of its name."""
    files = {identifier(file.stem.lower()): file for each in sources for file in _files(each)}
    root = files.pop(_ROOT, None)
    if not 0 < len(files) <= MAX_POLICIES:
        raise MidstreamError(f"A stack takes 1 to {MAX_POLICIES} policies, not {len(files)}.")
    policies = tuple(_policy(name, file) for name, file in files.items())
    return Library(*(_root(root) if root else ("", True)), policies)


def _files(source: str | os.PathLike[str]) -> list[Path]:
    path = _WEB if source == "web" else Path(source).expanduser()
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise MidstreamError(f"{path} does not exist. Policies are web, a .md file, or a folder.")
    with explained(str(path)):
        listed = sorted(each for each in path.iterdir() if each.suffix.lower() == ".md")
    files = [each for each in listed if each.name[0] != "." and each.stem.lower() != "readme"]
    if not files:
        raise MidstreamError(f"{path} holds no policy. Write each as NAME.md.")
    return files


def _read(file: Path) -> bytes:
    if file.parent == _WEB:  # An installer may have made hard links, which `read_file` refuses.
        return file.read_bytes()
    return read_file(file.parent, file.name, MAX_FILE_BYTES)


def _root(file: Path) -> tuple[str, bool]:
    with _naming(file):
        front, body = split_front_matter(_read(file))
        acts = _SWITCH.get(str((front or {}).get("actions", "true")).strip().lower())
        if acts is None:
            raise MidstreamError("Its `actions` is true or false.")
    return body, acts


def _policy(name: str, file: Path) -> Skill:
    with _naming(file):
        return parse_skill(name, _read(file))


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except MidstreamError as error:
        raise MidstreamError(f"The policy {file} cannot be used. {error}") from None
