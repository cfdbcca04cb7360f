"""The functions that a model searches with. They also choose what comes with a task."""

import functools
from collections.abc import Callable, Collection, Iterable, Sequence
from textwrap import indent
from typing import ClassVar

from midstream.search.index import Entry, Index
from midstream.tools.schema import properties, top_shape
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet, free_name

WITH_A_TASK = 5
_IN_A_RESULT = 8
_RESULT_BYTES = 7_000
_GIST_CHARS = 300
_PARAMETERS = {
    "type": "object",
    "properties": {"query": {"type": "string"}},
    "required": ["query"],
    "additionalProperties": False,
}


class Search(Tool):
    """A read-only tool that ranks entries. It is ready once `get_ready` has returned."""

    room: ClassVar[int]
    """The bytes that it may add to a task."""

    def __init__(self, name: str, description: str, entries: Iterable[Entry]) -> None:
        super().__init__(
            self._search, name=name, description=description, parameters=_PARAMETERS, read_only=True
        )
        self.index = Index(entries)

    async def get_ready(
        self, embeddings: str | None, reranker: str | None, notify: Callable[[str], None]
    ) -> None:
        # A tool that is held back costs a step, where a doc that is held back may cost nothing.
        reranker = reranker if isinstance(self, DocSearch) else None
        self.index = _shared(self.index.entries, embeddings, reranker)
        await self.index.get_ready(notify)

    def for_task(self, task: str, told: str = "", room: int | None = None) -> str:
        """The best entries, less those that stand in `told` already."""
        best = self.index.search(task, WITH_A_TASK, unasked=True)
        return self.written([each for each in best if self._whole(each) not in told], room)

    def written(self, entries: Sequence[Entry], room: int | None = None) -> str:
        """Each is whole if that leaves room for the gist of the next, and the last may not fit."""
        left = self.room if room is None else room
        texts = []
        for entry in entries:
            whole = self._whole(entry)
            spare = 0 if entry is entries[-1] else _GIST_CHARS
            text = whole if _size(whole) + spare <= left else _gist(whole)
            if _size(text) <= left:
                texts.append(text)
                left -= _size(text)
        return "\n".join(texts)

    def _search(self, query: str) -> str:
        best = self.index.search(query, _IN_A_RESULT)
        # The best is always whole, so that a search for its name shows all of a long one.
        first = self._whole(best[0]) if best else "Nothing matches. Try other words."
        return f"{first}\n{self.written(best[1:], _RESULT_BYTES - _size(first))}".rstrip()

    def _whole(self, entry: Entry) -> str:
        return entry.name + entry.signature + (entry.text and f":\n{indent(entry.text, '    ')}")


class DocSearch(Search):
    room = 2_400

    def __init__(self, entries: Iterable[Entry], taken: Collection[str] = ()) -> None:
        about = "The parts of the documentation that best match a few words."
        super().__init__(free_name("search_docs", taken), about, entries)


class ToolSearch(Search):
    room = 3_600

    def __init__(self, known: ToolSet, tools: Sequence[Tool], taken: Collection[str]) -> None:
        self.unlisted = {known.alias(tool): tool for tool in tools}
        self._known = known
        about = (
            f"Finds any of your {len(tools):,} other functions, from a few words for what it does."
            " Use it when none that you have been shown suits."
        )
        entries = (Entry(alias, _about(tool)) for alias, tool in self.unlisted.items())
        super().__init__(free_name("search_tools", taken), about, entries)

    def _whole(self, entry: Entry) -> str:
        return self._known.stub(self.unlisted[entry.name]).removeprefix("def ")


def unlisted_by(tools: Iterable[Tool]) -> set[str]:
    """The names of the tools that a search among `tools` stands in for."""
    return {name for each in tools if isinstance(each, ToolSearch) for name in each.unlisted}


@functools.lru_cache(maxsize=8)
def _shared(entries: tuple[Entry, ...], embeddings: str | None, reranker: str | None) -> Index:
    """One agent's conversations, which may be many, build its index once."""
    return Index(entries, embeddings, reranker)


def _about(tool: Tool) -> str:
    keys = properties(top_shape(tool.parameters)).items()
    notes = (f"{key} {s.get('description', '')}" if isinstance(s, dict) else key for key, s in keys)
    return "\n".join([tool.description, *notes])


def _gist(text: str) -> str:
    return text if len(text) <= _GIST_CHARS else f"{text[: _GIST_CHARS - 5]} ..."


def _size(text: str) -> int:
    """In bytes, as other scripts take more tokens for each character."""
    return len(text.encode(errors="replace")) + 1
