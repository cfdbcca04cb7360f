"""One step: read the reply, act on it while it streams, and cut it at the first reason to."""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from midstream.cancellation import task_group
from midstream.events import (
    AnswerWritten,
    CallRefused,
    CallRepaired,
    CodeWritten,
    Ending,
    ImageShown,
    ReasoningWritten,
    Status,
    TextWritten,
)
from midstream.messages import Image, Message, Part, Text, Usage
from midstream.models.protocol import COMMENTARY, Delta, Model, ModelError, Request, Truncated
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
from midstream.runtime.aids.blocks import note_block
from midstream.runtime.assembler import (
    Contradiction,
    NativeCall,
    ReplyAssembler,
    ReplyItem,
    ReplyParts,
)
from midstream.runtime.block import BlockRun
from midstream.runtime.budget import Budget
from midstream.runtime.builtins import RUN_CODE
from midstream.runtime.context import Feedback, StepContext, StepStop, StepToken
from midstream.runtime.guide import ReplyGuide
from midstream.runtime.native import NativeCalls
from midstream.runtime.stream import ReplyStream
from midstream.runtime.usage import UsageEstimator

_ENDING_FOR: dict[Status, Ending] = {"cut": "person", "limit": "limit", "waiting": "waiting"}


@dataclass(frozen=True)
class StepResult:
    """What came of one reply."""

    ending: Ending
    messages: tuple[Message, ...]
    """What history gains: the reply up to the cut, and the feedback on it."""
    usage: Usage
    acted: bool
    """Whether the reply held an action, even an unfinished one."""
    progressed: bool
    """Whether any statement, call or edit was reached."""
    prose: str
    answer: Any = None
    error: ModelError | None = None
    truncated: Truncated | None = None


class Step:
    """One model reply and all that it sets off, as two coroutines in one task group.

    `_read_reply` parses the stream and queues actions. `_run_actions` takes them one at a time.
    Only actions decide the cut, in their order, so what runs does not depend on timing.
    """

    def __init__(
        self, context: StepContext, model: Model, request: Request, budget: Budget | None
    ) -> None:
        max_chars = budget.reply_chars() if budget else 1
        self._estimator = budget.estimator if budget else UsageEstimator()
        self._reads_on = budget and getattr(model, "hosted", False) and budget.needs_exact_usage
        self._context, self._token = context, StepToken()
        starts_in_think = getattr(model, "starts_in_think", False)
        self._assembler = ReplyAssembler(context, starts_in_think=starts_in_think)
        self._guide: ReplyGuide | None = None
        if getattr(model, "takes_guide", False) and context.kernel and context.protocol == "fence":
            self._guide = ReplyGuide(context)
            request = replace(request, guide=self._guide.write)
        self._stream = ReplyStream(model, request, max_chars, self._receive, context.emit)
        self._unshown: deque[ReplyItem] = deque()
        self._actions: asyncio.Queue[ReplyItem | None] = asyncio.Queue()
        self._gate: ReplyItem | None = None
        """An action that may cut the reply. Nothing after it is shown until it has run."""
        self._block: BlockRun | None = None
        self._feedback: list[Feedback] = []
        self._prose: list[str] = []
        self._kept: ReplyParts | None = None
        """The reply up to the last action that was reached."""
        self._acted = self._reading_ended = False
        self._fault: Exception | None = None

    async def run(self, input_estimate: int) -> StepResult:
        with self._context.task.on_cancel(self._stop_with_task):
            async with task_group() as group:
                calls = NativeCalls(self._context, self._token, group, self._feedback)
                group.create_task(self._read_reply())
                try:
                    await self._run_actions(calls)
                except BaseException:
                    self.cut("error")
                    raise
                finally:
                    if stop := await calls.settle():
                        self._token.cancel(stop)
                    if self._block:
                        self._feedback.append(await self._block.close())
        if self._fault:
            raise self._fault
        return self._result(self._stream.usage(self._estimator, input_estimate))

    def cut(self, ending: Ending) -> None:
        """Close the stream and stop what is running, now."""
        busy = self._gate or not self._actions.empty() or (self._block and self._block.busy)
        if not (self._token.cancelled or busy):
            self._kept = self._assembler.so_far  # All that is whole has been dealt with.
        self._token.cancel(StepStop(ending))
        self._stream.close()
        if self._block:
            self._block.interrupt()
        self._actions.put_nowait(None)

    def _stop_with_task(self) -> None:
        assert self._context.task.reason
        self.cut(_ENDING_FOR.get(self._context.task.reason.status, "stopped"))

    async def _read_reply(self) -> None:
        try:
            await self._stream.read()
            if self._stream.finished:
                self._unshown.extend(self._assembler.finish())
            self._reading_ended = True
            self._show()
        except Exception as error:  # Raised here, it would cancel a statement with no report.
            self._fault = error
            self.cut("error")

    def _receive(self, delta: Delta) -> None:
        if isinstance(delta, Image):
            self._context.emit(ImageShown("", delta))
        self._unshown.extend(self._assembler.feed(delta))
        self._show()

    def _show(self) -> None:
        """Turn pieces into events and actions, up to the next point where the reply may be cut."""
        emit = self._context.emit
        while self._unshown and not self._gate and not self._token.cancelled:
            item = self._unshown.popleft()
            match item.piece:
                case Prose(text):
                    self._prose.append(text)
                    emit(TextWritten(text))
                case Thought(text):
                    emit(ReasoningWritten(text))
                case CallRepaired() | AnswerWritten():
                    emit(item.piece)
                case BlockOpened(language):
                    self._acted = True
                    self._block = BlockRun(self._context, language, item.call_id, self._save_tokens)
                    self._block.announce()
                case Code(text) if self._block:
                    emit(CodeWritten(self._block.id, text))
                case Statement() if self._block:
                    self._block.queue(item.piece)
                    self._actions.put_nowait(item)
                case _:
                    self._acted = True
                    self._actions.put_nowait(item)
                    if not isinstance(item.piece, NativeCall):
                        self._gate = item
        self._save_tokens()
        if self._reading_ended and not self._unshown and not self._gate:
            self._actions.put_nowait(None)

    def _save_tokens(self) -> None:
        """A closed block that has printed will cut the reply, so don't wait for its last line."""
        if self._gate and self._block and self._block.host.shown:
            self._close_stream(gently=True)

    def _close_stream(self, *, gently: bool) -> None:
        more = any(not isinstance(i.piece, Prose) or i.piece.text.strip() for i in self._unshown)
        if self._reads_on:
            self._stream.read_on()
        elif gently and not more:
            self._stream.close_unless_ending()
        else:
            self._stream.close()

    async def _run_actions(self, calls: NativeCalls) -> None:
        token = self._token
        while not token.cancelled and (item := await self._actions.get()) and not token.cancelled:
            self._kept = item.history or self._kept
            if stop := await self._act(item, calls):
                token.cancel(stop)
                self._close_stream(gently=stop.ending in ("answer", "output"))
            elif item is self._gate and not token.cancelled:
                self._gate = None
                self._show()
            if self._guide and not token.cancelled:
                self._guide.acted()

    async def _act(self, item: ReplyItem, calls: NativeCalls) -> StepStop | None:
        if isinstance(item.piece, NativeCall):
            assert item.call_id
            return await calls.start(item.call_id, item.piece)
        if stop := await calls.settle() or self._token.reason:
            return stop
        if isinstance(item.piece, Edit | EditSearch):
            note_block(self._context.aids, ())
            return await calls.edit(item.piece)
        assert self._block
        if isinstance(item.piece, Contradiction):
            self._context.emit(CallRefused(RUN_CODE.name, "malformed", item.piece.message))
            return self._block.fail(item.piece.message)
        if isinstance(item.piece, BlockClosed):
            stop = await self._block.finish()
            self._feedback.append(await self._block.close())
            self._block = None
            return stop
        assert isinstance(item.piece, Statement)
        return await self._run_statement(self._block, item.piece)

    async def _run_statement(self, block: BlockRun, statement: Statement) -> StepStop | None:
        """A failure cuts the reply, unless a guide can take the decoder back to before it."""
        guide = self._guide if self._guide and self._guide.active else None
        block.may_cut_repeat &= not guide
        stop = await block.run_next()
        if stop and guide and guide.may_take_back(statement) and (error := block.take_back()):
            self._assembler.rewrite(statement.end.offset, *guide.take_back(error))
            return None
        return stop

    def _result(self, usage: Usage) -> StepResult:
        stream, stop = self._stream, self._token.reason
        unbroken: Ending = "finished" if stream.finished else "dropped"
        ending = stop.ending if stop else "limit" if stream.truncated else unbroken
        # A broken-off block is kept to its last whole statement, for the model to go on from.
        whole = not stop and not (self._block and self._block.started)
        parts = self._assembler.so_far() if whole else self._kept() if self._kept else ()
        acted = self._acted or self._assembler.unfinished_call is not None
        truncated = None if stop else stream.truncated
        note = feedback.on_ending(ending, truncated, acted=acted)
        return StepResult(
            ending,
            feedback.messages(parts, self._feedback, note)
            or _only_told(note * bool(truncated and acted)),
            usage,
            acted,
            progressed=self._kept is not None,
            prose=_without_commentary("".join(self._prose), parts),
            answer=stop.answer if stop else None,
            error=None if stop else stream.error,
            truncated=truncated,
        )


def _without_commentary(prose: str, parts: Sequence[Part]) -> str:
    """If a reply has remarks and then more, the answer is what follows the remarks."""
    remarks = "".join(p.text for p in parts if isinstance(p, Text) and COMMENTARY in p.extra)
    return prose.lstrip().removeprefix(remarks.strip()).strip() or prose if remarks else prose


def _only_told(note: str) -> tuple[Message, ...]:
    """Nothing of the reply is kept, but the same request would run into the same limit."""
    return (Message("user", (Text(note),)),) if note else ()
