"""The kernel guides a local model's decoder, a line at a time.

A line of Python is held back until it is whole, and compared with the live objects. If a name in
it is wrong, the decoder goes back to that name, and may write only real ones.
"""

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from functools import partial

from midstream.kernel.protocol import Inspection
from midstream.models.protocol import Decode
from midstream.reply.fences import ReplyParser
from midstream.reply.labels import file_named
from midstream.reply.lexer import Lexer
from midstream.reply.pieces import BlockClosed, Edit, EditSearch, Statement
from midstream.reply.statements import SEGMENT
from midstream.runtime.aids import narrowing
from midstream.runtime.aids.answers import AS_TEXT
from midstream.runtime.aids.narrowing import Narrowing
from midstream.runtime.context import StepContext
from midstream.tools.edit import LARGEST_FILE
from midstream.tools.tool import Tool
from midstream.util.files import FileError, locate, read_file

_PYTHON_FENCE = re.compile(r"```(python3?|py)\s*", re.IGNORECASE)
_NOT_SIMPLE = re.compile(
    r"[\s#@`<]|(if|elif|else|for|while|try|except|finally|with|def|class|async|match)\b"
)
_TARGET = re.compile(r"\w+(, \w+)*(\[[^\]=]*\])? =(?= )")
_SEARCH, _DIVIDER = "<<<<<<< SEARCH", "=======\n"
_ANSWER = "final_answer("
_MOST_NARROWINGS, _MOST_BACKTRACKS, _MOST_RESAMPLES = 4, 2, 2
_MOST_LINES = 2_000
_ROUNDS, _MOST_LOOPED = 3, 60


class _Cursor:
    """Reads from a decoder, never past a line's end, and can take it back."""

    def __init__(self, decode: Decode, grammar: str | None, seed: int | None) -> None:
        self._decode, self._seed, self._texts = decode, seed, decode("", grammar, seed)
        self._ahead: deque[str] = deque()

    async def read(self) -> str:
        """Empty at the reply's end."""
        while not self._ahead:
            if (text := await anext(self._texts, None)) is None:
                return ""
            self._ahead += SEGMENT.findall(text)
        return self._ahead.popleft()

    async def starts_with(self, wanted: str) -> bool:
        """It reads no further than it must, and what it read is still to come."""
        seen = ""
        while wanted.startswith(seen) and (more := await self.read()):
            seen += more
        self._ahead.extendleft(reversed(SEGMENT.findall(seen)))
        return seen.startswith(wanted)

    async def line(self, start: str = "") -> str:
        while not start.endswith("\n") and (more := await self.read()):
            start += more
        return start

    async def restart(self, text: str, grammar: str | None = None, seed: int | None = None) -> None:
        await self.aclose()
        self._ahead.clear()
        self._texts = self._decode(text, grammar, seed or self._seed)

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
        self._backtracks = 0
        self._lines: list[str] = []

    def acted(self) -> None:
        self._unfinished -= 1
        if self._unfinished <= 0:
            self._idle.set()

    def may_take_back(self, statement: Statement) -> bool:
        return statement.source == self._harmless.rstrip("\n")

    def take_back(self, error: str) -> tuple[str, str]:
        """Returns the statement, and what stands in its place from now on."""
        self._error = error
        self._statements.pop()
        return self._harmless, _blank(self._harmless)

    async def write(self, decode: Decode) -> AsyncGenerator[str, None]:
        self.active, fence, path = True, "", None
        may_edit = [] if self._context.read_only else self._aids.sources
        seed = self._aids.stuck if "shape" in self._aids.on and self._aids.stuck else None
        async with aclosing(_Cursor(decode, self._opening(), seed)) as self._cursor:
            if "shape" in self._aids.on and await self._cursor.starts_with(_ANSWER):
                await self._cursor.restart("", narrowing.one_of([f"```python\n{_ANSWER}"]))
            while True:
                in_python = _PYTHON_FENCE.fullmatch(fence)
                line = ""
                is_labelled = not fence and self._text[:-1].rpartition("\n")[2] in may_edit
                prose = partial(self._after_label, path) if is_labelled else self._prose
                async with aclosing(self._python() if in_python else prose()) as texts:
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
        if aids.choices or (aids.files and not aids.written):
            return narrowing.opening(None)
        return narrowing.opening(aids.answer_schema) if aids.answer_schema else None

    def _release(self, text: str) -> str:
        self._text += text
        for piece in self._parser.feed(text):
            if isinstance(piece, Statement | BlockClosed | EditSearch | Edit):
                self._unfinished += 1
                self._idle.clear()
                self._in_compound = False
            if isinstance(piece, Statement | Edit):  # After an edit, the same block is no repeat.
                self._statements.append(piece.source if isinstance(piece, Statement) else "")
        return text

    async def _prose(self) -> AsyncGenerator[str, None]:
        while text := await self._cursor.read():
            yield text
            if text.endswith("\n"):
                return

    async def _after_label(self, path: str | None) -> AsyncGenerator[str, None]:
        """A file's name and then one of its lines is an edit that lacks its markers."""
        line = await self._cursor.line()
        if line.strip() and line in self._read(path).splitlines(keepends=True):
            await self._cursor.restart(self._text + (line := f"{_SEARCH}\n"))
        yield line

    async def _python(self) -> AsyncGenerator[str, None]:
        """One logical line, and after it any that take its place."""
        line = await self._logical_line("")
        # Closing the block within a compound statement would run half of it.
        if self._is_looping(line) and not self._in_compound:
            self._aids.stuck += 1
            await self._cursor.restart(self._text + (line := "```\n"), narrowing.END)
        if _NOT_SIMPLE.match(line) or not line.endswith("\n"):
            yield line
            self._in_compound |= bool(line.strip()) and line.lstrip()[0] not in "#`"
            return
        word = re.split(r"\W", line)[0] * self._in_compound
        yield word  # It proves that the compound statement before it is whole.
        line, harmless = await self._checked(line, len(word))
        yield line[len(word) :]
        while harmless and (error := await self._failure_of(line)):
            self._text = self._text.removesuffix(line) + _blank(line)
            line, harmless = await self._checked(await self._another(line, error), 0)
            yield line

    def _is_looping(self, line: str) -> bool:
        """Greedy decoding can write the same few lines until its tokens run out."""
        self._lines.append(line.strip())
        lines = list(filter(None, self._lines[-_MOST_LOOPED:]))
        if "shape" not in self._aids.on or narrowing.calls_of(line.strip(), self._context.callable):
            return False
        sizes = (n for n in range(1, len(lines) // _ROUNDS + 1) if line.strip())
        return any(lines[-n * _ROUNDS :] == lines[-n:] * _ROUNDS for n in sizes)

    async def _failure_of(self, line: str) -> str:
        """Wait for a line that has been released. Returns its error, if it was taken back."""
        if "backtrack" not in self._aids.on or self._backtracks >= _MOST_BACKTRACKS:
            return ""
        self._harmless, self._error = line, ""
        await self._idle.wait()
        self._harmless = ""
        self._backtracks += bool(self._error)
        return self._error

    async def _another(self, failed: str, error: str) -> str:
        """Write a line again. The note is in view only for that, as small models copy notes."""
        self._aids.failed.add(failed)
        note = "".join(f"# {x}\n" for x in (f"Wrong: {' '.join(failed.split())}", error, "Right:"))
        # Left free, it may skip the assignment, and go on as though that had worked.
        target = _TARGET.match(failed)
        grammar = narrowing.one_of([target[0]], "/ /") if target else narrowing.CODE
        if AS_TEXT in error:
            grammar = narrowing.one_of(['final_answer(f"'])
        for attempt in range(_MOST_RESAMPLES + 1):
            await self._cursor.restart(self._text + note, grammar, seed=attempt or None)
            if (line := await self._logical_line("")) not in self._aids.failed:
                break
        await self._cursor.restart(self._text + line)
        return line

    async def _logical_line(self, start: str) -> str:
        lexer, text = Lexer(), await self._cursor.line(start)
        parts = SEGMENT.findall(text)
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
            self._in_compound |= bool(_NOT_SIMPLE.match(line))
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
        is_repeat = (*self._statements, line.rstrip("\n")) == aids.last_block
        if "shape" in aids.on and is_repeat and not self._may_repeat(aids.last_block):
            return Narrowing(0, narrowing.one_of([_ANSWER])), False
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
            if found.wrong and found.wrong.kind == "value" and self._acts(self._statements):
                # The model has not seen where its moves led, so any other value would be a guess.
                return Narrowing(0, narrowing.LAST_FENCE), False
        elif not calls and {"names", "backtrack"} & aids.on:
            await self._idle.wait()
            found = await kernel.inspect(line)
        narrowed = (
            found.wrong and "names" in aids.on and narrowing.narrow(line, found.wrong, aids.task)
        )
        return narrowed or None, found.harmless

    def _called(self, statements: Sequence[str]) -> Sequence[Tool]:
        return narrowing.tools_called("\n".join(statements), self._context.callable)

    def _acts(self, statements: Sequence[str]) -> bool:
        return not all(each.read_only for each in self._called(statements))

    def _may_repeat(self, block: Sequence[str]) -> bool:
        """A poll may, and so may a move in an environment. Any other effect would happen twice."""
        if any("sleep" in each for each in block):
            return True
        return bool(self._aids.choices if self._acts(block) else self._called(block))

    async def _search(self, path: str | None) -> AsyncGenerator[str, None]:
        """An edit's SEARCH half, each line of which must come next in the file."""
        await self._idle.wait()
        file, search = self._read(path), list[str]()
        while file and (line := await self._cursor.line()):
            valid = narrowing.next_search_lines(file, search) + [_DIVIDER] * bool(search)
            if 0 < len(valid) <= _MOST_LINES and line.strip() not in map(str.strip, valid):
                await self._cursor.restart(self._text, narrowing.one_of(valid))
                line = await self._cursor.line()
            yield line
            if line.strip() == _DIVIDER.strip():
                return
            search.append(line)

    def _read(self, path: str | None) -> str:
        """Empty if edits of it cannot be guided."""
        workspace = self._context.workspace
        with suppress(FileError, UnicodeError):
            if path and "shape" in self._aids.on:
                data = read_file(workspace, locate(workspace, path), LARGEST_FILE)
                return data.decode("utf-8-sig").replace("\r\n", "\n")
        return ""


def _blank(statement: str) -> str:
    """As many empty lines, so that the later ones keep their numbers."""
    return "\n" * statement.count("\n")
