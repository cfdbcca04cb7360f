"""What the words around a fence say: its language, and the file that an edit is for."""

import re

from midstream.reply.pieces import Language

LONGEST_PATH = 255

_TAGS: dict[Language, tuple[str, ...]] = {
    "python": ("python", "py", "python3", "py3", "ipython", "ipython3", "tool_code"),
    "shell": ("shell", "sh", "bash", "zsh", "shellscript"),
    "javascript": ("javascript", "js", "mjs", "node", "nodejs"),
    "typescript": ("typescript", "ts", "mts"),
}
_LANGUAGES = {tag: language for language, tags in _TAGS.items() for tag in tags}
_TAG = re.compile(r"[\s{.]*([\w+#-]*)")
_LEAD = re.compile(r"(?:#+ |// |[-*] |\d+\. )?\**(?:(?:file|filename|path):\** )?", re.IGNORECASE)
_PATH = re.compile(r"[\w./\\~@+$:()\[\] -]*\w")
_EXTENSION = re.compile(r"\.\w{1,12}$")
_WELL_KNOWN = re.compile(r"[A-Z][a-z]+file|README|LICEN[CS]E|CHANGELOG|CODEOWNERS")


def language_of(tag: str) -> Language | None:
    """The language that a fence's tag names, if it is one that runs."""
    return _LANGUAGES.get(next(_TAG.finditer(tag))[1].lower())


def is_norun(info: str) -> bool:
    return re.search(r"\bno[-_]?run\b", info, re.IGNORECASE) is not None


def file_named(line: str, fenced: bool) -> str | None:
    """The path that a line consists of. Outside a fence, a mere word or sentence is not one."""
    if len(line) > LONGEST_PATH:
        return None
    dressed = _LEAD.sub("", line.strip(), count=1)
    path = dressed.rstrip("*:").strip("`\"'* ")
    if not _PATH.fullmatch(path):
        return None
    marked = fenced or dressed.startswith("`")
    extension = _EXTENSION.search(path)
    if " " in path:
        return path if marked and extension else None
    return path if marked or extension or "/" in path or _WELL_KNOWN.fullmatch(path) else None
