"""Runs one code block in the kernel, a statement at a time, and reports on it."""

import re
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Literal

from midstream.cancellation import Cancelled
from midstream.deadline import Deadline
from midstream.errors import MidstreamError
from midstream.events import (
    BlockStarted,
    Notice,
    StatementEnded,
    StatementQueued,
    StatementStarted,
)
from midstream.ids import new_id
from midstream.kernel.protocol import Block, Source, StatementOutcome
from midstream.kernel.sandbox.grants import REQUEST_ACCESS
from midstream.reply.definitions import redefined
from midstream.reply.pieces import Language, Statement
from midstream.runtime import feedback
from midstream.runtime.aids.blocks import (
    REPEATED,
    assigned_values,
    is_repeating,
    note_block,
    returned_values,
)
from midstream.runtime.block_host import BlockHost
from midstream.runtime.builtins import FINAL_ANSWER, RUN_CODE
from midstream.runtime.context import Feedback, StepContext, StepStop
from midstream.text import join
from midstream.tools.executor import Deferred, Denied

_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b.*(?:\n(?!Traceback|\s*$).*)?", re.MULTILINE)
_TAKEN_BACK_CHARS = 240


class BlockRun:
    """One code block. Its statements are queued as the model writes them, and run in order.

    Its deadline times each statement, and is also how the block is stopped.
    """

    def __init__(
        self,
        context: StepContext,
        language: Language,
        call_id: str | None,
        on_shown: Callable[[], None] = lambda: None,
    ) -> None:
        self.id = new_id()
        self._deadline = Deadline(context.limits.timeout)
        self.host = BlockHost(context, self._deadline, on_shown)
        self._context, self._language, self._call_id = context, language, call_id
        self._block: Block | None = None
        self._queued: deque[Source] = deque()
        self._ran: list[Source] = []
        self._skipped: list[Source] = []
        self._trouble: list[str] = []
        self._stopped_at: Source | None = None
        self._running = self._failed = self._finished = False
        self._error = ""
        """The traceback of the statement that failed."""
        self.may_cut_repeat = language == "python"

    @property
    def busy(self) -> bool:
        """Whether a whole statement is running or waiting."""
        return self._running or bool(self._queued)

    @property
    def started(self) -> bool:
        return bool(self._ran or self._skipped)

    def announce(self) -> None:
        self._context.emit(BlockStarted(self.id, self._language))

    def queue(self, statement: Statement) -> None:
        source = Source(new_id(), statement.source, statement.line)
        self._queued.append(source)
        self._context.emit(StatementQueued(source.id, self.id, source.line, source.text))
        if self._block:
            self._expect(self._block, source)

    async def run_next(self) -> StepStop | None:
        """Run the oldest queued statement."""
        context, source = self._context, self._queued[0]
        if context.resend.skips(source.text, is_python=self._language == "python"):
            self._skipped.append(self._queued.popleft())
            context.emit(StatementEnded(source.id, "skipped", "It has already run."))
            return None
        if self.may_cut_repeat and is_repeating(context.aids, self._ran, source):
            return self.fail(REPEATED)
        context.aids.written.append(source.text)
        try:
            block = await self._prepare(source)
        except (Denied, Deferred) as refusal:
            self._trouble.append(f"Line {source.line}: {refusal}")
            return StepStop("refused" if isinstance(refusal, Denied) else "waiting")
        except Cancelled:
            return None
        except MidstreamError as error:
            context.emit(StatementEnded(self._queued.popleft().id, "failed", str(error)))
            return self.fail(f"Line {source.line} did not run. {error}")
        await context.catch_up()
        if self._deadline.cancelled:
            return None
        await context.executor.commit(StatementStarted(source.id))
        self._queued.popleft()
        if self._deadline.cancelled:  # Storing the event failed, or a listener cut at it.
            context.emit(StatementEnded(source.id, "interrupted"))
            return None
        return self._record(source, await self._timed(block.run(source)))

    async def finish(self) -> StepStop | None:
        """The block is over: show its last value, and cut if there is something to read."""
        if self._block and not self._deadline.cancelled:
            outcome = await self._timed(self._block.finish())
            if outcome.status != "done":
                message = self._explain(outcome)
                if not self._was_cut:  # No statement is left to carry the error.
                    self._context.emit(Notice(message, "warning"))
                return self.fail(message)
        host, self._finished = self.host, not self._deadline.cancelled
        to_see = host.shown or host.images or any(call.shows for call in host.calls)
        return StepStop("output") if to_see else None

    def fail(self, message: str) -> StepStop:
        self._trouble.append(message)
        return StepStop("error")

    def take_back(self) -> str:
        """Forget the failure that has just happened, if it was a plain exception. Returns it."""
        found = _EXCEPTION.findall(self._error)
        if not found or self._deadline.cancelled or self.host.refusal:
            return ""
        self._trouble, self._stopped_at, self._failed, self._error = [], None, False, ""
        return " ".join(found[-1].split())[:_TAKEN_BACK_CHARS].removesuffix(".") + "."

    def interrupt(self) -> None:
        self._deadline.stop()

    async def close(self) -> Feedback:
        self._deadline.stop()
        while self._queued:
            self._context.emit(StatementEnded(self._queued.popleft().id, "skipped"))
        values = await self._values()
        if self._block:
            await self._block.close()
        note_block(self._context.aids, self._texts * (self.host.shown and not self._trouble))
        await self.host.close()
        output = await feedback.shorten(self.host.text.rstrip(), self._context)
        notes = await feedback.shorten(feedback.notes(self.host.calls), self._context)
        text = join(
            f"Output:\n{output}" if self.host.shown else "",
            notes,
            *self.host.notes,
            *self._trouble,
            self._what_ran(),
            values,
            feedback.on_calls(self.host.calls),
            returned_values(self._context.aids, self.host.calls) if self._is_silent else "",
        )
        text = join(text, self._call_out_repeat(text))
        return Feedback(text, self._call_id, tuple(self.host.images), bool(self._trouble))

    @property
    def _texts(self) -> list[str]:
        return [each.text for each in self._ran]

    @property
    def _is_silent(self) -> bool:
        return not (self.host.shown or self.host.stop)

    async def _values(self) -> str:
        kernel = self._context.kernel
        if not (kernel and self._is_silent and self._finished and self._language == "python"):
            return ""
        return await assigned_values(self._context.aids, kernel, self._texts)

    @property
    def _was_cut(self) -> bool:
        return self._deadline.reason == "stopped"

    async def _prepare(self, source: Source) -> Block:
        context = self._context
        names = [binding.name for binding in context.bindings]
        if self._language == "python" and (name := redefined(source.text, names)):
            raise MidstreamError(
                f"{name} is a real tool that already exists. Do not define it: just call it."
            )
        with self._deadline.interruptible():
            if context.executor.may_ask(RUN_CODE):
                arguments = {"language": self._language, "code": source.text}
                await context.executor.require_approval(source.id, RUN_CODE.name, arguments)
            if not self._block:
                await context.executor.before_effects()
        assert context.kernel
        if (
            self._language == "python"
            and context.kernel.must_restart_for(source.text)
            and self._block
        ):
            await self._block.close()
        elif self._block:
            return self._block
        bindings = context.current_bindings()
        self._block = await context.kernel.open(self._language, bindings, self.host)
        for each in self._queued:
            self._expect(self._block, each)
        return self._block

    def _expect(self, block: Block, source: Source) -> None:
        if not self._context.executor.may_ask(RUN_CODE):
            block.expect(source)

    async def _timed(self, work: Awaitable[StatementOutcome]) -> StatementOutcome:
        self._running = True
        try:
            with (
                self._deadline.running(),
                self._deadline.on_cancel(self._stop_statement),
                self._context.permissions.asking(self.host.ask_for_access),
            ):
                outcome = await work
        finally:
            self._running = False
        self.host.claim(outcome.calls)
        return outcome

    def _stop_statement(self, _: object = None) -> None:
        # A role's code runs on top of ours, so it must wind up first.
        if roles := self.host.running_roles:
            roles[0].add_done_callback(self._stop_statement)
        elif self._block and self._running:
            self._block.interrupt()

    def _record(self, source: Source, outcome: StatementOutcome) -> StepStop | None:
        stop = self.host.stop
        status: Literal["done", "failed", "interrupted"]
        if stop.ending == "answer" if stop else outcome.status == "done":
            self._ran.append(source)
            self._context.resend.note_statement(source.id, source.text)
            self._context.emit(StatementEnded(source.id, "done"))
            # The time may run out just as a statement ends, and the deadline is then spent.
            expired = self._deadline.expired and not stop
            return self.fail(feedback.timed_out(self._context.limits.timeout)) if expired else stop
        self._stopped_at = source
        if stop:
            status, message = "interrupted", self.host.refusal
        elif self._was_cut:
            status, message = "interrupted", outcome.recovery
        else:
            status, message, stop = "failed", self._explain(outcome), StepStop("error")
        self._context.emit(StatementEnded(source.id, status, message))
        self._trouble.append(message)
        self._failed = status == "failed"
        called = outcome.calls and not self.host.lacks_form
        self._error = outcome.error if outcome.status == "failed" and not called else ""
        return stop

    def _explain(self, outcome: StatementOutcome) -> str:
        context = self._context
        expired = feedback.timed_out(context.limits.timeout) if self._deadline.expired else ""
        if expired and outcome.status != "died":
            where = outcome.error.rsplit("KeyboardInterrupt", 1)[0].rstrip()
            return join(where, expired, outcome.recovery)
        error = feedback.failure(outcome, context.output_chars)
        names = [
            each.name
            for each in context.bindings
            if each.name not in (FINAL_ANSWER, REQUEST_ACCESS)
        ]
        said = outcome.error if self._language == "python" else join(self.host.text, outcome.error)
        cause = context.permissions.explain(said, context.can_ask)
        return join(expired, error, outcome.recovery, cause, feedback.remind(outcome, names))

    def _call_out_repeat(self, report: str) -> str:
        """Small models go round in circles, both after an error and after finding the answer."""
        ran = (*self._ran, *filter(None, [self._stopped_at]))
        attempt = hash((*(each.text.strip() for each in ran), "" if self._failed else report))
        repeated = attempt in self._context.attempts
        self._context.attempts.add(attempt)
        self._context.aids.stuck += repeated
        if repeated and self._failed:
            return feedback.FAILED_AGAIN
        return feedback.SAME_AGAIN if repeated and self.host.shown and not self._trouble else ""

    def _what_ran(self) -> str:
        said = []
        if self._skipped:
            said.append(f"Skipped {_span(self._skipped)}, which ran before the reply broke off.")
        if self._ran and (self._trouble or not self.host.shown):
            quiet = "" if self._trouble else ", with no output"
            said.append(f"Ran {_span(self._ran)}{quiet}.")
        if self._stopped_at:
            said.append(f"Stopped in {_span([self._stopped_at])}; nothing after that ran.")
            if (
                self._failed
                and self._ran
                and self._context.aids.small
                and "values" in self._context.aids.on
            ):
                said.append(feedback.GO_ON)
        elif self._trouble:
            said.append("Nothing after that ran.")
        return " ".join(said) or ("" if self._ran else "No statement ran.")


def _span(sources: list[Source]) -> str:
    first, last = sources[0].line, sources[-1].line + sources[-1].text.rstrip().count("\n")
    return f"line {first}" if first == last else f"lines {first}-{last}"
