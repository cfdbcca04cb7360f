"""All of a server's conversations. A conversation's id is the name of its workspace folder."""

import asyncio
import hashlib
import os
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from midstream import Conversation
from midstream.agent import Agent
from midstream.apps.server.feed import Feed
from midstream.apps.server.hosted import Hosted
from midstream.apps.server.refusal import Refusal
from midstream.kernel.sandbox.monitor.remove import remove_tree
from midstream.messages import Image
from midstream.store.history import forget_workspace
from midstream.store.log import Log, Summary, location

# Lower case alone, as some file systems ignore case.
_PLAIN_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_CLOSING_SECONDS = 30
_CHECK_SECONDS = 2

T = TypeVar("T")


class Hub:
    def __init__(self, agent: Agent, *, max_runs: int, idle_seconds: float) -> None:
        self.root = Path(os.path.realpath((agent.workspace or Path.cwd()) / "conversations"))
        self._agent, self._max_runs, self._idle_seconds = agent, max_runs, idle_seconds
        self.log = Log(agent.store)
        self.is_shared = isinstance(location(agent.store), str)
        """Whether other servers are likely to use the store too."""
        self._next_check = 0.0
        self._known: WeakValueDictionary[str, Hosted] = WeakValueDictionary()
        self._awake: dict[Hosted, None] = {}
        """The least lately used first."""
        # A crowd of starting kernels would starve the conversations that are streaming.
        self._starts = asyncio.Semaphore(os.cpu_count() or 1)
        self._closing = False

    def folder(self, id: str) -> Path:
        if not _PLAIN_ID.fullmatch(id):
            id = hashlib.sha256(id.encode(errors="backslashreplace")).hexdigest()[:32]
        return self.root / id

    @property
    def about(self) -> dict[str, Any]:
        """What a first visitor is told."""
        agent = self._agent
        tools = [
            {
                "name": each.name,
                "description": getattr(each, "description", "").strip().partition("\n")[0],
            }
            for each in agent.tools
        ]
        return {"model": getattr(agent.model, "name", ""), "tools": tools, "code": agent.code}

    @property
    def awake(self) -> list[Hosted]:
        return list(self._awake)

    def summaries(self, under: Path, search: str = "") -> dict[str, Summary]:
        """By id, the latest first. Another command's later conversation in a folder is not ours."""
        found: dict[str, Summary] = {}
        for each in sorted(self.log.conversations(under=under), key=lambda each: each.created):
            folder = Path(each.workspace)
            if folder == self.folder(folder.name):
                found.setdefault(folder.name, each)
        if search:
            mentioning = {each.id for each in self.log.conversations(search, under=under)}
            wanted = search.casefold()
            found = {
                k: v for k, v in found.items() if v.id in mentioning or wanted in v.title.casefold()
            }
        return dict(sorted(found.items(), key=lambda item: -item[1].updated))

    async def get(self, id: str) -> Hosted:
        """Nothing is stored of a new one until it has a task or a file."""
        self._require_open()
        folder = self.folder(id)
        if hosted := self._known.get(folder.name):
            return hosted
        feed = Feed(self.log, partial(self._find, folder))
        hosted = Hosted(self._agent, folder, feed, self._idle_seconds, self._starts)
        self._known[folder.name] = hosted
        await self._end_if_killed(hosted)
        return hosted

    async def send(
        self,
        hosted: Hosted,
        text: str,
        images: Sequence[Image] = (),
        approvals: dict[str, bool | str] | None = None,
    ) -> int:
        """Start a task, and return the number of its first event."""
        self._require_open()
        if not (text.strip() or approvals):
            raise Refusal(400, "The message is empty. Say what to do, as text.")
        if hosted.busy:
            raise Refusal(409, "A task is running in this conversation. Wait for it, or cut it.")
        if sum(each.busy for each in self._awake) >= self._max_runs:
            raise Refusal(
                429, f"The limit of {self._max_runs} running tasks is reached. Try again later."
            )
        began = hosted.send(text, images, approvals)
        self._note_use(hosted)
        return await began

    async def use(self, hosted: Hosted, work: Callable[[Conversation], Awaitable[T]]) -> T:
        """Do something with a conversation between its tasks."""
        self._require_open()
        if (await hosted.feed.locate())[1]:
            raise Refusal(404, "There is no such conversation. GET /conversations lists them.")
        outcome: Awaitable[T] = hosted.between_tasks(work)
        self._note_use(hosted)
        return await outcome

    async def delete(self, hosted: Hosted) -> None:
        """Delete a closed conversation, with its files and undo's copies of them."""
        if id := hosted.feed.id:
            await asyncio.to_thread(self.log.delete, id)
        hosted.feed.forget()
        await asyncio.to_thread(forget_workspace, hosted.folder)
        await asyncio.to_thread(remove_tree, str(hosted.folder))

    async def follow_others(self) -> None:
        """Have the readers of what other servers are writing look at the log again."""
        followed = [h for h in list(self._known.values()) if h.feed.has_readers and not h.is_open]
        for hosted in followed:
            hosted.feed.refresh()
        if time.monotonic() > self._next_check:
            for hosted in followed:
                await self._end_if_killed(hosted)
            self._next_check = time.monotonic() + _CHECK_SECONDS

    async def _end_if_killed(self, hosted: Hosted) -> None:
        if await asyncio.to_thread(hosted.feed.status) == "interrupted" and not self._closing:
            hosted.wake()  # Opening it ends the task that a killed server left open.
            self._note_use(hosted)

    def _find(self, folder: Path) -> tuple[str, bool]:
        """Every server picks the same id for a new one, so only one can make it."""
        if past := self.summaries(folder).get(folder.name):
            return past.id, False
        own = hashlib.sha256(bytes(folder)).hexdigest()[:8]
        for id in folder.name, f"{folder.name}@{own}":
            if not self.log.exists(id):
                return id, True
            if self.log.summary(id).workspace == str(folder):
                break
        return id, False

    async def close(self) -> None:
        """Cut every task, save and stop every kernel, and let readers finish."""
        self._closing = True
        everyone = list(self._known.values())
        for hosted in everyone:
            hosted.rest()
        if owners := [each.owner for each in everyone if each.owner]:
            await asyncio.wait(owners, timeout=_CLOSING_SECONDS)
        for hosted in everyone:
            hosted.feed.close()

    def _note_use(self, used: Hosted) -> None:
        """Idle kernels make way, so that there are no more kernels than there may be runs."""
        self._awake = {each: None for each in self._awake if each.owner and each is not used}
        idle = [each for each in self._awake if not each.busy]
        self._awake[used] = None
        for hosted in idle[: max(0, len(self._awake) - self._max_runs)]:
            hosted.rest()

    def _require_open(self) -> None:
        if self._closing:
            raise Refusal(503, "The server is shutting down.")
