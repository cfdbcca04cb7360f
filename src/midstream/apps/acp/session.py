"""One of an editor's sessions, which is one conversation."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path
from typing import Literal

from acp import Client, RequestError, schema

from midstream import Result
from midstream.agent import Agent
from midstream.apps import approvals, commands
from midstream.apps.acp.updates import Update, Updates
from midstream.errors import MidstreamError
from midstream.events import ApprovalRequested, Event, Notice, TaskStarted
from midstream.messages import Image
from midstream.store.log import Log
from midstream.tools.approval import Allow

StopReason = Literal["end_turn", "max_tokens", "max_turn_requests", "cancelled"]

_SECONDS_BETWEEN_SENDS = 0.03
_SECONDS_BEFORE_COMMANDS = 0.1
_OPTIONS: dict[approvals.Choice, tuple[str, schema.PermissionOptionKind]] = {
    "once": ("Allow once", "allow_once"),
    "conversation": ("Allow in this conversation", "allow_always"),
    "always": ("Always allow in this workspace", "allow_always"),
    "no": ("Reject", "reject_once"),
}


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
        self._state = commands.Chat(agent, self._chat, self._do_task)
        self._images: Sequence[Image] = ()
        self._cancels_before_turn = 0
        self._result: Result | None = None
        """How this turn's task came out, if it had one."""

    async def open(self) -> None:
        await self._resources.enter_async_context(self._chat)
        self.id = self.id or self._chat.id
        for note in commands.opening_notes(self._chat, "/allow earlier gives that again."):
            self.show(Notice(note))
        # The editor knows the session only once it has our answer, which is sent first.
        announcing = asyncio.create_task(self._announce_commands())
        self._resources.callback(announcing.cancel)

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
            for _, event in Log(self._state.agent.store).events(self.id):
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
            self._images, self._cancels_before_turn, self._result = images, cancels, None
            sender = asyncio.create_task(self._keep_sending())
            try:
                if task.split()[0].lower() in commands.USAGES and (
                    command := commands.parse(task.strip(), commands.USAGES)
                ):
                    self._updates.reply(await commands.RUNS[command[0]](self._state, command[1]))
                else:
                    await self._do_task(task)
            finally:
                async with self._sending:
                    sender.cancel()
                await self._send()
            return "cancelled" if self._cancels != cancels else _stop_reason(self._result)

    def cancel(self) -> None:
        self._cancels += 1
        self._chat.cut()

    async def _do_task(self, task: str) -> None:
        async with aclosing(self._chat.send(task, self._images)) as events:
            async for event in events:
                if isinstance(event, TaskStarted) and self._cancels != self._cancels_before_turn:
                    self._chat.cut()  # The cancel came before there was anything to cut.
        self._result = self._chat.result

    async def _announce_commands(self) -> None:
        await asyncio.sleep(_SECONDS_BEFORE_COMMANDS)
        listed = [
            schema.AvailableCommand(
                name=name[1:],
                description=usage.about,
                input={"hint": usage.argument} if usage.argument else None,  # type: ignore[arg-type]
            )
            for name, usage in commands.USAGES.items()
        ]
        with suppress(ConnectionError):
            update = schema.AvailableCommandsUpdate(available_commands=listed)
            await self._editor.session_update(self.id, update)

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

    async def _approve(self, request: ApprovalRequested) -> bool | str | Allow:
        if self._state.is_allowed(request.tool):
            return True
        await self._send()
        offered = approvals.choices(request)
        options = [
            schema.PermissionOption(option_id=choice, name=name, kind=kind)
            for choice, (name, kind) in _OPTIONS.items()
            if choice in offered
        ]
        try:
            answer = await self._editor.request_permission(
                session_id=self.id, tool_call=self._updates.tool_call(request.id), options=options
            )
        except RequestError as error:
            return f"The editor could not ask: {error}"
        chosen = getattr(answer.outcome, "option_id", None)
        choice: approvals.Choice = next((each for each in offered if each == chosen), "no")
        return self._state.approvals.answer(request, choice)


def _stop_reason(result: Result | None) -> StopReason:
    if result is None or result.status == "answered":
        return "end_turn"
    if result.status == "failed":
        raise MidstreamError(result.detail)
    if result.status == "limit":
        return "max_tokens" if "token" in result.detail else "max_turn_requests"
    return "cancelled"
