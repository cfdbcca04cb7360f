"""The one loop: take steps until the task ends. The agent and each of its roles run it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from midstream.cancellation import Cancelled
from midstream.deadline import Deadline
from midstream.errors import MidstreamError
from midstream.events import Notice, Steered, StepEnded, StepStarted
from midstream.messages import Call, Message
from midstream.models.protocol import Model, ModelError, ToolsRefused
from midstream.runtime import feedback
from midstream.runtime.answers import AnswerChecker
from midstream.runtime.catalog import ToolCatalog
from midstream.runtime.compaction import compact, is_full
from midstream.runtime.context import StepContext
from midstream.runtime.extension import Extension
from midstream.runtime.history import History
from midstream.runtime.result import TaskStop
from midstream.runtime.retry import Retries
from midstream.runtime.step import Step, StepResult
from midstream.runtime.task import Task
from midstream.runtime.user_code import code_step, feedback_on
from midstream.tools.context import Abort
from midstream.tools.invoke import Refusal
from midstream.util.plural import counted

T = TypeVar("T")

_MOST_TRUNCATIONS = 3
_MOST_REPEATS = 4


@dataclass(kw_only=True)
class AgentLoop:
    """Runs one task, whose words are already in the history, until its token is cancelled."""

    task: Task
    context: StepContext
    model: Model
    history: History
    catalog: ToolCatalog
    answers: AnswerChecker
    extension: Extension
    retries: Retries
    refit: Callable[[bool], Awaitable[tuple[StepContext, ToolCatalog] | None]]
    """Gathers the tools again if they have changed or, given `True`, if the server refuses them."""
    news: list[str]
    """What has happened outside any step, to tell the model before its next request."""
    may_store: bool
    """Whether the conversation is logged, so that a model may keep its prompt's cache on disk."""
    resumes: bool = False
    """Whether the next reply goes on from one that broke off, and may repeat parts of it."""
    replied: bool = False
    """Whether the history holds any reply to the task."""

    _requests: int = 0
    _steps: int = 0
    _truncations: int = 0
    _latest: list[int] = field(default_factory=list)
    """A hash of each of the latest steps that acted."""

    async def run(self) -> None:
        task, limits = self.task, self.context.limits
        deadline = Deadline(limits.seconds)
        out_of_time = partial(task.stop, "limit", f"The limit of {limits.seconds} s was reached.")
        with deadline.running(), deadline.on_cancel(out_of_time):
            while await self._prepare_step():
                await self._respond_to(await self._take_step())
        self._pass_on_notes()
        if not self.replied and task.ending.status != "waiting":
            self.history.tell(feedback.UNANSWERED)
        task.outcome = await self.extension.after_task(task.ending, self.context)

    async def _prepare_step(self) -> bool:
        """Bring the history up to date. Returns whether there is to be another step."""
        task, limits = self.task, self.context.limits
        await self.context.catch_up()
        if limits.steps and self._steps >= limits.steps and not task.notes:
            task.stop("limit", f"The limit of {counted(limits.steps, 'step')} was reached.")
        task.budget.check()
        await self._unless_stopped(self.retries.wait)
        await self._refit(tools_refused=False)
        await self._look()
        if is_full(self.history, self.model, limits):
            await self._compact(overflowed=False)
        self._pass_on_notes()
        return not task.token.cancelled

    async def _take_step(self) -> StepResult:
        context, history, budget = self.context, self.history, self.task.budget
        self._requests += 1
        context.resend.begin_reply(after_break=self.resumes)
        request = history.request(context.limits.reply_tokens, may_store=self.may_store)
        context.emit(StepStarted(self._requests))
        step = await self._run(Step(context, self.model, request, budget))
        self._steps += step.acted or not step.error  # A request that failed uses no step.
        self.replied |= bool(step.messages)
        self.resumes = step.ending == "dropped" or step.truncated is not None
        history.tokens = max(history.tokens, step.usage.input_tokens)
        history.add(*step.messages)
        budget.spend(step.usage)
        context.emit(StepEnded(self._requests, step.ending, step.usage))
        if self._steps == 1 and budget.unpriced and not step.error:
            context.emit(
                Notice("The cost limit has no effect: this model has no price.", "warning")
            )
        await context.catch_up()
        return step

    async def _run(self, step: Step) -> StepResult:
        self.task.step = step
        try:
            return await step.run(self.history.tokens)
        finally:
            self.task.step = None

    async def _respond_to(self, step: StepResult) -> None:
        task, text = self.task, step.prose.strip()
        after_step = partial(self.extension.after_step, self.history, self.context)
        if stop := await self._unless_stopped(after_step):
            task.token.cancel(stop)
        if task.token.cancelled:
            return
        if step.error:
            await self._recover(step.error, progressed=step.acted)
            return
        self.retries.reset()
        self._stop_if_stuck(step)
        if step.ending == "waiting":
            task.stop("waiting", "It waits for an approval.")
        elif task.notes:
            return  # A person's note outranks an answer that crossed it.
        elif step.ending == "answer":
            task.stop("answered", "", step.answer)
        elif step.ending == "finished" and not step.acted:
            code = self.extension.as_code(text) if self.context.kernel else None
            await (self._run_translated(code) if code else self._take_as_answer(text))

    def _stop_if_stuck(self, step: StepResult) -> None:
        """Asking again would cost the same, and bring the same."""
        if cut := step.truncated:
            self._truncations = 0 if step.progressed else self._truncations + 1
            if cut.reason == "filter" or not step.acted:
                self.task.stop("limit", feedback.why_truncated(cut), step.prose.strip())
            elif self._truncations >= _MOST_TRUNCATIONS:
                times = f"That happened {_MOST_TRUNCATIONS} times running."
                self.task.stop("limit", f"{feedback.why_truncated(cut)} {times}")
            return
        self._truncations = 0
        text = "\n".join(map(_comparable, step.messages))
        # Polling repeats itself on purpose, and in an environment the same action moves on.
        exempt = "sleep" in text or self.extension.tools or self.task.notes or not step.acted
        self._latest = [] if exempt else [*self._latest[1 - _MOST_REPEATS :], hash(text)]
        if self._latest.count(hash(text)) == _MOST_REPEATS:
            why = f"The model took the same step {_MOST_REPEATS} times, with the same outcome."
            self.task.stop("limit", why)

    async def _run_translated(self, code: str) -> None:
        """Run a reply that was an action in an extension's own notation."""
        step = await self._run(code_step(self.context, code))
        told = feedback_on(step)
        self.history.tell(told.text, told.images)
        await self._respond_to(step)

    async def _take_as_answer(self, text: str) -> None:
        if not text:
            self.history.tell(feedback.EMPTY)
            return
        try:
            with self.task.token.interruptible():
                answer = await self.answers.from_text(text, self.context)
        except Refusal as refusal:
            self.history.tell(refusal.message)
        except Abort as error:
            self.context.abort(error)
        except Cancelled:
            pass
        else:
            self.task.stop("answered", "", answer)

    async def _recover(self, error: ModelError, *, progressed: bool) -> None:
        if progressed:
            self.retries.reset()
        if isinstance(error, ToolsRefused) and await self._refit(tools_refused=True):
            self.context.emit(Notice("The server takes no tools, so code goes in fences instead."))
        elif not self.retries.allow(error):
            self.task.fail(error)
        elif error.kind == "overflow":
            await self._compact(overflowed=True)

    async def _refit(self, *, tools_refused: bool) -> bool:
        if fitted := await self.refit(tools_refused):
            self.context, self.catalog = replace(fitted[0], resend=self.context.resend), fitted[1]
        return bool(fitted)

    async def _look(self) -> None:
        await self._unless_stopped(partial(self.extension.before_step, self.history, self.context))

    async def _compact(self, *, overflowed: bool) -> None:
        parts = self.task.text, self.history, self.catalog, self.model, self.context
        await self._unless_stopped(partial(compact, *parts, self.task.budget, overflowed))
        await self._look()

    async def _unless_stopped(self, work: Callable[[], Awaitable[T]]) -> T | None:
        try:
            with self.task.token.interruptible():
                return await work()
        except Cancelled:
            pass
        except MidstreamError as error:
            self.task.token.cancel(TaskStop("failed", str(error), cause=error))
        return None

    def _pass_on_notes(self) -> None:
        while self.news:
            self.history.tell(self.news.pop(0))
        while self.task.notes:
            self.context.emit(Steered(self.task.notes[0]))
            self.history.tell(self.task.notes.pop(0))


def _comparable(message: Message) -> str:
    """Without the calls' ids, which differ each time."""
    calls = (part for part in message.parts if isinstance(part, Call))
    return message.text + "".join(f"{call.name}{call.arguments}" for call in calls)
