"""Reads the MCP files that editors and chat apps keep."""

import json
import logging
import os
import re
import shlex
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.guard.imports import is_untrusted
from midstream.tools.mcp_server import McpServer
from midstream.util.names import fold

_MAX_BYTES = 2**20  # JSON5 is read slowly.
_VARIABLE = re.compile(r"\$\{(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}")
_COMMENT_OR_STRING = re.compile(
    r"""//[^\r\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""", re.S
)
_ESCAPE = re.compile(r"""\\(?:u[0-9a-fA-F]{4}|["'\\/bfnrt]|(.))""", re.S)
_EXAMPLE = '{"mcpServers": {"NAME": {"command": "...", "args": ["..."]}}}'

_logger = logging.getLogger("midstream")


class _Unfilled(MidstreamError):
    """An entry is well formed, but needs a value that is missing here."""


def read_mcp_config(
    path: str | os.PathLike[str], notify: Callable[[str], None] = _logger.warning
) -> list[McpServer]:
    """The enabled servers of a file in the `mcpServers` form, or in VS Code's.

    One that needs a value which nobody has given is left out and named through `notify`, unless it
    is required, or is the only one.
    """
    file, servers = Path(path).expanduser(), []
    try:
        entries = [_Entry(name, fields, file) for name, fields in _listed(_load(file)).items()]
        enabled = [entry for entry in entries if entry.enabled]
        for entry in enabled:
            try:
                servers.append(entry.server())
            except _Unfilled as error:
                if entry.required or len(enabled) == 1:
                    raise
                notify(f"{file}: {error} Going on without it.")
        return servers
    except MidstreamError as error:
        raise MidstreamError(f"{file}: {error}") from None


def _project(file: Path) -> Path:
    """What `${workspaceFolder}` means in the file."""
    folder = file.absolute().parent
    if folder.match("Code*/User") or folder == Path(os.path.expanduser("~/.cursor")):
        return Path.cwd()  # It is the editor's file for every project.
    return folder.parent if folder.name in (".vscode", ".cursor") else folder


def _load(file: Path) -> Any:
    import json5

    try:
        if file.stat().st_size > _MAX_BYTES:
            raise MidstreamError("The file is over 1 MiB. Copy its servers to a file of their own.")
        data = file.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except OSError as error:
        raise MidstreamError(f"The MCP file cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise MidstreamError("The file is not UTF-8. Save it as UTF-8.") from None
    # JSON5 would silently read C:\Users as C:Users.
    for token in _COMMENT_OR_STRING.finditer(text):
        if token[1] and any(escape[1] for escape in _ESCAPE.finditer(token[1])):
            line = text.count("\n", 0, token.start()) + 1
            raise MidstreamError(f"Line {line} has a lone backslash. Write each one as \\\\.")
    try:
        return json5.loads(text, allow_duplicate_keys=False) if text.strip() else {}
    except (ValueError, RecursionError) as error:
        reason = re.sub(r"^<string>:(\d+)", r"line \1:", str(error))
        raise MidstreamError(f"The file is not valid JSON: {reason}.") from None


def _listed(config: Any) -> dict[str, Any]:
    top = _folded(config)
    found = [top.get("mcpservers"), top.get("servers"), _folded(top.get("mcp")).get("servers")]
    tables = [table for table in found if table is not None]
    if not tables or not all(isinstance(table, dict) for table in tables):
        raise MidstreamError(f'The file needs "mcpServers" or "servers", as in {_EXAMPLE}.')
    return {name: fields for table in reversed(tables) for name, fields in table.items()}


def _folded(fields: Any) -> dict[str, Any]:
    return {fold(key): each for key, each in fields.items()} if isinstance(fields, dict) else {}


def _words(command: str) -> list[str]:
    """Some files have a whole command line as the command. A path with a space is no such line."""
    with suppress(ValueError):
        words = [os.path.expanduser(word) for word in shlex.split(command)]
        if words and shutil.which(words[0]) and not shutil.which(os.path.expanduser(command)):
            return words
    return [command]


class _Entry:
    """One server's settings. Keys that only other programs know are passed over."""

    def __init__(self, name: str, fields: Any, file: Path) -> None:
        self._name, self._fields, self._folder = name, _folded(fields), _project(file)
        self._is_vs_codes = file.absolute().parent.name == ".vscode"
        self.enabled = self._flag("enabled", True) and not self._flag("disabled", False)
        self.required = self._flag("required", False)

    def server(self) -> McpServer:
        command, *first = _words(self._text("command") or "")
        rest = [self._expand("args", each) for each in self._get("args", list, "a list") or ()]
        cwd = self._text("cwd") or ("." if command and self._is_vs_codes else None)
        return McpServer(
            self._name,
            command=os.path.expanduser(command) or None,
            args=first + rest,
            env=self._env_file() | (self._table("env") or {}) or None,
            cwd=self._folder / os.path.expanduser(cwd) if cwd else None,
            url=self._text("url") or self._text("serverUrl") or self._text("httpUrl"),
            headers=self._table("headers"),
            trust_read_only=self._flag("trustReadOnly", False),
            required=self.required,
            tools=self._patterns("tools", "includeTools") or ("*",),
            exclude=self._patterns("exclude", "excludeTools", "disabledTools"),
            oauth=self._fields.get("oauth") is True or isinstance(self._fields.get("oauth"), dict),
        )

    def _env_file(self) -> dict[str, str]:
        from dotenv import dotenv_values

        if not (name := self._text("envFile")):
            return {}
        if not (path := self._folder / os.path.expanduser(name)).is_file():
            raise self._fault(f"needs its envFile, {path}, which is missing", _Unfilled)
        if is_untrusted(str(path)):
            raise self._fault(f"has an envFile, {path}, that the model's code may have changed")
        return {k: v for k, v in dotenv_values(path, encoding="utf-8-sig").items() if v is not None}

    def _patterns(self, *keys: str) -> tuple[str, ...]:
        return tuple(str(each) for key in keys for each in self._get(key, list, "a list") or ())

    def _fault(self, problem: str, kind: type[MidstreamError] = MidstreamError) -> MidstreamError:
        return kind(f"The MCP server {self._name!r} {problem}.")

    def _get(self, key: str, kind: type, described: str) -> Any:
        value = self._fields.get(fold(key))
        if value is not None and not isinstance(value, kind):
            raise self._fault(f'needs {described} for "{key}"')
        return value

    def _flag(self, key: str, default: bool) -> bool:
        value = self._get(key, bool, "true or false")
        return default if value is None else bool(value)

    def _text(self, key: str) -> str | None:
        return self._expand(key, self._get(key, str, "a string") or "").strip() or None

    def _table(self, key: str) -> dict[str, str] | None:
        table = self._get(key, dict, "an object") or {}
        return {k: self._expand(key, v) for k, v in table.items() if v is not None} or None

    def _expand(self, key: str, value: Any) -> str:
        if isinstance(value, int):
            return json.dumps(value)
        if not isinstance(value, str):
            raise self._fault(f'needs strings in "{key}". Put each value in quotes')
        return _VARIABLE.sub(lambda variable: self._look_up(key, variable), value)

    def _look_up(self, key: str, variable: re.Match[str]) -> str:
        name = variable["name"]
        known = {
            "workspaceFolder": str(self._folder),
            "workspaceFolderBasename": self._folder.name,
            "userHome": os.path.expanduser("~"),
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if name in known:
            return known[name]
        name = name.removeprefix("env:")
        if name.startswith("input:"):  # An editor would prompt for it.
            name = re.sub(r"\W", "_", name.removeprefix("input:")).upper()
        if ":" in name:
            problem = f"uses {variable[0]}, which only an editor fills. Use ${{env:NAME}}"
            raise self._fault(problem, _Unfilled)
        value = os.environ.get(name)
        if not value and variable["default"] is not None:
            return str(variable["default"])
        own = self._get("env", dict, "an object") or {}
        if value is None and key == "args" and variable["name"] in own:
            return variable[0]  # The program fills it from its "env", as mcp-remote does.
        if value is None:
            raise self._fault(f"needs the environment variable {name}, which is not set", _Unfilled)
        return value
