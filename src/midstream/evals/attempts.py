"""One attempt at one task, in a fresh workspace, and the verdict on it."""

import json
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

from midstream import Result, Sandbox
from midstream.agent import Agent
from midstream.errors import MidstreamError
from midstream.evals.answers import matches
from midstream.evals.checker import check
from midstream.evals.setups import Setup
from midstream.evals.tasks import Task
from midstream.evals.workspace import folder_with
from midstream.events import Event, Status, StepEnded, TaskEnded
from midstream.live import as_json
from midstream.text import clip, describe

_DETAIL_CHARS = 2_000


@dataclass(frozen=True, kw_only=True)
class Attempt:
    task: str
    """Its id."""
    setup: str
    """`"a"`, or `"b"` for the one compared against it."""
    repeat: int
    """From 0."""
    status: Status = "failed"
    """`"failed"` is a fault of the provider or the machine, which says nothing of the agent."""
    success: bool | None = None
    """`None` after a fault, or where an environment gives only metrics."""
    answer: Any = None
    detail: str = ""
    """Why it did not succeed."""
    steps: int = 0
    """Model replies, those of roles included."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    seconds: float = 0
    """The agent's own, without the kernel's start or the checker."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The environment's."""
    conversation: str = ""
    """Its id in the log, if it was logged."""

    @property
    def key(self) -> tuple[str, str, int]:
        return self.task, self.setup, self.repeat

    @property
    def is_fault(self) -> bool:
        return self.status == "failed"


def faulted(attempt: Attempt, error: Exception) -> Attempt:
    said = str(error) if isinstance(error, MidstreamError) else describe(error)
    return replace(attempt, status="failed", success=None, detail=clip(said, _DETAIL_CHARS))


async def make_attempt(setup: Setup, task: Task, attempt: Attempt) -> Attempt:
    """Fill in `attempt`, which so far only says which one it is."""
    try:
        with folder_with(task.files) as workspace:
            agent = setup.agent_for(task, workspace)
            attempt, result = await _converse(agent, task, attempt)
            if attempt.is_fault:
                return attempt
            verdicts = _verdicts(task, result, attempt)
            if task.checker is not None:
                sandbox, limits = agent.sandbox or Sandbox(), agent.limits
                wrong = await check(task.checker, attempt.answer, workspace, sandbox, limits)
                verdicts.append(wrong)
    except Exception as error:
        return faulted(attempt, error)
    detail = " ".join(filter(None, dict.fromkeys([result.detail, *verdicts])))
    success = not any(verdicts) if verdicts else None
    return replace(attempt, success=success, detail=clip(detail, _DETAIL_CHARS))


async def _converse(agent: Agent, task: Task, attempt: Attempt) -> tuple[Attempt, Result]:
    seed = attempt.repeat if task.seed is None else task.seed
    async with agent.conversation(seed=seed) as chat, aclosing(chat.send(task.task)) as events:
        began = time.monotonic()
        watched = [event async for event in events if isinstance(event, StepEnded | TaskEnded)]
        seconds = time.monotonic() - began
    result = chat.result
    assert result
    fault = _fault(result, watched)
    metrics = result.outcome.metrics if result.outcome else {}
    return replace(
        attempt,
        status="failed" if fault else result.status,
        answer=strict_json(as_json(result.answer)),
        detail=fault,
        steps=sum(isinstance(event, StepEnded) for event in watched),
        input_tokens=result.usage.input_tokens,
        output_tokens=result.usage.output_tokens,
        cost=result.usage.cost,
        seconds=round(seconds, 3),
        metrics={k: v for k, v in strict_json(as_json(metrics)).items() if v is not None},
        conversation=result.conversation if agent.log else "",
    ), result


def _fault(result: Result, events: Sequence[Event]) -> str:
    """A fault can also hide in a role's call, or in a limit that retries used up."""
    for event in events:
        if isinstance(event, TaskEnded) and event.status == "failed":
            return event.detail or "The task ended on a fault."
    dropped = any(isinstance(event, StepEnded) and event.ending == "dropped" for event in events)
    if dropped and result.status == "limit":
        return f"Requests to the model failed. {result.detail}"
    return ""


def _verdicts(task: Task, result: Result, attempt: Attempt) -> list[str]:
    """From the answer and the environment: what each finds wrong, or ""."""
    verdicts = []
    if task.answer is not None and result.status != "answered":
        verdicts.append(result.detail or "There was no answer.")
    elif task.answer is not None:
        given = clip(repr(attempt.answer), 200)
        right = matches(attempt.answer, task.answer)
        verdicts.append("" if right else f"Expected {task.answer!r}, not {given}.")
    if result.outcome and result.outcome.success is not None:
        verdicts.append("" if result.outcome.success else "The environment's goal was not met.")
    return verdicts


def strict_json(value: Any) -> Any:
    """With null for NaN and the infinities, which JSON lacks."""
    return json.loads(json.dumps(value), parse_constant=lambda _: None)
