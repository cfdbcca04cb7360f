"""One `run_code` call, read as the same pieces as a fenced block."""

from collections.abc import Collection
from typing import Any, cast, get_args

from midstream.reply.pieces import BlockOpened, Code, Language, Piece, Place, Split, Statement
from midstream.reply.run_code import CodeArguments, is_plainly_python
from midstream.reply.statements import Splitter, splitter


class CodeCall:
    def __init__(self, tools: Collection[str]) -> None:
        self._tools = tools
        self._stream = CodeArguments()
        self._chunks: list[str] = []
        self._language: Language | None = None
        self._splitter: Splitter | None = None
        self._statements: list[Split] = []
        self._partial_line: list[str] = []
        self._in_doubt = False

    @property
    def opened(self) -> bool:
        """Whether the block has begun, which takes knowing its language."""
        return self._language is not None

    def feed(self, text: str) -> list[Piece]:
        """Take more of the JSON arguments."""
        code = self._stream.feed(text)
        self._chunks.append(code)
        pieces: list[Piece] = []
        if not self.opened:
            if not (language := self._language_so_far(code)):
                return pieces
            self._language, self._splitter = language, splitter(language, self._tools)
            pieces.append(BlockOpened(language))
            code = "".join(self._chunks)
        if self._splitter:
            pieces += self._pieces(code, self._splitter.feed(code))
            if self._stream.whole and (self._stream.language or "python") == self._language:
                pieces += self._pieces("", self._splitter.finish())
                self._splitter = None
        return pieces

    def contradiction(self, arguments: dict[str, Any]) -> str | None:
        """Why the whole, repaired arguments cannot go on from what has streamed, if they cannot."""
        if not self.opened:
            return None
        if arguments.get("language", "python") != self._language:
            return f"The code was read as {self._language}. Put `language` before `code`."
        count = len(self._statements)
        final = self._split_whole(arguments["code"])[:count]
        if [each.source for each in final] != [each.source for each in self._statements]:
            return "The arguments were not valid JSON, and changed code that had been read."
        return None

    def finish(self, arguments: dict[str, Any]) -> list[Piece]:
        """Take the whole arguments, and return what has not streamed."""
        code, shown = arguments["code"], "".join(self._chunks)
        pieces: list[Piece] = []
        if not self.opened:
            self._language, shown = arguments.get("language", "python"), ""
            pieces.append(BlockOpened(self._language))
        self._chunks = [code]
        unseen = code[len(shown) :] if code.startswith(shown) else ""
        return pieces + self._pieces(unseen, self._split_whole(code)[len(self._statements) :])

    def arguments(self, offset: int | None) -> dict[str, Any]:
        """Valid arguments that hold the code up to `offset`."""
        language = {} if self._language == "python" else {"language": self._language}
        return {**language, "code": "".join(self._chunks)[:offset]}

    def _language_so_far(self, code: str) -> Language | None:
        """The language may follow the code, so only plain Python runs without waiting for it."""
        if not code:
            return None
        if named := self._stream.language:
            return cast(Language, named) if named in get_args(Language) else None
        if self._in_doubt:
            return None
        for text in code.splitlines(keepends=True):
            self._partial_line.append(text)
            if not text.endswith("\n"):
                continue
            line, self._partial_line = "".join(self._partial_line).strip(), []
            if line and (not line.startswith("#") or line.startswith("#!")):
                self._in_doubt = not is_plainly_python(line)
                return None if self._in_doubt else "python"
        return None

    def _split_whole(self, code: str) -> list[Split]:
        assert self._language
        whole = splitter(self._language, self._tools)
        return whole.feed(code) + whole.finish()

    def _pieces(self, code: str, splits: list[Split]) -> list[Piece]:
        self._statements += splits
        statements = [Statement(each.source, each.line, Place(each.end)) for each in splits]
        return [Code(code), *statements] if code else [*statements]
