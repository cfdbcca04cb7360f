"""One of an editor's sessions, which is one conversation."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path
from typing import Literal

from acp import Client, RequestError, schema

from midstream.agent import Agent
from midstream.apps.acp.updates import Update, Updates
from midstream.errors import MidstreamError
from midstream.events import ApprovalRequested, Event, TaskStarted
from midstream.messages import Image
from midstream.store.log import Log

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "cancelled"]

_SECONDS_BETWEEN_SENDS = 0.03


class Session:
    """`folder` is the workspace as the editor spells it, which is how it knows its own files."""

    def __init__(self, editor: Client, agent: Agent, folder: Path, resume: str) -> None:
        self.id, self.folder = resume, folder
        self._editor = editor
        self._chat = agent.conversation(resume=resume, approve=self._approve, on_event=self.show)
        self._updates = Updates(folder)
        self._resources = AsyncExitStack()
        self._news = asyncio.Event()
        self._sending, self._turn = asyncio.Lock(), asyncio.Lock()
        self._cancels = 0
        self._always_allowed: set[str] = set()

    async def open(self) -> None:
        await self._resources.enter_async_context(self._chat)
        self.id = self.id or self._chat.id

    async def close(self) -> None:
        self.cancel()
        async with self._turn:
            await self._resources.aclose()

    def show(self, event: Event) -> None:
        """What happens between turns waits for the next, when the editor has a place for it."""
        self._updates.read(event)
        self._news.set()

    async def replay(self) -> None:
        def read_log() -> list[Update]:
            past = Updates(self.folder, replay=True)
            for _, event in Log().events(self.id):
                past.read(event)
            past.break_off()
            return past.take()

        async with self._turn:
            for update in await asyncio.to_thread(read_log):
                await self._editor.session_update(self.id, update)

    async def prompt(self, task: str, images: Sequence[Image]) -> StopReason:
        """It waits for any turn before it."""
        cancels = self._cancels
        async with self._turn:
            if self._cancels != cancels:
                return "cancelled"
            sender = asyncio.create_task(self._keep_sending())
            try:
                async with aclosing(self._chat.send(task, images)) as events:
                    async for event in events:
                        if isinstance(event, TaskStarted) and self._cancels != cancels:
                            self._chat.cut()  # the cancel came before there was anything to cut
            finally:
                async with self._sending:
                    sender.cancel()
            await self._send()
            return "cancelled" if self._cancels != cancels else self._stop_reason()

    def cancel(self) -> None:
        self._cancels += 1
        self._chat.cut()

    def _stop_reason(self) -> StopReason:
        result = self._chat.result
        assert result
        if result.status == "failed":
            raise MidstreamError(result.detail)
        if result.status == "limit":
            return "max_tokens" if "token" in result.detail else "max_turn_requests"
        return "end_turn" if result.status == "answered" else "cancelled"

    async def _keep_sending(self) -> None:
        with suppress(ConnectionError):
            while await self._news.wait():
                await self._send()
                await asyncio.sleep(_SECONDS_BETWEEN_SENDS)

    async def _send(self) -> None:
        async with self._sending:
            self._news.clear()
            for update in self._updates.take():
                await self._editor.session_update(self.id, update)

    async def _approve(self, request: ApprovalRequested) -> bool | str:
        if request.tool in self._always_allowed:
            return True
        await self._send()
        always = f"Allow {request.tool} for this session"
        options = [
            schema.PermissionOption(option_id="once", name="Allow", kind="allow_once"),
            schema.PermissionOption(option_id="always", name=always, kind="allow_always"),
            schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
        ]
        try:
            answer = await self._editor.request_permission(
                session_id=self.id, tool_call=self._updates.tool_call(request.id), options=options
            )
        except RequestError as error:
            return f"The editor could not ask: {error}"
        chosen = getattr(answer.outcome, "option_id", None)
        if chosen == "always":
            self._always_allowed.add(request.tool)
        return chosen in ("once", "always")
