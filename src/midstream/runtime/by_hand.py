"""A person's own code, as a task of one step."""

from midstream.errors import MidstreamError
from midstream.events import Status, TaskStarted
from midstream.reply.pieces import Language
from midstream.runtime.agent_run import Actor
from midstream.runtime.budget import Budget
from midstream.runtime.result import Result
from midstream.runtime.user_code import report_on, typed_step


class ByHand:
    """Its answer is the feedback that a model would get, or the value of `final_answer`."""

    def __init__(self, actor: Actor, code: str, language: Language, remember: bool) -> None:
        if actor.scope.kernel is None:
            raise MidstreamError("This agent runs no code, as it was made with code=False.")
        self.budget = Budget(actor.scope.limits, lambda why: self.stop("limit", why), None)
        self._actor, self._code, self._language = actor, code, language
        self._remember = remember
        self._end: tuple[Status, str] | None = None
        actor.budget = self.budget
        actor.emit(TaskStarted(code, model=""))
        self._step = typed_step(actor.fresh_scope(), code, language)

    async def run(self) -> Result:
        step = await self._step.run(0)
        report = report_on(step)
        if self._remember:
            code = f"```{self._language}\n{self._code.rstrip()}\n```"
            self._actor.history.tell(f"I ran this myself:\n{code}\n{report.text}")
        status, detail = self._end or ("answered", "")
        if not self._end and report.failed:
            status, detail = "failed", report.text
        answer = step.answer if step.ending == "answer" else report.text
        return Result(answer, status, self.budget.usage, detail)

    def stop(self, status: Status, detail: str) -> None:
        self._end = self._end or (status, detail)
        self._step.cut("person")
