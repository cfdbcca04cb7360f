"""Code that no model is streaming, run as a step, so that the same rules and events apply."""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from midstream.messages import CallResult
from midstream.models.protocol import CallClosed, CallOpened, Delta, Request
from midstream.reply.pieces import Language
from midstream.runtime.builtins import RUN_CODE
from midstream.runtime.context import Scope, new_id
from midstream.runtime.feedback import Report, join
from midstream.runtime.step import Step, StepResult


@dataclass(frozen=True)
class _Typed:
    arguments: dict[str, str]

    async def stream(self, request: Request) -> AsyncIterator[Delta]:
        yield CallOpened(new_id(), RUN_CODE.name)
        yield CallClosed(json.dumps(self.arguments))


def typed_step(scope: Scope, code: str, language: Language = "python") -> Step:
    typed = _Typed({"language": language, "code": code})
    return Step(replace(scope, protocol="native"), typed, Request("", ()), 1)


def report_on(step: StepResult) -> Report:
    """The feedback that a model would get."""
    results = [p for each in step.messages for p in each.parts if isinstance(p, CallResult)]
    return Report(
        join(*(result.text for result in results)),
        images=tuple(image for result in results for image in result.images),
        failed=any(result.failed for result in results),
    )
