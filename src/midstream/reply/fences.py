"""Turns a streaming Markdown reply into prose, reasoning, statements and edits."""

import re
from collections.abc import Collection
from itertools import groupby
from typing import Any

from midstream.reply.blocks import (
    RUNS,
    WORD,
    CodeBlock,
    Fence,
    at_search_marker,
    opens_with_edit,
    read_edit,
)
from midstream.reply.labels import LONGEST_PATH, file_named, is_norun, language_of
from midstream.reply.pieces import BlockClosed, BlockOpened, Code, Piece, Place, Prose, Thought
from midstream.reply.reader import REST_OF_LINE, SPACES, Reader, Reading

_THINK = ("<think>", "<thinking>")
_PLAIN_PROSE = re.compile(r"[^`<\n]*")
_PLAIN_THOUGHT = re.compile(r"[^<]*")
_UP_TO_BACKTICK = re.compile(r"[^`\n]*")
_BLANK = re.compile(r"\s*")
_LIST_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)]) +")
_BARE_TAG = re.compile(r"[\w+#-]*\w[+#]*( norun)?\s*", re.IGNORECASE)
_QUOTES = ("`", '"', "'")


class ReplyParser:
    """Parses one reply. With `actions=False` it only tells `Prose` from `Thought`."""

    def __init__(
        self, starts_in_think: bool = False, actions: bool = True, tools: Collection[str] = ()
    ) -> None:
        self._actions, self._tools = actions, tools
        self._reader = Reader()
        self._pieces: list[Piece] = []
        self._length = 0
        self._tail = ""
        self._fence: Fence | None = None
        self._think_closer = ""
        # The start of the current line of prose, its last visible character, and the file that
        # an edit here would be for.
        self._line = ""
        self._last = ""
        self._path: str | None = None
        self._parser = self._reply(starts_in_think)
        next(self._parser)

    def feed(self, text: str) -> list[Piece]:
        self._length += len(text)
        self._tail = (self._tail + text)[-80:]
        self._reader.add(text)
        return self._advance()

    def finish(self) -> list[Piece]:
        """Ends the reply, which makes its last statement whole. Call it at a normal end only."""
        self._reader.ended = True
        return self._advance()

    def place(self) -> Place:
        """Where to cut if the stream stops now: all text so far, and what closes it."""
        if not (fence := self._fence):
            return Place(self._length, self._think_closer)
        line = self._tail.rpartition("\n")[2]
        begun = line.lstrip()
        if begun and fence.marker.startswith(begun) and self._length - len(line) > fence.offset:
            return Place(self._length, fence.marker[len(begun) :])
        return fence.cut(self._length, at_line_start=not line)

    def _advance(self) -> list[Piece]:
        next(self._parser, None)
        pieces: list[Piece] = []
        group: Any
        for kind, group in groupby(self._pieces, type):
            if kind in (Prose, Thought, Code):
                pieces.append(kind("".join(piece.text for piece in group)))
            else:
                pieces += group
        self._pieces.clear()
        return pieces

    def _say(self, text: str) -> None:
        """Emits prose, up to a newline at most."""
        if not text:
            return
        self._pieces.append(Prose(text))
        self._line += text[: LONGEST_PATH + 1 - len(self._line)]
        self._last = text.rstrip()[-1:] or self._last
        if text.endswith("\n"):
            self._end_line()

    def _end_line(self) -> None:
        if self._last:
            self._path = file_named(self._line, fenced=False)
        self._line = self._last = ""

    def _reply(self, starts_in_think: bool) -> Reading[None]:
        reader = self._reader
        if starts_in_think:
            self._think_closer = "</think>"
            blank = yield from reader.run(_BLANK)
            if tag := (yield from reader.sees(*_THINK)):
                reader.take(len(tag))
            else:
                reader.rewind(blank)
            yield from self._thought(tag or "<think>")
        while (yield from reader.peek()):
            indent = yield from reader.run(SPACES)
            if self._actions and (yield from at_search_marker(reader)):
                yield from read_edit(reader, self._pieces.append, None, self._path, indent)
            elif not (yield from self._fenced(indent)):
                yield from self._prose_line()

    def _prose_line(self) -> Reading[None]:
        """Reads to the end of the line, or of a block that opens on it."""
        reader = self._reader
        span = ""  # The backticks that opened the inline code that we are in.
        while True:
            yield from reader.stream(_PLAIN_PROSE, self._say)
            following = yield from reader.peek()
            mentioned = bool(span) or self._line.lstrip().startswith(">")
            if following == "`":
                if not mentioned and (yield from self._fenced("")):
                    return
                run = yield from reader.run(RUNS["`"])
                span = "" if run == span else span or run
                self._say(run)
            elif following == "<" and not mentioned and (tag := (yield from self._think_tag())):
                self._line = self._last = ""
                yield from self._thought(tag)
                return
            else:
                self._say(reader.take(1))
                if following != "<":
                    return

    def _think_tag(self) -> Reading[str]:
        """Consumes a tag that opens reasoning: first on its line, or glued to a sentence's end."""
        reader = self._reader
        if self._last not in ("", ".", "!", "?") or not (tag := (yield from reader.sees(*_THINK))):
            return ""
        written = reader.take(len(tag))
        if self._last and (yield from reader.peek()) == " ":
            reader.rewind(written)
            return ""
        return tag

    def _thought(self, tag: str) -> Reading[None]:
        reader = self._reader
        self._think_closer = tag.replace("<", "</")
        last = ""

        def think(text: str) -> None:
            nonlocal last
            last = text[-1]
            self._pieces.append(Thought(text))

        while True:
            yield from reader.stream(_PLAIN_THOUGHT, think)
            if not (yield from reader.peek()):
                return
            closer = yield from reader.sees("</think>", "</thinking>")
            text = reader.take(len(closer) or 1)
            if closer and not (last in _QUOTES and (yield from reader.peek()) == last):
                self._think_closer = ""
                return
            think(text)

    def _fenced(self, indent: str) -> Reading[bool]:
        """Reads a whole fenced block, if one opens here. If not, `indent` is prose."""
        reader, start = self._reader, self._reader.offset
        if not (marker := (yield from reader.sees("```", "~~~"))):
            self._say(indent)
            return False
        listed = _LIST_MARKER.fullmatch(self._line)
        glued = bool(self._last) and not listed
        margin = " " * len(self._line) if listed else indent
        self._fence = None if glued else Fence(marker, margin, start)
        marker = yield from reader.run(RUNS[marker[0]])
        self._fence = None if glued else Fence(marker, margin, start)
        info = yield from reader.run(_UP_TO_BACKTICK)
        tagged = _BARE_TAG.fullmatch(info[:80]) or (self._last == ":" and not info.strip())
        following = yield from reader.peek()
        if following == "`" or (glued and not (tagged and following)):
            self._fence = None
            self._say(indent)
            reader.rewind(marker + info)
            return False
        opener = indent + marker + info + reader.take(1)
        self._fence = fence = Fence(marker, margin, start)
        acts = self._actions and not is_norun(info)
        if acts and (yield from opens_with_edit(reader)):
            self._end_line()
            yield from self._edits(fence)
        elif acts and (language := language_of(info)):
            self._line, self._last, self._path = "", "", None
            self._pieces.append(BlockOpened(language))
            block = CodeBlock(reader, self._pieces.append, fence, language, self._tools)
            yield from self._code(block, fence)
        else:
            # Markdown opens a fence only at the start of a line.
            self._say("\n" if glued and self._actions else "")
            self._say(opener)
            yield from self._text(fence)
        return True

    def _code(self, block: CodeBlock, fence: Fence) -> Reading[None]:
        reader = self._reader
        if not (yield from block.read()):
            self._pieces.append(BlockClosed(self.place()))
            return
        self._fence = None
        self._pieces.append(BlockClosed(Place(reader.offset)))
        extra = yield from reader.run(RUNS[fence.marker[0]])
        word = yield from reader.run(WORD, 20)
        ends_line = yield from reader.at_line_end()
        if word and ends_line and word.islower():
            # The model opened the next block without closing this one.
            reader.rewind(fence.marker + extra + word)
        elif ends_line and not word:
            yield from reader.line()
        else:
            reader.rewind(word)

    def _edits(self, fence: Fence) -> Reading[None]:
        reader = self._reader
        while (yield from reader.peek()):
            indent = yield from reader.run(SPACES)
            if (yield from at_search_marker(reader)):
                yield from read_edit(reader, self._pieces.append, fence, self._path, indent)
            elif (yield from reader.sees(fence.marker)):
                self._fence = None
                yield from reader.run(RUNS[fence.marker[0]])
                if (yield from reader.at_line_end()):
                    yield from reader.line()
                return
            elif (line := (yield from reader.line())).strip(" .\r\n"):
                self._path = file_named(line, fenced=True)

    def _text(self, fence: Fence) -> Reading[None]:
        """Reads a block that does not run. Tagged fences nest in it, so examples stay text."""
        reader, depth = self._reader, 1
        while depth and (yield from reader.peek()):
            indent = yield from reader.run(SPACES)
            self._say(indent)
            if (yield from reader.sees(fence.marker)):
                self._say((yield from reader.run(RUNS[fence.marker[0]])))
                rest = yield from reader.ahead(REST_OF_LINE, 80)
                if len(indent) < len(fence.indent) + 4:
                    depth += 1 if rest[:1].isalnum() or _BARE_TAG.fullmatch(rest.strip()) else -1
            elif (yield from self._text_line(fence)):
                depth -= 1
            yield from reader.stream(REST_OF_LINE, self._say)
            self._say(reader.take(1))
        if not depth:
            self._fence = None
        self._path = None

    def _text_line(self, fence: Fence) -> Reading[bool]:
        """Reads on in a line of text. Returns whether a closing fence is glued to its end."""
        reader, last = self._reader, [" "]

        def say(text: str) -> None:
            last[0] = text[-1]
            self._say(text)

        yield from reader.stream(_UP_TO_BACKTICK, say)
        run = yield from reader.run(RUNS["`"])
        closes = (
            run.startswith(fence.marker) and last != [" "] and (yield from reader.at_line_end())
        )
        self._say(("\n" if closes and self._actions else "") + run)
        return closes
