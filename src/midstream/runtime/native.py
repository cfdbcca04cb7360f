"""Runs a reply's actions other than code: native tool calls, and edits."""

import asyncio
from dataclasses import dataclass

from midstream.cancellation import Cancelled
from midstream.deadline import Deadline
from midstream.events import CallRefused, CodeWritten
from midstream.reply.pieces import Edit, EditSearch, Place, Statement
from midstream.runtime import feedback
from midstream.runtime.aids.answers import doubt_answer
from midstream.runtime.assembler import NativeCall
from midstream.runtime.block import BlockRun
from midstream.runtime.builtins import EDIT_FILE, FINAL_ANSWER, fenced_edit
from midstream.runtime.context import Feedback, StepContext, StepStop, StepToken
from midstream.text import describe, join
from midstream.tools.context import Abort
from midstream.tools.edit import EditError, check_search
from midstream.tools.executor import CallRecord, Deferred, Denied, UntimedTool, scrubbed
from midstream.tools.invoke import Refusal
from midstream.tools.repair import Ready, Refused
from midstream.tools.toolbox import Function

_SIDE_BY_SIDE = 16


@dataclass(frozen=True)
class _Ended:
    feedback: Feedback
    stop: StepStop | None = None


class NativeCalls:
    """Runs read-only calls side by side, in the step's task group, and the others in order.

    A failed call cuts the reply before the next action with effects. Reads that the model sent
    beside it keep their results, since they may be running already.
    """

    def __init__(
        self, context: StepContext, step: StepToken, group: asyncio.TaskGroup, told: list[Feedback]
    ) -> None:
        self._context, self._step, self._group, self._told = context, step, group, told
        self._pending: list[asyncio.Task[_Ended]] = []
        self._slots = asyncio.Semaphore(_SIDE_BY_SIDE)
        self._failure: StepStop | None = None

    async def start(self, call_id: str, call: NativeCall) -> StepStop | None:
        member = call.member
        if isinstance(member, Refused):
            self._context.emit(CallRefused(member.name, member.cause, member.message))
            self._told.append(Feedback(member.message, call_id, failed=True))
            if not call.with_siblings:
                self._failure = StepStop("error")
            return None
        overlaps = self._overlaps(member)
        if not overlaps and (stop := await self.settle()):
            self._told.append(Feedback(feedback.NOT_RUN, call_id, failed=True))
            return stop
        self._pending.append(self._group.create_task(self._run(call_id, member)))
        if not overlaps and (stop := await self.settle()) and stop.ending != "error":
            return stop
        return None

    async def settle(self) -> StepStop | None:
        """Wait for the calls in flight. Returns the reason, if any, to run nothing more."""
        while self._pending:
            ended = await self._pending.pop(0)
            self._told.append(ended.feedback)
            self._failure = self._failure or ended.stop
        return self._failure

    async def edit(self, piece: Edit | EditSearch) -> StepStop | None:
        """Apply an edit or, given its first half, cut the reply if it cannot match."""
        context = self._context
        try:
            if isinstance(piece, Edit):
                ended = await self._call(None, fenced_edit(piece))
                self._told.append(ended.feedback)
                return ended.stop
            if not context.resend.may_replay:  # An edit that was made no longer matches.
                await asyncio.to_thread(check_search, context.workspace, piece.path, piece.search)
            return None
        except EditError as error:
            message = f"{error}\nThis edit was not made."
            context.emit(CallRefused(EDIT_FILE.name, error.cause, message))
            self._told.append(Feedback(message, failed=True))
            return StepStop("error")

    def _overlaps(self, member: Ready) -> bool:
        tool = member.tool
        apart = tool.read_only or (isinstance(tool, UntimedTool) and tool.own_kernel)
        return apart and not self._context.executor.may_ask(tool)

    async def _run(self, call_id: str, member: Ready) -> _Ended:
        async with self._slots:
            if self._step.cancelled:
                return _Ended(Feedback(feedback.NOT_REACHED, call_id, failed=True))
            if isinstance(member.tool, Function):
                return await self._run_in_kernel(call_id, member.tool.statement(member.arguments))
            return await self._call(call_id, CallRecord(member.tool, member.arguments))

    async def _call(self, call_id: str | None, call: CallRecord) -> _Ended:
        def failed(text: str, stop: StepStop | None) -> _Ended:
            return _Ended(Feedback(text, call_id, failed=True), stop)

        context = self._context
        deadline = Deadline(context.limits.timeout)
        try:
            with deadline.running(), self._step.on_cancel(deadline.stop):
                if call.tool.name == FINAL_ANSWER:
                    doubt_answer(context.aids, str(call.arguments))
                    with deadline.interruptible():
                        stop = StepStop("answer", await context.accept_answer(call.arguments, {}))
                    return _Ended(Feedback(feedback.ANSWER_GIVEN, call_id), stop)
                result = await context.execute(call, deadline)
        except Denied as denied:
            return failed(str(denied), StepStop("refused"))
        except Deferred as deferred:
            return failed(str(deferred), StepStop("waiting"))
        except Abort as error:
            context.abort(error)
            return failed("It ended the task.", None)
        except Cancelled:
            why = (
                feedback.timed_out(context.limits.timeout)
                if deadline.expired
                else "It was stopped."
            )
            return failed(join(why, feedback.on_calls([call])), StepStop("error"))
        except Refusal as refusal:
            return failed(refusal.message, StepStop("error"))
        except Exception as error:
            if isinstance(error, EditError) and call_id is None:
                raise
            return failed(scrubbed(describe(error)), StepStop("error"))
        if call.ends_task:
            return _Ended(Feedback(feedback.ANSWER_GIVEN, call_id), StepStop("answer"))
        text = result.value if isinstance(result.value, str) and result.value else result.text
        if result.exact is not None:
            text = await feedback.on_live_result(context.offered.alias(call.tool), result, context)
        text = join(
            await feedback.shorten(join(text, result.note), context), feedback.caveats([call])
        )
        return _Ended(Feedback(text, call_id, result.images))

    async def _run_in_kernel(self, call_id: str, code: str) -> _Ended:
        """A toolbox function is a block of one statement, whose output does not cut the reply."""
        block = BlockRun(self._context, "python", call_id)
        block.announce()
        try:
            self._context.emit(CodeWritten(block.id, code))
            block.queue(Statement(code, 1, Place(0)))
            with self._step.on_cancel(block.interrupt):
                stop = await block.run_next() or await block.finish()
        finally:
            told = await block.close()
        return _Ended(told, None if stop and stop.ending == "output" else stop)
