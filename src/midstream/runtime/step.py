"""One step: read the reply, act on it while it streams, and cut it at the first reason to."""

import asyncio
from collections import deque
from dataclasses import dataclass
from typing import Any

from midstream.events import (
    CallRefused,
    CallRepaired,
    CodeWritten,
    Ending,
    ImageShown,
    ReasoningWritten,
    TextWritten,
)
from midstream.messages import Image, Message, Usage
from midstream.models.protocol import Delta, Model, ModelError, Request
from midstream.reply.pieces import (
    BlockClosed,
    BlockOpened,
    Code,
    Edit,
    EditSearch,
    Prose,
    Statement,
    Thought,
)
from midstream.runtime import feedback
from midstream.runtime.assembler import Contradiction, Direct, Draft, History, Item
from midstream.runtime.block import BlockRun
from midstream.runtime.builtins import RUN_CODE
from midstream.runtime.calls import Calls
from midstream.runtime.context import Scope
from midstream.runtime.edits import edit
from midstream.runtime.feedback import Report, Stop
from midstream.runtime.native import DirectCalls
from midstream.runtime.stream import Stream


@dataclass(frozen=True)
class StepResult:
    ending: Ending
    messages: tuple[Message, ...]
    """What history gains: the reply up to the cut, and the feedback on it."""
    usage: Usage
    acted: bool
    """Whether the reply held an action, even an unfinished one."""
    prose: str
    answer: Any = None
    error: ModelError | None = None


class Step:
    """The stream feeds `_show`, which queues actions; `run` takes them one at a time.

    Only actions decide the cut, in their order, so what runs does not depend on timing.
    """

    def __init__(self, scope: Scope, model: Model, request: Request, max_chars: int) -> None:
        self._scope = scope
        self._draft = Draft(scope, starts_in_think=getattr(model, "starts_in_think", False))
        self._unshown: deque[Item] = deque()
        self._actions: asyncio.Queue[Item | None] = asyncio.Queue()
        self._gate: Item | None = None
        self._block: BlockRun | None = None
        self._reports: list[Report] = []
        self._direct = DirectCalls(scope, self._reports)
        self._edit_calls = Calls(scope)
        self._prose: list[str] = []
        self._acted = False
        self._stop: Stop | None = None
        self._kept: History | None = None
        self._fault: Exception | None = None
        self._stream = Stream(model, request, max_chars, self._receive, scope.emit)
        self._stream.done.add_done_callback(self._stream_ended)

    async def run(self, input_estimate: int) -> StepResult:
        try:
            while not self._stop and (item := await self._actions.get()) and not self._stop:
                self._kept = item.history or self._kept
                stop = await self._act(item)
                self._stop = self._stop or stop
                if item is self._gate and not self._stop:
                    self._gate = None
                    self._show()
            if self._stop and self._stop.ending in ("answer", "output") and not self._more_came():
                self._stream.close_unless_ending()
            else:
                self._stream.close()
        except BaseException:
            self.cut("error")
            raise
        finally:
            await self._wind_up()
        if self._fault:
            raise self._fault
        if not self._stream.done.cancelled():
            self._stream.done.result()  # a fault in the model's own code, or in ours
        return self._result(self._stream.usage(input_estimate))

    def cut(self, ending: Ending) -> None:
        """Close the stream and stop what is running, now."""
        busy = self._gate or not self._actions.empty() or (self._block and self._block.busy)
        if not (self._stop or busy):
            self._kept = self._draft.so_far  # all that is whole has been dealt with
        self._stop = self._stop or Stop(ending)
        self._stream.close()
        self._direct.interrupt()
        self._edit_calls.cancel()
        if self._block:
            self._block.interrupt()
        self._actions.put_nowait(None)

    def _receive(self, delta: Delta) -> None:
        if isinstance(delta, Image):
            self._scope.emit(ImageShown("", delta))
        self._unshown.extend(self._draft.feed(delta))
        self._show()

    def _stream_ended(self, _: object) -> None:
        try:
            if self._stream.finished:
                self._unshown.extend(self._draft.finish())
            self._show()
        except Exception as error:  # In a callback, it would reach only the loop's handler.
            self._fault = error
            self.cut("error")

    def _show(self) -> None:
        """Turn pieces into events and actions, up to the next point where the reply may be cut."""
        emit = self._scope.emit
        while self._unshown and not self._gate and not self._stop:
            item = self._unshown.popleft()
            match item.piece:
                case Prose(text):
                    self._prose.append(text)
                    emit(TextWritten(text))
                case Thought(text):
                    emit(ReasoningWritten(text))
                case CallRepaired():
                    emit(item.piece)
                case BlockOpened(language):
                    self._acted = True
                    self._block = BlockRun(self._scope, language, item.call_id, self._spare_tokens)
                case Code(text) if self._block:
                    emit(CodeWritten(self._block.id, text))
                case Statement() if self._block:
                    self._block.queue(item.piece)
                    self._actions.put_nowait(item)
                case _:
                    self._acted = True
                    self._actions.put_nowait(item)
                    if not isinstance(item.piece, Direct):
                        self._gate = item
        self._spare_tokens()
        if self._stream.done.done() and not self._unshown and not self._gate:
            self._actions.put_nowait(None)

    def _spare_tokens(self) -> None:
        """A closed block that has printed will cut the reply, so don't wait for its last line."""
        if self._gate and self._block and self._block.host.shown:
            if self._more_came():
                self._stream.close()
            self._stream.close_unless_ending()

    def _more_came(self) -> bool:
        return any(not isinstance(i.piece, Prose) or i.piece.text.strip() for i in self._unshown)

    async def _act(self, item: Item) -> Stop | None:
        if isinstance(item.piece, Direct):
            assert item.call_id
            return await self._direct.start(item.call_id, item.piece)
        if stop := await self._direct.settle() or self._stop:
            return stop
        if isinstance(item.piece, Edit | EditSearch):
            return await edit(self._scope, item.piece, self._edit_calls, self._reports)
        assert self._block
        if isinstance(item.piece, Contradiction):
            self._scope.emit(CallRefused(RUN_CODE.name, "malformed", item.piece.message))
            return self._block.fail(item.piece.message)
        if isinstance(item.piece, BlockClosed):
            stop = await self._block.finish()
            self._reports.append(await self._block.close())
            self._block = None
            return stop
        return await self._block.run_next()

    async def _wind_up(self) -> None:
        stop = await self._direct.settle()
        self._stop = self._stop or stop
        if self._block:
            if not self._stop:
                self._block.break_off()
            self._reports.append(await self._block.close())
        await asyncio.wait([self._stream.done])

    def _result(self, usage: Usage) -> StepResult:
        stream, stop = self._stream, self._stop
        ending: Ending = (
            "finished" if stream.finished else "limit" if stream.truncated else "dropped"
        )
        # A broken-off block is kept to its last whole statement, for the model to go on from.
        whole_so_far = not stop and not (self._block and self._block.started)
        parts = self._draft.so_far() if whole_so_far else self._kept() if self._kept else ()
        acted = self._acted or self._draft.unfinished_call is not None
        if stop:
            ending = stop.ending
        note = feedback.on_ending(ending, stream.truncated if not stop else None, acted=acted)
        messages = feedback.messages(parts, self._reports, note)
        answer, error = (stop.answer, None) if stop else (None, stream.error)
        return StepResult(ending, messages, usage, acted, "".join(self._prose), answer, error)
