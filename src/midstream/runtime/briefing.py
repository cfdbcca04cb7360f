"""What comes with a task: a world's goal, and the skills, docs and tools that suit it."""

from midstream.runtime.catalog import Offer
from midstream.runtime.environment import World
from midstream.runtime.history import History
from midstream.runtime.prompt import template
from midstream.search.functions import DocSearch, Search
from midstream.search.skills import Skills


class Briefing:
    """History is only appended to, so all of it goes in the task's own message."""

    def __init__(
        self,
        history: History,
        world: World | None,
        skills: Skills | None,
        offer: Offer,
        native: bool,
    ) -> None:
        self._history, self._world, self._skills = history, world, skills
        self._searches, self._dispatchers = offer.searches, offer.dispatchers if native else []
        self._episode = 0

    def take_over(self, earlier: "Briefing") -> None:
        self._episode, self._history.skills = earlier._episode, earlier._history.skills

    def with_goal(self, task: str, world: World) -> str:
        """An episode's goal is told once, or whenever there is no other task."""
        is_new, self._episode = self._episode != world.episode, world.episode
        if is_new and self._history.messages:
            self._history.tell("The environment was started afresh.")
        if not task.strip():
            return world.goal
        return f"{task}\n{world.goal}".strip() if is_new and world.goal not in task else task

    def before(self, task: str) -> str:
        """The task, after whatever suits it and is not in the history yet."""
        scope = self._world.env.name if self._world else ""
        skills = self._skills.brief(task, scope, self._history.skills) if self._skills else ""
        told = "\n".join(each.text for each in self._history.messages) if self._searches else ""
        found = self.found_for(task, None, told)
        return "\n\n".join(filter(None, [skills, found, f"Task: {task}" if found else task]))

    def found_for(self, task: str, room: int | None, told: str = "") -> str:
        """The docs and tools, within `room` bytes for each."""
        sections = []
        for search in self._searches:
            if found := search.for_task(task, told, room and min(room, search.room)):
                sections.append(f"{self._opening(search)}\n{found}")
        return "\n\n".join(sections)

    def _opening(self, search: Search) -> str:
        if isinstance(search, DocSearch):
            return template("found_docs")
        if self._dispatchers:
            return template("found_tools").format(name=self._dispatchers[0].name)
        return template("found_functions")
