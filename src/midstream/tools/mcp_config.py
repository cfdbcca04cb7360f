"""Reads the MCP files that editors and chat apps keep."""

import json
import os
import re
from pathlib import Path
from typing import Any

from midstream.errors import MidstreamError
from midstream.tools.mcp_server import McpServer
from midstream.tools.names import fold

_VARIABLE = re.compile(r"\$\{(?P<name>[^{}]+?)(?::-(?P<default>[^{}]*))?\}")
_COMMENT_OR_STRING = re.compile(
    r"""//[^\r\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""", re.S
)
_ESCAPE = re.compile(r"""\\(?:u[0-9a-fA-F]{4}|["'\\/bfnrt]|(.))""", re.S)
_EXAMPLE = '{"mcpServers": {"NAME": {"command": "...", "args": ["..."]}}}'


def read_mcp_config(path: str | os.PathLike[str]) -> list[McpServer]:
    """The enabled servers of a file in the `mcpServers` form, or in VS Code's."""
    file = Path(path).expanduser()
    folder = file.absolute().parent
    if folder.name in (".vscode", ".cursor"):
        folder = folder.parent
    try:
        entries = [_Entry(name, fields, folder) for name, fields in _listed(_load(file)).items()]
        return [entry.server() for entry in entries if entry.enabled]
    except MidstreamError as error:
        raise MidstreamError(f"{file}: {error}") from None


def _load(file: Path) -> Any:
    import json5

    try:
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
        return json5.loads(text, allow_duplicate_keys=False)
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


class _Entry:
    """One server's settings. Keys that only other programs know are passed over."""

    def __init__(self, name: str, fields: Any, folder: Path) -> None:
        self._name, self._fields, self._folder = name, _folded(fields), folder
        self.enabled = self._flag("enabled", True) and not self._flag("disabled", False)

    def server(self) -> McpServer:
        if self._fields.get("envfile"):
            raise self._fault('has an envFile, which is not read. Use "env" with ${env:NAME}')
        command, cwd = self._text("command"), self._text("cwd")
        return McpServer(
            self._name,
            command=command and os.path.expanduser(command),
            args=[self._expand("args", each) for each in self._get("args", list, "a list") or ()],
            env=self._table("env"),
            cwd=self._folder / os.path.expanduser(cwd) if cwd else None,
            url=self._text("url") or self._text("serverUrl") or self._text("httpUrl"),
            headers=self._table("headers"),
            trust_read_only=self._flag("trustReadOnly", False),
        )

    def _fault(self, problem: str) -> MidstreamError:
        return MidstreamError(f"The MCP server {self._name!r} {problem}.")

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
        return _VARIABLE.sub(self._look_up, value)

    def _look_up(self, variable: re.Match[str]) -> str:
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
        if ":" in name:
            raise self._fault(f"uses {variable[0]}, which only an editor fills. Use ${{env:NAME}}")
        value = os.environ.get(name)
        if not value and variable["default"] is not None:
            return str(variable["default"])
        if value is None:
            raise self._fault(f"needs the environment variable {name}, which is not set")
        return value
