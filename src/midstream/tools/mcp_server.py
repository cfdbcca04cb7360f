"""Where an MCP server is, and how far it is trusted."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from midstream.errors import MidstreamError


@dataclass(frozen=True, eq=False)
class McpServer:
    """An MCP server whose tools an agent may call: a `command` to start, or a `url` to reach.

    `trust_read_only` believes the server when it marks a tool as read-only, so that such calls
    may overlap and start early. `required` makes its failure to start an error. `tools` and
    `exclude` are patterns of the tool names to keep and to drop. `oauth` is `True` to sign in
    through the browser, or else an `httpx2.Auth` of your own.
    """

    name: str
    _: KW_ONLY
    command: str | os.PathLike[str] | None = None
    # Any of these may hold a key, so none is in the repr.
    args: Sequence[str | os.PathLike[str]] = field(default=(), repr=False)
    env: Mapping[str, str] | None = field(default=None, repr=False)
    cwd: str | os.PathLike[str] | None = None
    url: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] | None = field(default=None, repr=False)
    trust_read_only: bool = False
    required: bool = False
    tools: Sequence[str] = ("*",)
    exclude: Sequence[str] = ()
    oauth: Any = field(default=False, repr=False)

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise MidstreamError(f"The MCP server {self.name!r} {problem}.")

    def _problem(self) -> str | None:
        if not self.command and not self.url:
            return "needs either a command or a url"
        if self.command and self.url:
            return "has both a command and a url. Keep one"
        if isinstance(self.args, str):
            return "needs its args as a list, one item for each argument"
        if isinstance(self.tools, str) or isinstance(self.exclude, str):
            return "needs its tools and exclude as lists of patterns"
        if self.oauth and not self.url:
            return "has oauth, which needs a url"
        if self.url and not self.url.lower().startswith(("http://", "https://")):
            return "needs a url that starts with http:// or https://"
        return None
