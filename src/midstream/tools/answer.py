"""Answers a response's tool calls, for people who keep their own loop."""

import asyncio
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from midstream.messages import CallResult, Image
from midstream.text import describe
from midstream.tools.approval import Approve
from midstream.tools.context import Abort
from midstream.tools.decode import truncated
from midstream.tools.executor import CallRecord, Deferred, Denied, ToolExecutor, scrubbed
from midstream.tools.repair import Ready, Refused, repair_call
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet
from midstream.tools.wire import SentCall, read_reply
from midstream.util.threads import wait_for

_MAX_OVERLAP = 16


@dataclass
class _Job:
    """One member of a call, and what came of it."""

    call_id: str
    member: Ready | Refused
    value: Any = None
    images: tuple[Image, ...] = ()
    error: str | None = None

    @property
    def overlaps(self) -> bool:
        member = self.member
        return isinstance(member, Refused) or (member.tool.read_only and not member.tool.approve)


def answer_calls(
    response: Any, tools: Iterable[Callable[..., Any]], *, approve: Approve | None = None
) -> list[dict[str, Any]]:
    """Repair and run the tool calls of a response. Returns one output for each call id.

    The response is an SDK object or a dict, from Chat Completions, Responses, Assistants or
    Anthropic Messages, and the outputs are in that API's shape. A call that is refused or that
    raises gets an output which says why.
    """
    return wait_for(aanswer_calls(response, tools, approve=approve))


async def aanswer_calls(
    response: Any, tools: Iterable[Callable[..., Any]], *, approve: Approve | None = None
) -> list[dict[str, Any]]:
    """`answer_calls`, to be awaited."""
    reply = read_reply(response)
    toolset = ToolSet(each if isinstance(each, Tool) else Tool(each) for each in tools)
    by_id: dict[str, list[_Job]] = {}
    jobs: list[_Job] = []
    # Some servers send a call twice, and some give two calls one id.
    for call in {repr(call): call for call in reply.calls()}.values():
        members = [_Job(call.id, member) for member in _members(call, toolset)]
        by_id.setdefault(call.id, []).extend(members)
        jobs += members
    executor = ToolExecutor(approvers=[approve] if approve else [])
    slots = asyncio.Semaphore(_MAX_OVERLAP)

    async def run(job: _Job) -> None:
        async with slots:
            await _run(job, executor)

    for overlaps, batch in groupby(jobs, key=lambda job: job.overlaps):
        if overlaps:
            await asyncio.gather(*map(run, batch))
        else:
            for job in batch:
                await run(job)
    return [reply.output(_result(call_id, members)) for call_id, members in by_id.items()]


def as_history(response: Any) -> list[dict[str, Any]]:
    """A response as the messages or items to put in your history, before its outputs.

    Providers reject some calls that their own models make. Here each has a legal name, an id of
    its own, and arguments that are a JSON object. All else is unchanged.
    """
    return read_reply(response).history()


def _members(call: SentCall, tools: ToolSet) -> tuple[Ready | Refused, ...]:
    if call.unfinished:
        refusal = truncated()
        return (Refused(call.name, refusal.cause, refusal.message),)
    return repair_call(call.name, call.arguments, tools).members


async def _run(job: _Job, executor: ToolExecutor) -> None:
    if isinstance(job.member, Refused):
        job.error = job.member.message
        return
    try:
        result = await executor.execute(
            CallRecord(job.member.tool, job.member.arguments, id=job.call_id)
        )
    except Abort:
        raise
    except (Denied, Deferred) as refusal:
        job.error = str(refusal)
    except Exception as error:
        job.error = scrubbed(describe(error))
    else:
        job.value, job.images = result.value, result.images


def _result(call_id: str, jobs: list[_Job]) -> CallResult:
    """A lone call's value as it is, and those of several as a list in the order asked."""
    if len(jobs) == 1:
        value = jobs[0].value if jobs[0].error is None else f"Error: {jobs[0].error}"
    else:
        value = [
            {"tool": job.member.name if isinstance(job.member, Refused) else job.member.tool.name}
            | ({"result": job.value} if job.error is None else {"error": job.error})
            for job in jobs
        ]
    return CallResult(
        call_id,
        value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False),
        tuple(image for job in jobs for image in job.images),
        failed=all(job.error is not None for job in jobs),
    )
