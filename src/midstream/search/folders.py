"""A folder of Markdown, reStructuredText and plain text, as paragraphs under their headings."""

import os
import re
import textwrap
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.search.index import Entry
from midstream.util.files import FileError, explained
from midstream.util.folder import Folder

SUFFIXES = (".md", ".markdown", ".mdx", ".rst", ".txt")
MAX_FILES = 20_000
MAX_BYTES = 64 * 2**20
MAX_ENTRY_CHARS = 1_000

_NOT_DOCS = ("node_modules", "site-packages", "__pycache__")
_FRONT_MATTER = re.compile(r"\A---[ \t]*\n\w[\w-]*:.*?^(?:---|\.\.\.)[ \t]*$", re.S | re.M)
_HASHED = re.compile(r"(#{1,6})[ \t]+(.*)")
_RULE = re.compile(r"""([=\-~^"'`#*+_])\1{2,}""")
_FENCE = re.compile(r"[ \t]*(`{3,}(?!.*`)|~{3,})")


def read_folder(folder: Path, workspace: Path, warn: Callable[[str], None]) -> list[Entry]:
    """It may be one file. No link is followed out of it, or out of a `workspace` that holds it."""
    single = (
        Path(folder.name) if folder.name.lower().endswith(SUFFIXES) and folder.is_file() else None
    )
    folder = folder.parent if single else folder
    bounded = Folder(folder, workspace)
    try:
        with explained(str(folder)):
            top = bounded.located()
            os.listdir(top)
    except FileError as error:
        raise MidstreamError(f"Cannot read the docs in {folder}. {error}") from None
    names = [single] if single else list(islice(_files(top), MAX_FILES + 1))
    if len(names) > MAX_FILES:
        raise MidstreamError(f"{folder} has over {MAX_FILES:,} files of docs. Name a part of it.")
    entries: list[Entry] = []
    room = MAX_BYTES
    for name in names:
        try:
            data = bounded.read(str(name), MAX_BYTES)
            text = data.decode("utf-8-sig")
        except (FileError, UnicodeDecodeError) as error:
            why = error if isinstance(error, FileError) else "Save it as UTF-8."
            warn(f"{folder / name} is left out of the docs. {why}")
            continue
        if (room := room - len(data)) < 0:
            raise MidstreamError(
                f"{folder} has over {MAX_BYTES >> 20} MiB of docs. Name a part of it."
            )
        entries += paragraphs(name.as_posix(), text)
    if not entries:
        raise MidstreamError(
            f"{folder / (single or '')} has no docs: no text in any {', '.join(SUFFIXES)} file."
        )
    return entries


def _files(top: Path) -> Iterator[Path]:
    for at, folders, files in os.walk(top):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _NOT_DOCS)
        for name in sorted(files):
            if name[0] != "." and name.lower().endswith(SUFFIXES):
                yield Path(at, name).relative_to(top)


def paragraphs(file: str, text: str) -> Iterator[Entry]:
    """Each is named for its file and headings, as in `setup > Install > On Linux`."""
    headings: dict[int, str] = {}
    title = re.sub(r"(?i)(\.rst)?\.\w+$", "", file)
    for level, block in _blocks(text, has_fences=".rst" not in file.lower()):
        if level:
            headings = {n: words for n, words in headings.items() if n < level} | {level: block}
        else:
            name = " > ".join(dict.fromkeys([title, *headings.values()]))
            yield from (Entry(name, piece) for piece in _pieces(block))


def _blocks(text: str, has_fences: bool) -> list[tuple[int, str]]:
    """Headings, each with its level, and paragraphs at level 0, each with the code under it."""
    blocks: list[tuple[int, list[str]]] = []
    rules = ["=", "-"] if has_fences else []  # reST ranks them as they first appear.
    fence, after_gap = "", True
    for line in map(str.rstrip, _FRONT_MATTER.sub("", "\n".join(text.splitlines())).split("\n")):
        current = blocks[-1][1] if blocks and not blocks[-1][0] else None
        opens = _FENCE.match(line) if has_fences else None
        if fence and current:
            current.append(line)
            fence = "" if line.strip().startswith(fence) and not line.strip(" `~") else fence
        elif hashed := _HASHED.match(line):
            blocks.append((len(hashed[1]), [hashed[2].rstrip("# ")]))
        elif _RULE.fullmatch(line) and not opens:
            if current and len(current) == 1 and not after_gap:
                rules += [line[0]] * (line[0] not in rules)
                blocks[-1] = rules.index(line[0]) + 1, current
            line = ""
        elif line:
            fence = opens[1] if opens else ""
            if current and (not after_gap or fence or line[0].isspace()):
                current += ["", line] if after_gap else [line]
            else:
                blocks.append((0, [line]))
        after_gap = not line
    return [(level, "\n".join(lines).strip()[: 100 if level else None]) for level, lines in blocks]


def _pieces(block: str) -> Iterator[str]:
    """A long table, list or listing is split between its lines."""
    piece = ""
    for line in block.split("\n"):
        is_long = len(line) > MAX_ENTRY_CHARS
        for part in textwrap.wrap(line, MAX_ENTRY_CHARS) if is_long else [line]:
            if piece and len(piece) + len(part) > MAX_ENTRY_CHARS:
                yield piece.rstrip()
                piece = ""
            piece += f"{part}\n"
    yield piece.rstrip()
