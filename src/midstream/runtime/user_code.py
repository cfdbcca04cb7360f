"""Runs code that no model is streaming as a step, so that the same rules and events apply."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from midstream.ids import new_id
from midstream.messages import CallResult
from midstream.models.protocol import CallClosed, CallOpened, Delta, Request
from midstream.reply.pieces import Language
from midstream.runtime.builtins import RUN_CODE
from midstream.runtime.context import Feedback, StepContext
from midstream.runtime.step import Step, StepResult
from midstream.text import join


@dataclass(frozen=True)
class _FixedReply:
    arguments: dict[str, str]

    async def stream(self, request: Request) -> AsyncIterator[Delta]:
        yield CallOpened(new_id(), RUN_CODE.name)
        yield CallClosed(json.dumps(self.arguments))


def code_step(context: StepContext, code: str, language: Language = "python") -> Step:
    reply = _FixedReply({"language": language, "code": code})
    return Step(replace(context, protocol="native"), reply, Request("", ()), None)


def feedback_on(step: StepResult) -> Feedback:
    """All that a model would be told about the code."""
    results = [p for each in step.messages for p in each.parts if isinstance(p, CallResult)]
    return Feedback(
        join(*(result.text for result in results)),
        images=tuple(image for result in results for image in result.images),
        failed=any(result.failed for result in results),
    )
