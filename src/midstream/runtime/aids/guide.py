"""The kernel guides a local model's decoder, a line at a time.

A line of Python is held back until it is whole, and compared with the live objects. If a name in
it is wrong, the decoder goes back to that name, and may write only real ones.
"""

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from midstream.kernel.protocol import Inspection
from midstream.models.protocol import Decode
from midstream.reply.fences import ReplyParser
from midstream.reply.labels import file_named
from midstream.reply.lexer import Lexer
from midstream.reply.pieces import BlockClosed, Edit, EditSearch, Statement
from midstream.runtime.aids import narrowing
from midstream.runtime.aids.narrowing import Narrowing
from midstream.runtime.context import StepContext
from midstream.tools.edit import LARGEST_FILE
from midstream.util.files import FileError, locate, read_file

_PYTHON_FENCE = re.compile(r"```(python3?|py)\s*", re.IGNORECASE)
_NOT_SIMPLE = re.compile(
    r"[\s#@`<]|(if|elif|else|for|while|try|except|finally|with|def|class|async|match)\b"
)
_SEARCH, _DIVIDER = "<<<<<<< SEARCH", "=======\n"
_MOST_NARROWINGS, _MOST_BACKTRACKS, _MOST_LINES = 4, 2, 2_000


class _Cursor:
    """Reads from a decoder, never past a line's end, and can take it back."""

    def __init__(self, decode: Decode, grammar: str | None) -> None:
        self._decode, self._texts = decode, decode("", grammar)
        self._ahead: deque[str] = deque()

    async def read(self) -> str:
        """Empty at the reply's end."""
        while not self._ahead:
            if (text := await anext(self._texts, None)) is None:
                return ""
            self._ahead += re.findall(r"[^\n]*\n|[^\n]+", text)
        return self._ahead.popleft()

    async def line(self, start: str = "") -> str:
        while not start.endswith("\n") and (more := await self.read()):
            start += more
        return start

    async def restart(self, text: str, grammar: str | None = None) -> None:
        await self.aclose()
        self._ahead.clear()
        self._texts = self._decode(text, grammar)

    async def aclose(self) -> None:
        await self._texts.aclose()


class ReplyGuide:
    """Guides one reply. Its step calls `acted` after each action, and may call `take_back`."""

    def __init__(self, context: StepContext) -> None:
        self.active = False
        """Whether the model has taken it up."""
        self._context, self._aids = context, context.aids
        self._parser = ReplyParser(tools=[each.name for each in context.bindings])
        self._text = ""
        """The reply so far, as the decoder sees it."""
        self._unfinished, self._idle = 0, asyncio.Event()
        self._idle.set()
        self._statements: list[str] = []
        self._in_compound = False
        self._harmless = self._error = ""
        """The statement that is running, if it may be taken back, and then why it was."""
        self._taken_back: list[str] = []

    def acted(self) -> None:
        self._unfinished -= 1
        if self._unfinished <= 0:
            self._idle.set()

    def may_take_back(self, statement: Statement) -> bool:
        return statement.source == self._harmless.rstrip("\n")

    def take_back(self, error: str) -> tuple[str, str]:
        """Returns the statement, and the comment that stands in its place from now on."""
        self._error = error
        return self._harmless, _commented(self._harmless)

    async def write(self, decode: Decode) -> AsyncGenerator[str, None]:
        self.active, fence, path = True, "", None
        async with aclosing(_Cursor(decode, self._opening())) as self._cursor:
            while True:
                in_python = _PYTHON_FENCE.fullmatch(fence)
                line = ""
                async with aclosing(self._python() if in_python else self._prose()) as texts:
                    async for text in texts:
                        line += text
                        yield self._release(text)
                if not line.endswith("\n"):
                    return
                if line.startswith("```"):
                    fence = "" if fence else line
                elif line.strip() == _SEARCH:
                    fence = fence and "```"
                    async for text in self._search(path):
                        yield self._release(text)
                elif line.strip():
                    path = file_named(line, fenced=bool(fence))

    def _opening(self) -> str | None:
        aids = self._aids
        if "shape" not in aids.on:
            return None
        if aids.files and not aids.written:
            return narrowing.opening(None)
        return narrowing.opening(aids.answer_schema) if aids.answer_schema else None

    def _release(self, text: str) -> str:
        self._text += text
        for piece in self._parser.feed(text):
            if isinstance(piece, Statement | BlockClosed | EditSearch | Edit):
                self._unfinished += 1
                self._idle.clear()
                self._in_compound = False
                self._statements += [piece.source] if isinstance(piece, Statement) else []
        return text

    async def _prose(self) -> AsyncGenerator[str, None]:
        while text := await self._cursor.read():
            yield text
            if text.endswith("\n"):
                return

    async def _python(self) -> AsyncGenerator[str, None]:
        """One logical line, and after it any note of its failure."""
        line = await self._logical_line("")
        if _NOT_SIMPLE.match(line) or not line.endswith("\n"):
            yield line
            self._in_compound |= bool(line.strip()) and line.lstrip()[0] not in "#`"
            return
        word = re.split(r"\W", line)[0] * self._in_compound
        yield word  # It proves that the compound statement before it is whole.
        line, harmless = await self._checked(line, len(word))
        untried = line not in self._taken_back and len(self._taken_back) < _MOST_BACKTRACKS
        self._harmless = line * (harmless and untried and "backtrack" in self._aids.on)
        yield line[len(word) :]
        if self._harmless:
            await self._idle.wait()
        self._harmless = ""
        if error := self._error:
            self._error, self._text = "", self._text.removesuffix(line) + _commented(line)
            self._taken_back.append(line)
            yield f"# That failed with {error} Instead:\n"
            await self._cursor.restart(self._text)

    async def _logical_line(self, start: str) -> str:
        lexer, text = Lexer(), await self._cursor.line(start)
        parts = re.findall(r"[^\n]*\n|[^\n]+", text)
        while parts:
            if (part := parts.pop(0)).startswith(("```", "!", "%")) and not lexer.quoted:
                break
            lexer.scan(part)
            if not (parts or lexer.whole or lexer.broken) and (more := await self._cursor.line()):
                text += more
                parts.append(more)
        return text

    async def _checked(self, line: str, released: int) -> tuple[str, bool]:
        """The line, written again if need be, and whether its failure would be harmless."""
        for _ in range(_MOST_NARROWINGS):
            if self._in_compound or not line.endswith("\n"):
                break
            narrowed, harmless = await self._inspect(line)
            if not narrowed or narrowed.start < released:
                return line, harmless
            kept = line[: narrowed.start]
            await self._cursor.restart(self._text + kept[released:], narrowed.grammar)
            line = await self._logical_line(kept)
        return line, False

    async def _inspect(self, line: str) -> tuple[Narrowing | None, bool]:
        aids, tools, kernel = self._aids, self._context.callable, self._context.kernel
        assert kernel
        if "shape" in aids.on and (*self._statements, line.rstrip("\n")) == aids.last_block:
            code = "\n".join(aids.last_block)
            if "sleep" not in code and not narrowing.calls_of(code, tools):  # Else it may poll.
                return Narrowing(0, narrowing.one_of(["final_answer("])), False
        calls, found = narrowing.calls_of(line, tools), Inspection()
        if calls and "names" in aids.on:
            # Reads go on overlapping, as only an environment's choices depend on what ran.
            if aids.choices:
                await self._idle.wait()
            choices = await aids.choices() if aids.choices else ()
            faults = (
                x for call in calls for x in narrowing.wrong_arguments(line, call, tools, choices)
            )
            found = Inspection(min(faults, default=None))
        elif not calls and {"names", "backtrack"} & aids.on:
            await self._idle.wait()
            found = await kernel.inspect(line)
        narrowed = (
            found.wrong and "names" in aids.on and narrowing.narrow(line, found.wrong, aids.task)
        )
        return narrowed or None, found.harmless

    async def _search(self, path: str | None) -> AsyncGenerator[str, None]:
        """An edit's SEARCH half, each line of which must come next in the file."""
        await self._idle.wait()
        file, search = "", list[str]()
        if path and "shape" in self._aids.on:
            with suppress(FileError, UnicodeError):
                workspace = self._context.workspace
                file = read_file(workspace, locate(workspace, path), LARGEST_FILE).decode(
                    "utf-8-sig"
                )
        while file and (line := await self._cursor.line()):
            valid = narrowing.next_search_lines(file, search) + [_DIVIDER] * bool(search)
            if 0 < len(valid) <= _MOST_LINES and line.strip() not in map(str.strip, valid):
                await self._cursor.restart(self._text, narrowing.one_of(valid))
                line = await self._cursor.line()
            yield line
            if line.strip() == _DIVIDER.strip():
                return
            search.append(line)


def _commented(statement: str) -> str:
    return "".join(f"# {line}\n" for line in statement.rstrip("\n").split("\n"))
