"""The one loop: take steps until there is an answer. The agent and each of its roles run it."""

import asyncio
import math
from collections.abc import Coroutine
from contextlib import closing
from functools import partial
from typing import Any

from midstream.environment import Outcome
from midstream.errors import MidstreamError
from midstream.events import Notice, Status, StepEnded, StepStarted
from midstream.kernel.tasks import start_soon
from midstream.models.protocol import Model, ModelError
from midstream.plural import counted
from midstream.runtime import feedback
from midstream.runtime.answers import typed_answer, unfenced_answer
from midstream.runtime.briefing import Briefing
from midstream.runtime.budget import Budget
from midstream.runtime.compaction import compact, is_full
from midstream.runtime.context import Scope
from midstream.runtime.history import History
from midstream.runtime.result import Result
from midstream.runtime.step import Step, StepResult
from midstream.runtime.timer import Timer
from midstream.runtime.user_code import report_on, typed_step
from midstream.runtime.view import View
from midstream.tools.invoke import Refusal
from midstream.tools.tool import Tool

_RETRY_SECONDS = (0.2, 1.0, 4.0)


class Loop:
    """One task, whose words are already in the history."""

    def __init__(
        self,
        task: str,
        scope: Scope,
        model: Model,
        history: History,
        briefing: Briefing,
        typed_final_answer: Tool | None,
        caller: Budget | None,
        view: View | None,
    ) -> None:
        self.budget = Budget(scope.limits, lambda why: self.stop("limit", why), caller)
        self._task, self._scope, self._model, self._history = task, scope, model, history
        self._briefing, self._typed_final_answer, self._view = briefing, typed_final_answer, view
        self._step: Step | None = None
        self._chore: asyncio.Task[Any] | None = None
        self._notes: list[str] = []
        self._end: tuple[Status, Any, str] | None = None
        self._faults = 0

    async def run(self) -> Result:
        limits = self._scope.limits
        out_of_time = partial(self.stop, "limit", f"The limit of {limits.seconds} s was reached.")
        with closing(Timer(limits.seconds or math.inf, out_of_time)):
            for number in range(1, limits.steps + 1):
                self.budget.check()
                await self._look()
                if not self._end and is_full(self._history, self._model, limits):
                    await self._compact(overflowed=False)
                self._pass_on_notes()
                if self._end:
                    break
                await self._respond_to(await self._take_step(number))
        self.stop("limit", f"The limit of {counted(limits.steps, 'step')} was reached.")
        self._pass_on_notes()
        assert self._end
        status, answer, detail = self._end
        try:
            outcome = await self._judge(status, answer)
        except MidstreamError as error:
            status, detail, outcome = "failed", str(error), None
        return Result(answer, status, self.budget.usage, detail, outcome=outcome)

    def correct(self, note: str) -> None:
        """Cut the reply, and go on with a person's note."""
        self._notes.append(note)
        if self._step:
            self._step.cut("person")

    def stop(self, status: Status, detail: str, answer: Any = None) -> None:
        """End the task, now. The first reason stands."""
        self._end = self._end or (status, answer, detail)
        if self._step:
            self._step.cut("person" if status == "cut" else "limit")
        if self._chore:
            self._chore.cancel()

    async def _take_step(self, number: int) -> StepResult:
        scope, history = self._scope, self._history
        request = history.request(scope.limits.reply_tokens)
        self._step = Step(scope, self._model, request, self.budget.reply_chars())
        scope.emit(StepStarted(number))
        try:
            step = await self._step.run(history.tokens)
        finally:
            self._step = None
        history.tokens = max(history.tokens, step.usage.input_tokens)
        history.add(*step.messages)
        self.budget.spend(step.usage)
        scope.emit(StepEnded(number, step.ending, step.usage))
        if number == 1 and self.budget.unpriced and not step.error:
            scope.emit(Notice("The cost limit has no effect: this model has no price.", "warning"))
        return step

    async def _respond_to(self, step: StepResult) -> None:
        if self._view and self._view.is_over:
            await self._look()
            last = self._view.seen
            self.stop("answered", "", last.text if last and not self._typed_final_answer else None)
            return
        if step.error:
            await self._recover(step.error, progressed=step.acted)
            return
        self._faults = 0
        text = step.prose.strip()
        if self._notes:
            return  # a person's correction outranks an answer that crossed it
        if step.ending == "answer":
            self.stop("answered", "", step.answer)
        elif step.ending == "limit" and not step.acted:
            self.stop("limit", "The reply ran into a token limit or a content filter.", text)
        elif step.ending == "finished" and not step.acted:
            code = self._view.as_code(text) if self._view else None
            await (self._run_translated(code) if code else self._take_as_answer(text))

    async def _run_translated(self, code: str) -> None:
        """Run a reply that was an action in the environment's own notation."""
        if self._end:
            return
        self._step = typed_step(self._scope, code)
        try:
            step = await self._step.run(0)
        finally:
            self._step = None
        report = report_on(step)
        self._history.tell(report.text, report.images)
        await self._respond_to(step)

    async def _look(self) -> None:
        if self._view:
            await self._unless_stopped(self._view.look())

    async def _judge(self, status: Status, answer: Any) -> Outcome | None:
        if not self._view or status in ("cut", "failed"):
            return None
        gave_answer = status == "answered" and not self._view.is_over
        return await self._view.judge(answer if gave_answer else None)

    async def _take_as_answer(self, text: str) -> None:
        if not text:
            self._history.tell(feedback.EMPTY)
            return
        try:
            answer = unfenced_answer(text, self._scope)
            if self._typed_final_answer:
                answer = await typed_answer(answer, self._typed_final_answer)
        except Refusal as refusal:
            self._history.tell(refusal.message)
        else:
            self.stop("answered", "", answer)

    async def _recover(self, error: ModelError, *, progressed: bool) -> None:
        self._faults = 1 if progressed else self._faults + 1
        if error.kind == "fatal" or self._faults > len(_RETRY_SECONDS):
            self.stop("failed", str(error))
        elif error.kind == "overflow":
            await self._compact(overflowed=True)
        else:
            self._scope.emit(Notice(f"{error} Trying again.", "warning"))
            await self._unless_stopped(asyncio.sleep(_RETRY_SECONDS[self._faults - 1]))

    async def _compact(self, *, overflowed: bool) -> None:
        texts = self._task, self._history, self._briefing
        work = compact(*texts, self._model, self._scope, self.budget, overflowed)
        await self._unless_stopped(work)
        if self._view:
            self._view.seen = None
            await self._look()

    async def _unless_stopped(self, work: Coroutine[Any, Any, None]) -> None:
        self._chore = chore = start_soon(work)
        if self._end:
            chore.cancel()
        await asyncio.wait([chore])
        self._chore = None
        try:
            if not chore.cancelled():
                chore.result()
        except MidstreamError as error:
            self.stop("failed", str(error))

    def _pass_on_notes(self) -> None:
        while self._notes:
            self._history.tell(self._notes.pop(0))
