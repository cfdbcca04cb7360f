"""A person's own code, run as one step, so that the same rules and events apply."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from midstream.conversation.actor import Actor
from midstream.conversation.budget import Budget
from midstream.conversation.result import Result
from midstream.errors import MidstreamError
from midstream.events import Status, TaskStarted
from midstream.messages import CallResult
from midstream.models.protocol import CallClosed, CallOpened, Delta, Request
from midstream.reply.pieces import Language
from midstream.step.builtins import RUN_CODE
from midstream.step.feedback import join
from midstream.step.scope import new_id
from midstream.step.step import Step


@dataclass(frozen=True)
class _Typed:
    arguments: dict[str, str]

    async def stream(self, request: Request) -> AsyncIterator[Delta]:
        yield CallOpened(new_id(), RUN_CODE.name)
        yield CallClosed(json.dumps(self.arguments))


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
        typed = _Typed({"language": language, "code": code})
        self._step = Step(
            replace(actor.fresh_scope(), protocol="native"), typed, Request("", ()), 1
        )

    async def run(self) -> Result:
        step = await self._step.run(0)
        results = [p for each in step.messages for p in each.parts if isinstance(p, CallResult)]
        report = join(*(result.text for result in results))
        if self._remember:
            self._actor.history.tell(
                f"I ran this myself:\n```{self._language}\n{self._code.rstrip()}\n```\n{report}"
            )
        status, detail = self._end or ("answered", "")
        if not self._end and any(result.failed for result in results):
            status, detail = "failed", report
        answer = step.answer if step.ending == "answer" else report
        return Result(answer, status, self.budget.usage, detail)

    def stop(self, status: Status, detail: str) -> None:
        self._end = self._end or (status, detail)
        self._step.cut("person")
