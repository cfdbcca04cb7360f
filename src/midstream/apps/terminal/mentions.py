"""`@file` in a message: finding the files, and attaching them."""

import base64
import os
import re
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from midstream.messages import Image
from midstream.util.files import FileError, locate, read_file

BEING_TYPED = re.compile(r'(?<!\S)@(?:"([^"]*)|([^\s"]*))$')
_MENTION = re.compile(r'(?<![^\s(])@(?:"([^"\n]+)"(:\d+(?:-\d+)?)?|(\S+))')
_LINES = re.compile(r"(.+):(\d{1,9})(?:-(\d{1,9}))?")
_OPENER = '\n\n<file path="'
# Not the file's name: a provider rejects a JPEG that is called a PNG, in every later request too.
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)", re.S
)
_MOST_BYTES = 5_000_000
_MOST_CHARS = 40_000
_MOST_MENTIONS = 20
_MOST_LISTED = 20_000
_MOST_NAMES_ATTACHED = 500
_UNLISTED = ("node_modules", "__pycache__", "venv")


@dataclass
class Attached:
    text: str
    images: list[Image] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def attach(workspace: Path, message: str) -> Attached:
    """The message, and after it each file that it mentions."""
    attached = Attached(message)
    found = (
        quoted + lines or bare.rstrip(".,;:!?)'")
        for quoted, lines, bare in _MENTION.findall(message)
    )
    paths = list(dict.fromkeys(filter(None, found)))
    if len(paths) > _MOST_MENTIONS:
        attached.warnings.append(f"Only the first {_MOST_MENTIONS} mentions were attached.")
    for path in paths[:_MOST_MENTIONS]:
        try:
            name, content = _read(workspace, path, attached)
            attached.text += f'{_OPENER}{name}">\n{content}\n</file>'
        except FileError as error:
            is_a_word = error.cause == "not-found" and not re.search(r"[./]", path)
            if not is_a_word:
                attached.warnings.append(f"@{path} was not attached: {error}")
    return attached


def as_typed(task: str) -> str:
    return task.partition(_OPENER)[0]


def mention(path: str) -> str:
    return f'@"{path}"' if re.search(r"\s|[.,;:!?)']$", path) else f"@{path}"


def list_files(workspace: Path) -> list[str]:
    """Files and `folders/`, nearest the top first, without hidden folders and packages."""
    files: list[str] = []
    folders = [""]
    for folder in folders:
        try:
            with os.scandir(workspace / folder) as entries:
                for entry in islice(entries, max(0, _MOST_LISTED - len(files) - len(folders))):
                    if not entry.is_dir(follow_symlinks=False):
                        files.append(folder + entry.name)
                    elif not (entry.name.startswith(".") or entry.name in _UNLISTED):
                        folders.append(f"{folder}{entry.name}/")
        except OSError:
            continue
    paths = filter(str.isprintable, files + folders[1:])
    return sorted(paths, key=lambda path: (path.count("/"), path))


def matching(files: list[str], typed: str) -> list[str]:
    """Those whose name starts with it, and then those whose path holds it."""
    typed = typed.casefold()
    found = [path for path in files if typed in path.casefold()]
    names = {path: path.rstrip("/").rpartition("/")[2].casefold() for path in found}
    return sorted(found, key=lambda p: (not names[p].startswith(typed), names[p].startswith(".")))


def _read(workspace: Path, path: str, attached: Attached) -> tuple[str, str]:
    """The name and the content of a file, of some of its lines, or of a folder."""
    lines = None if os.path.lexists(workspace / path) else _LINES.fullmatch(path)
    path = lines[1] if lines else path
    if os.path.isdir(workspace / path) and not lines:
        is_top = (workspace / path).resolve() == workspace.resolve()
        name = "." if is_top else locate(workspace, path)
        files = [each for each in list_files(workspace / name) if not each.endswith("/")]
        if (more := len(files) - _MOST_NAMES_ATTACHED) > 0:
            files[_MOST_NAMES_ATTACHED:] = [f"(and {more:,} more)"]
        return f"{name}/", "\n".join(["(A folder. Its files:)", *files])
    name, data = locate(workspace, path), read_file(workspace, path, _MOST_BYTES)
    if lines:
        every, first, last = (
            data.splitlines(keepends=True),
            int(lines[2]),
            int(lines[3] or lines[2]),
        )
        if not 0 < first <= min(last, len(every)):
            raise FileError("no-lines", f"Give lines from 1 to {len(every):,}, as in {path}:1-20.")
        name, data = f"{name}:{first}-{min(last, len(every))}", b"".join(every[first - 1 : last])
    return name, _content(path, data, attached)


def _content(path: str, data: bytes, attached: Attached) -> str:
    if image := _IMAGE.match(data):
        attached.images.append(Image(f"image/{image.lastgroup}", base64.b64encode(data).decode()))
        return "(The image is attached.)"
    try:
        text: str | None = data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeError:
        text = None
    if text is None or "\0" in text:
        attached.warnings.append(f"{path} is not UTF-8 text, so the model got only its name.")
        return f"({len(data):,} bytes that are not UTF-8 text. Read it with code.)"
    if len(text) <= _MOST_CHARS:
        return text.rstrip("\n")
    part = f"the first {_MOST_CHARS:,} of its {len(text):,} characters"
    attached.warnings.append(f"{path} is long, so the model got {part}.")
    return f"{text[:_MOST_CHARS]}\n(That was {part}. Read the rest with code.)"
