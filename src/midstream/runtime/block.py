"""Runs one code block in the kernel, a statement at a time, and reports on it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Literal

from midstream.errors import MidstreamError
from midstream.events import (
    BlockStarted,
    Notice,
    StatementEnded,
    StatementQueued,
    StatementStarted,
)
from midstream.kernel.protocol import Block, HostCall, Outcome, Source
from midstream.reply.definitions import redefined
from midstream.reply.pieces import Language, Statement
from midstream.runtime import feedback
from midstream.runtime.builtins import FINAL_ANSWER, RUN_CODE
from midstream.runtime.calls import Cancelled, Denied, require_approval
from midstream.runtime.context import Scope, new_id
from midstream.runtime.feedback import Report, Stop
from midstream.runtime.host import BlockHost
from midstream.runtime.timer import Timer


class BlockRun:
    def __init__(
        self, scope: Scope, language: Language, call_id: str | None, on_shown: Callable[[], None]
    ) -> None:
        self.id = new_id()
        self.host = BlockHost(scope, on_shown)
        self._scope, self._language, self._call_id = scope, language, call_id
        self._block: Block | None = None
        self._queued: deque[Source] = deque()
        self._ran: list[Source] = []
        self._repeated: list[Source] = []
        self._calls: list[HostCall] = []
        self._trouble: list[str] = []
        self._stopped_at: Source | None = None
        self._running = self._failed = False
        self._moves_before = self._moves()
        scope.emit(BlockStarted(self.id, language))

    @property
    def busy(self) -> bool:
        """Whether a whole statement is running or waiting."""
        return self._running or bool(self._queued)

    @property
    def started(self) -> bool:
        return bool(self._ran or self._repeated)

    def queue(self, statement: Statement) -> None:
        source = Source(new_id(), statement.source, statement.line)
        self._queued.append(source)
        self._scope.emit(StatementQueued(source.id, self.id, source.line, source.text))
        if self._block:
            self._expect(self._block, source)

    async def run_next(self) -> Stop | None:
        """Run the oldest queued statement."""
        source = self._queued[0]
        if self._has_already_run(source):
            self._repeated.append(self._queued.popleft())
            self._scope.emit(StatementEnded(source.id, "skipped", "It has already run."))
            return None
        try:
            block = await self._prepare(source)
        except Denied as denied:
            self._trouble.append(f"Line {source.line}: {denied}")
            return Stop("refused")
        except Cancelled:
            return None
        except MidstreamError as error:
            self._scope.emit(StatementEnded(self._queued.popleft().id, "failed", str(error)))
            return self.fail(f"Line {source.line} did not run. {error}")
        await asyncio.sleep(0)  # whoever reads the events may cut first
        if block is None or self.host.closed:
            return None
        self._scope.emit(StatementStarted(self._queued.popleft().id))
        if self.host.closed:  # its start could not be recorded
            self._scope.emit(StatementEnded(source.id, "interrupted"))
            return None
        return self._judge(source, await self._timed(block.run(source)))

    async def finish(self) -> Stop | None:
        """The block is over: show its last value, and cut if there is something to read."""
        if self._block and not self.host.closed:
            outcome = await self._timed(self._block.finish())
            if outcome.status != "done":
                message = self._explain(outcome)
                if not self.host.closed:  # no statement is left to carry the error
                    self._scope.emit(Notice(message, "warning"))
                return self.fail(message)
        to_see = self.host.shown or self.host.images or self._moves() != self._moves_before
        return Stop("output") if to_see else None

    def fail(self, message: str) -> Stop:
        self._trouble.append(message)
        return Stop("error")

    def interrupt(self) -> None:
        self.host.closed = True
        self._stop_statement()

    def break_off(self) -> None:
        """The stream broke off inside this block, so the model may well start it again."""
        self._scope.memory.broken_off = [each.text for each in (*self._repeated, *self._ran)]

    async def close(self) -> Report:
        self.host.closed = True
        while self._queued:
            self._scope.emit(StatementEnded(self._queued.popleft().id, "skipped"))
        if self._block:
            await self._block.close()
        await self.host.calls.close()
        output = await feedback.shorten(self.host.text.rstrip(), self._scope)
        text = feedback.join(
            f"Output:\n{output}" if self.host.shown else "",
            *self._trouble,
            self._what_ran(),
            feedback.calls_made([call for call in self._calls if call.name != FINAL_ANSWER]),
            feedback.unsettled(self.host.calls.unsettled),
        )
        text = feedback.join(text, self._call_out_repeat(text))
        return Report(text, self._call_id, tuple(self.host.images), bool(self._trouble))

    def _moves(self) -> int:
        return self._scope.world.moves if self._scope.world else 0

    def _has_already_run(self, source: Source) -> bool:
        earlier = self._scope.memory.broken_off
        if earlier and earlier[0].strip() == source.text.strip():
            del earlier[0]
            return True
        earlier.clear()
        return False

    async def _prepare(self, source: Source) -> Block | None:
        scope = self._scope
        if name := self._redefined(source):
            raise MidstreamError(
                f"{name} is a real tool that already exists. Do not define it: just call it."
            )
        if scope.needs_approval(RUN_CODE):
            arguments = {"language": self._language, "code": source.text}
            await self.host.calls.stoppable(
                require_approval(scope, RUN_CODE.name, arguments, source.id)
            )
        if self._block is None and not self.host.closed:
            assert scope.kernel
            await scope.before_effects()
            self._block = await scope.kernel.open(self._language, scope.bindings, self.host)
            for each in self._queued:
                self._expect(self._block, each)
        return self._block

    def _redefined(self, source: Source) -> str | None:
        names = [binding.name for binding in self._scope.bindings]
        return redefined(source.text, names) if self._language == "python" else None

    def _expect(self, block: Block, source: Source) -> None:
        if not self._scope.needs_approval(RUN_CODE):
            block.expect(source)

    async def _timed(self, work: Awaitable[Outcome]) -> Outcome:
        self.host.calls.timer = timer = Timer(self._scope.limits.timeout, self._stop_statement)
        self._running = True
        try:
            return await work
        finally:
            self._running = False
            timer.close()

    def _stop_statement(self) -> None:
        def interrupt(_: object = None) -> None:
            if self._block and self._running:
                self._block.interrupt()

        # A role's code runs on top of ours, so it must wind up first.
        if roles := self.host.calls.cancel():
            roles.add_done_callback(interrupt)
        else:
            interrupt()

    def _judge(self, source: Source, outcome: Outcome) -> Stop | None:
        self._calls += outcome.calls
        stop = self.host.stop
        status: Literal["done", "failed", "interrupted"]
        if stop.ending == "answer" if stop else outcome.status == "done":
            self._ran.append(source)
            self._scope.emit(StatementEnded(source.id, "done"))
            return stop
        self._stopped_at = source
        if stop:
            status, message = "interrupted", self.host.refusal
        elif self.host.closed:
            status, message = "interrupted", outcome.recovery
        else:
            status, message, stop = "failed", self._explain(outcome), Stop("error")
        self._scope.emit(StatementEnded(source.id, status, message))
        self._trouble.append(message)
        self._failed = status == "failed"
        return stop

    def _explain(self, outcome: Outcome) -> str:
        timer, limits = self.host.calls.timer, self._scope.limits
        expired = feedback.timed_out(limits.timeout) if timer and timer.expired else ""
        if expired and outcome.status != "died":
            where = outcome.error.rsplit("KeyboardInterrupt", 1)[0].rstrip()
            return feedback.join(where, expired, outcome.recovery)
        error = feedback.failure(outcome, limits.output_chars)
        names = [each.name for each in self._scope.bindings if each.name != FINAL_ANSWER]
        return feedback.join(expired, error, outcome.recovery, feedback.remind(outcome, names))

    def _call_out_repeat(self, report: str) -> str:
        """Small models go round in circles, both after an error and after finding the answer."""
        ran = (*self._ran, *filter(None, [self._stopped_at]))
        attempt = hash((*(each.text.strip() for each in ran), "" if self._failed else report))
        repeated = attempt in self._scope.memory.attempts
        self._scope.memory.attempts.add(attempt)
        if repeated and self._failed:
            return feedback.FAILED_AGAIN
        return feedback.SAME_AGAIN if repeated and self.host.shown and not self._trouble else ""

    def _what_ran(self) -> str:
        said = []
        if self._repeated:
            said.append(f"Skipped {_span(self._repeated)}, which ran before the reply broke off.")
        if self._ran and (self._trouble or not self.host.shown):
            quiet = "" if self._trouble else ", with no output"
            said.append(f"Ran {_span(self._ran)}{quiet}.")
        if self._stopped_at:
            said.append(f"Stopped in {_span([self._stopped_at])}; nothing after that ran.")
        elif self._trouble:
            said.append("Nothing after that ran.")
        return " ".join(said) or ("" if self._ran else "No statement ran.")


def _span(sources: list[Source]) -> str:
    first, last = sources[0].line, sources[-1].line + sources[-1].text.rstrip().count("\n")
    return f"line {first}" if first == last else f"lines {first}-{last}"
