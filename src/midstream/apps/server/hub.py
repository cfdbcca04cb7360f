"""All of a server's conversations. A conversation's id is the name of its workspace folder."""

import asyncio
import hashlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakValueDictionary

from midstream.agent import Agent
from midstream.apps.server.feed import Feed
from midstream.apps.server.hosted import Hosted
from midstream.apps.server.refusal import Refusal
from midstream.messages import Image
from midstream.store.log import Log, Summary

# Lower case alone, as some file systems ignore case.
_PLAIN_ID = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_CLOSING_SECONDS = 30


class Hub:
    def __init__(self, agent: Agent, *, max_runs: int, idle_seconds: float) -> None:
        self.root = Path(os.path.realpath((agent.workspace or Path.cwd()) / "conversations"))
        self._agent, self._max_runs, self._idle_seconds = agent, max_runs, idle_seconds
        self._log = Log()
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

    def summaries(self, under: Path) -> dict[str, Summary]:
        """By id, the latest first. Another command's later conversation in a folder is not ours."""
        found: dict[str, Summary] = {}
        for each in sorted(self._log.conversations(under=under), key=lambda each: each.created):
            folder = Path(each.workspace)
            if folder == self.folder(folder.name):
                found.setdefault(folder.name, each)
        return dict(sorted(found.items(), key=lambda item: -item[1].updated))

    def get(self, id: str) -> Hosted:
        """Nothing is stored of a new one until it has a task or a file."""
        self._require_open()
        folder = self.folder(id)
        if hosted := self._known.get(folder.name):
            return hosted
        past = self.summaries(folder).get(folder.name)
        feed = Feed(self._log, past.id if past else None)
        hosted = Hosted(self._agent, folder, feed, self._idle_seconds, self._starts)
        self._known[folder.name] = hosted
        if past and past.status == "interrupted":
            hosted.wake()  # which ends the task that a killed server left open
            self._note_use(hosted)
        return hosted

    async def send(self, hosted: Hosted, text: str, images: Sequence[Image] = ()) -> int:
        """Start a task, and return the number of its first event."""
        self._require_open()
        if not text.strip():
            raise Refusal(400, "The message is empty. Say what to do, as text.")
        if hosted.busy:
            raise Refusal(409, "A task is running in this conversation. Wait for it, or cut it.")
        if sum(each.busy for each in self._awake) >= self._max_runs:
            raise Refusal(
                429, f"The limit of {self._max_runs} running tasks is reached. Try again later."
            )
        began = hosted.send(text, images)
        self._note_use(hosted)
        if isinstance(outcome := await asyncio.shield(began), Refusal):
            raise outcome
        return outcome

    async def close(self) -> None:
        """Cut every task, save and stop every kernel, and let readers finish."""
        self._closing = True
        everyone = list(self._known.values())
        for hosted in everyone:
            hosted.rest()
        if keepers := [each.keeper for each in everyone if each.keeper]:
            await asyncio.wait(keepers, timeout=_CLOSING_SECONDS)
        for hosted in everyone:
            hosted.feed.close()

    def _note_use(self, used: Hosted) -> None:
        """Idle kernels make way, so that there are no more kernels than there may be runs."""
        self._awake = {each: None for each in self._awake if each.keeper and each is not used}
        idle = [each for each in self._awake if not each.busy]
        self._awake[used] = None
        for hosted in idle[: max(0, len(self._awake) - self._max_runs)]:
            hosted.rest()

    def _require_open(self) -> None:
        if self._closing:
            raise Refusal(503, "The server is shutting down.")
