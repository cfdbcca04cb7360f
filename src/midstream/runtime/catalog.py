"""Which of an agent's tools the prompt lists, and the searches that find the rest."""

import builtins
from collections.abc import Collection, Sequence

from midstream.runtime.builtins import FINAL_ANSWER, RUN_CODE, UPDATE_PLAN, Dispatcher
from midstream.search.functions import DocSearch, Search, ToolSearch, unlisted_by
from midstream.search.index import Entry
from midstream.tools.executor import UntimedTool
from midstream.tools.tool import Tool
from midstream.tools.toolbox import hidden_by
from midstream.tools.toolset import ToolSet
from midstream.util.templates import template


class ToolCatalog:
    """One agent's tools. Those in `pinned` are always listed, however many there are.

    Those in `learned` never are, as each task is offered its own.
    """

    def __init__(
        self,
        tools: Sequence[Tool],
        pinned: Collection[Tool],
        most_listed: int,
        docs: Sequence[Entry],
        *,
        learned: Collection[Tool],
        native: bool,
    ) -> None:
        self._native = native
        own = ToolSet(tools, reserved=(FINAL_ANSWER, RUN_CODE.name))
        taken = {*map(own.alias, own)}
        hidden = (hidden_by(tools) | {each.name for each in learned}) & taken
        self.searches: list[Search] = [DocSearch(docs, taken)] if docs else []
        self.dispatchers: list[Tool] = []
        """One if tools are found by search, for native calls to reach them through."""
        plain = [t for t in own if not (own.alias(t) in hidden or t in pinned or _is_spoken_of(t))]
        if len(plain) > most_listed:
            # A model must know of a tool that takes the place of Python's `sum` or `open`.
            search = ToolSearch(
                own, [t for t in plain if own.alias(t) not in vars(builtins)], taken
            )
            self.searches.append(search)
            self.dispatchers.append(Dispatcher(search.name, taken))
        self.tools = ToolSet([*own, *self.searches]) if self.searches else own
        self.unlisted = hidden | unlisted_by(self.searches)
        self.listed = [tool for tool in self.tools if self.tools.alias(tool) not in self.unlisted]

    def found_for(self, task: str, room: int | None, told: str = "") -> str:
        """The docs and tools that suit a task and are not in `told`, in `room` bytes for each."""
        sections = []
        for search in self.searches:
            if found := search.for_task(task, told, room and min(room, search.room)):
                sections.append(f"{self._heading(search)}\n{found}")
        return "\n\n".join(sections)

    def _heading(self, search: Search) -> str:
        if isinstance(search, DocSearch):
            return template("found_docs")
        if self._native and self.dispatchers:
            return template("found_tools").format(name=self.dispatchers[0].name)
        return template("found_functions")


def _is_spoken_of(tool: Tool) -> bool:
    """A planner's prompt needs these, whatever the task."""
    return tool is UPDATE_PLAN or isinstance(tool, UntimedTool)
