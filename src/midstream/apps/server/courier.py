"""Gets each command carried out once, by whichever server has its conversation open."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from typing import NoReturn

from midstream.apps.server.commands import Command, Outcome, read_command
from midstream.apps.server.hosted import Hosted
from midstream.apps.server.hub import Hub
from midstream.apps.server.refusal import Refusal
from midstream.errors import ConversationBusy, MidstreamError
from midstream.ids import new_id
from midstream.store.mailbox import Letter, Mailbox

PATIENCE_SECONDS = 30
_POLL_SECONDS = 0.05
_OPEN_ELSEWHERE = "The conversation is open elsewhere. Close it there first."

_logger = logging.getLogger(__name__)


class Courier:
    def __init__(self, hub: Hub) -> None:
        self._hub, self._mailbox = hub, Mailbox(hub.log.database)
        self._carrying: dict[tuple[str, str], asyncio.Task[Outcome]] = {}

    async def deliver(self, hosted: Hosted, command: Command) -> Outcome:
        """A client that hangs up does not stop its command halfway."""
        letter = Letter(str(hosted.folder), command.key or new_id(), "")
        if hosted.is_open and not command.key:
            return await command.run(self._hub, hosted)
        letter = letter._replace(body=command.model_dump_json())
        return await asyncio.shield(self._begin(hosted, letter, command, post=True))

    def close(self) -> None:
        self._mailbox.close()

    async def forget(self, hosted: Hosted) -> None:
        await asyncio.to_thread(self._mailbox.forget, str(hosted.folder))

    async def serve(self) -> None:
        """Take in what other servers have been told and have logged, until cancelled."""
        while True:
            await asyncio.sleep(_POLL_SECONDS if self._hub.is_shared else 5 * _POLL_SECONDS)
            try:
                await self._collect()
                await self._hub.follow_others()
            except MidstreamError as error:
                _logger.error("%s", error)
                await asyncio.sleep(1)

    async def _collect(self) -> None:
        ours = {str(each.folder): each for each in self._hub.awake if each.is_open}
        if ours:
            for letter in await asyncio.to_thread(self._mailbox.waiting, ours, PATIENCE_SECONDS):
                command = read_command(letter.body.encode())
                self._begin(ours[letter.address], letter, command, post=False)

    def _begin(
        self, hosted: Hosted, letter: Letter, command: Command, *, post: bool
    ) -> asyncio.Task[Outcome]:
        def forget(task: asyncio.Task[Outcome]) -> None:
            del self._carrying[letter[:2]]
            if not task.cancelled():
                task.exception()  # Its sender reads it from the mailbox.

        if not (task := self._carrying.get(letter[:2])):
            task = asyncio.create_task(self._see_through(hosted, letter, command, post=post))
            self._carrying[letter[:2]] = task
            task.add_done_callback(forget)
        return task

    async def _see_through(
        self, hosted: Hosted, letter: Letter, command: Command, *, post: bool
    ) -> Outcome:
        mailbox, give_up = self._mailbox, time.monotonic() + PATIENCE_SECONDS
        if post:
            await asyncio.to_thread(mailbox.post, letter)
        id = (await hosted.feed.locate())[0]
        while True:
            is_ours = hosted.is_open or not await asyncio.to_thread(hosted.feed.has_a_writer)
            if is_ours and await asyncio.to_thread(mailbox.take, letter, id):
                try:
                    return await self._settle(letter, command.run(self._hub, hosted))
                except ConversationBusy:
                    await asyncio.to_thread(mailbox.put_back, letter)
            state, outcome = await asyncio.to_thread(mailbox.look, letter)
            if state == "done":
                return dict(outcome)
            if state == "refused":
                raise Refusal(outcome["status"], outcome["error"])
            if state == "taken":
                await self._recover(hosted, letter, command)
            if time.monotonic() > give_up:
                if state == "new" and await asyncio.to_thread(mailbox.take, letter, id):
                    await self._refuse(letter, Refusal(503, _OPEN_ELSEWHERE))
                raise Refusal(504, "Another server has this command. Send it again to ask.")
            await asyncio.sleep(_POLL_SECONDS)

    async def _recover(self, hosted: Hosted, letter: Letter, command: Command) -> None:
        """If its server died, the log shows whether the command took effect."""
        if (mark := await asyncio.to_thread(self._mailbox.take_over, letter)) is None:
            return
        if (outcome := await command.outcome_since(hosted, mark)) is None:
            await asyncio.to_thread(self._mailbox.put_back, letter)
        else:
            await asyncio.to_thread(self._mailbox.settle, letter, "done", outcome)

    async def _settle(self, letter: Letter, work: Awaitable[Outcome]) -> Outcome:
        try:
            outcome = await work
        except Refusal as refusal:
            await self._refuse(letter, refusal)
        await asyncio.to_thread(self._mailbox.settle, letter, "done", outcome)
        return outcome

    async def _refuse(self, letter: Letter, refusal: Refusal) -> NoReturn:
        outcome = {"status": refusal.status, "error": str(refusal)}
        await asyncio.to_thread(self._mailbox.settle, letter, "refused", outcome)
        raise refusal
