"""Keeps a reply that is sent again from repeating the effects of one that broke off."""

import ast
import warnings

from midstream.tools.executor import CallRecord
from midstream.tools.results import ToolResult


class ResendGuard:
    """Remembers what broken-off replies have done, until a reply ends properly.

    The model is told to go on from where it was, but many start again, from any line. So the next
    reply's leading statements are skipped while they match ones that ran. After those, a call with
    effects that matches one that was made gets the earlier result.
    """

    def __init__(self) -> None:
        self._statements: list[tuple[str, str]] = []
        """The id and source of each statement that ran, in order."""
        self._calls: list[CallRecord] = []
        self.begin_reply(after_break=False)

    def begin_reply(self, *, after_break: bool) -> None:
        if not after_break:
            self._statements, self._calls = [], []
        self._skippable, self._replayable = list(self._statements), list(self._calls)

    @property
    def may_replay(self) -> bool:
        return bool(self._replayable)

    def note_statement(self, id: str, source: str) -> None:
        self._statements.append((id, source))

    def note_call(self, call: CallRecord) -> None:
        if call.result and call.state == "made" and not call.tool.read_only:
            self._calls.append(call)

    def skips(self, source: str, *, is_python: bool) -> bool:
        """Whether this statement has already run. Ask once for each statement, in order."""
        normalised = _normalised if is_python else str.strip
        meaning = normalised(source) if self._skippable else ""
        for index, (id, earlier) in enumerate(self._skippable):
            if normalised(earlier) == meaning:
                del self._skippable[: index + 1]
                self._replayable = [call for call in self._replayable if call.statement != id]
                return True
        self._skippable = []
        return False

    def replay(self, call: CallRecord) -> ToolResult | None:
        """The result of the same call before the break, if there was one. Each is used once."""
        for earlier in self._replayable:
            if (earlier.tool.name, earlier.arguments) == (call.tool.name, call.arguments):
                self._replayable.remove(earlier)
                call.state, call.result = "replayed", earlier.result
                return earlier.result
        return None


def _normalised(source: str) -> str:
    """Python without its comments, spacing and choice of quotes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.dump(ast.parse(source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return source.strip()
