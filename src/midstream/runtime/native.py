"""Runs native calls: read-only ones side by side, and the others in order."""

import asyncio
from dataclasses import dataclass

from midstream.events import CallRefused, CodeWritten
from midstream.kernel.tasks import start_soon
from midstream.reply.pieces import Place, Statement
from midstream.runtime import feedback
from midstream.runtime.assembler import Direct
from midstream.runtime.block import BlockRun
from midstream.runtime.builtins import Answered
from midstream.runtime.calls import Calls, Cancelled, Denied, describe
from midstream.runtime.context import RoleTool, Scope
from midstream.runtime.feedback import Report, Stop
from midstream.runtime.timer import Timer
from midstream.tools.invoke import Refusal
from midstream.tools.repair import Ready, Refused
from midstream.tools.toolbox import Function

_SIDE_BY_SIDE = 16


@dataclass(frozen=True)
class _Ended:
    report: Report
    stop: Stop | None = None


class DirectCalls:
    """A failed call cuts the reply before the next action with effects.

    Reads that the model sent beside it keep their results, since they may be running already.
    """

    def __init__(self, scope: Scope, reports: list[Report]) -> None:
        self._scope, self._reports = scope, reports
        self._pending: list[asyncio.Task[_Ended]] = []
        self._calls: set[Calls] = set()
        self._block: BlockRun | None = None
        self._slots = asyncio.Semaphore(_SIDE_BY_SIDE)
        self._stop: Stop | None = None
        self._interrupted = False

    async def start(self, call_id: str, direct: Direct) -> Stop | None:
        member = direct.member
        if isinstance(member, Refused):
            self._scope.emit(CallRefused(member.name, member.cause, member.message))
            self._reports.append(Report(member.message, call_id, failed=True))
            if not direct.with_siblings:
                self._stop = Stop("error")
            return None
        overlaps = self._overlaps(member)
        if not overlaps and (stop := await self.settle()):
            self._reports.append(Report(feedback.NOT_RUN, call_id, failed=True))
            return stop
        self._pending.append(start_soon(self._run(call_id, member)))
        if not overlaps and (stop := await self.settle()) and stop.ending != "error":
            return stop
        return None

    async def settle(self) -> Stop | None:
        """Wait for the calls in flight. Returns the reason, if any, to run nothing more."""
        while self._pending:
            ended = await self._pending.pop(0)
            self._reports.append(ended.report)
            self._stop = self._stop or ended.stop
        return self._stop

    def interrupt(self) -> None:
        self._interrupted = True
        for calls in self._calls:
            calls.cancel()
        if self._block:
            self._block.interrupt()

    def _overlaps(self, member: Ready) -> bool:
        tool = member.tool
        apart = tool.read_only or (isinstance(tool, RoleTool) and tool.own_kernel)
        return apart and not self._scope.needs_approval(tool)

    async def _run(self, call_id: str, member: Ready) -> _Ended:
        def failed(text: str, stop: Stop) -> _Ended:
            return _Ended(Report(text, call_id, failed=True), stop)

        async with self._slots:
            if self._interrupted:
                return _Ended(Report(feedback.NOT_REACHED, call_id, failed=True))
            if isinstance(member.tool, Function):
                return await self._run_in_kernel(call_id, member.tool.statement(member.arguments))
            calls, seconds = Calls(self._scope), self._scope.limits.timeout
            calls.timer = timer = Timer(seconds, calls.cancel)
            self._calls.add(calls)
            try:
                result = await calls.make(member.tool, member.arguments)
            except Answered as answered:
                return _Ended(
                    Report(feedback.ANSWER_GIVEN, call_id), Stop("answer", answered.value)
                )
            except Denied as denied:
                return failed(str(denied), Stop("refused"))
            except Cancelled:
                why = feedback.timed_out(seconds) if timer.expired else "It was stopped."
                return failed(
                    feedback.join(why, feedback.unsettled(calls.unsettled)), Stop("error")
                )
            except Refusal as refusal:
                return failed(refusal.message, Stop("error"))
            except Exception as error:
                return failed(describe(error), Stop("error"))
            finally:
                timer.close()
                self._calls.discard(calls)
        text = result.value if isinstance(result.value, str) and result.value else result.text
        return _Ended(Report(await feedback.shorten(text, self._scope), call_id, result.images))

    async def _run_in_kernel(self, call_id: str, code: str) -> _Ended:
        """A toolbox function is a block of one statement, whose output does not cut the reply."""
        self._block = block = BlockRun(self._scope, "python", call_id, lambda: None)
        try:
            self._scope.emit(CodeWritten(block.id, code))
            block.queue(Statement(code, 1, Place(0)))
            stop = await block.run_next() or await block.finish()
        finally:
            self._block = None
            report = await block.close()
        return _Ended(report, None if stop and stop.ending == "output" else stop)
