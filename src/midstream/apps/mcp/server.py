"""Answers a client's requests, on either transport and in any revision of the protocol."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from midstream.apps.mcp.calls import Call, Question, Start, result
from midstream.apps.mcp.kernels import Kernels
from midstream.apps.mcp.offer import ASK_AGENT, listed, run_code_listed
from midstream.apps.printable import printable
from midstream.apps.settings import Settings
from midstream.errors import MidstreamError
from midstream.step.builtins import RUN_CODE
from midstream.tools.invoke import Refusal, check

Context = ServerRequestContext[Any, Any]
Outcome = types.CallToolResult | types.InputRequiredResult

_PROGRESS_SECONDS = 1
_MAX_CALLS = 256
_UNANSWERED = (
    "The call was stopped at a request for approval that was not answered in time. "
    "What came before that has run, so do not send all of it again."
)


@asynccontextmanager
async def open_server(settings: Settings) -> AsyncIterator[Server[Any]]:
    async with Kernels(settings) as kernels:
        handlers = _Handlers(kernels)
        try:
            yield Server(
                "midstream",
                title="Midstream",
                version=version("midstream"),
                on_list_tools=handlers.list_tools,
                on_call_tool=handlers.call_tool,
            )
        finally:
            await handlers.stop()


class _Handlers:
    def __init__(self, kernels: Kernels) -> None:
        self._kernels = kernels
        self._calls: set[Call] = set()
        self._tools = [listed(ASK_AGENT)] if kernels.has_model else []
        if kernels.agent.code:
            self._tools.insert(0, run_code_listed(str(kernels.agent.workspace), kernels.tools))

    async def stop(self) -> None:
        tasks = [call.task for call in self._calls]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools)

    async def call_tool(self, context: Context, request: types.CallToolRequestParams) -> Outcome:
        try:
            call = self._go_on(request) if request.request_state else self._begin(context, request)
        except (MidstreamError, Refusal) as error:
            return result(str(error), failed=True)
        try:
            return await _follow(context, call)
        except BaseException:
            call.task.cancel()
            raise

    def _begin(self, context: Context, request: types.CallToolRequestParams) -> Call:
        if request.name not in (names := [tool.name for tool in self._tools]):
            problem = f"There is no tool {request.name!r}. There are: {', '.join(names)}."
            raise MCPError(types.INVALID_PARAMS, problem)
        start = _start(request.name, request.arguments or {})
        if len(self._calls) >= _MAX_CALLS:
            raise MidstreamError(f"{_MAX_CALLS} calls are under way. Wait for some to end.")
        name = context.request.query_params.get("kernel", "") if context.request else ""
        call = Call(self._kernels.get(name), start, can_ask=_takes_forms(context))
        self._calls.add(call)
        call.task.add_done_callback(lambda _: self._calls.discard(call))
        return call

    def _go_on(self, request: types.CallToolRequestParams) -> Call:
        """The client sends the whole call again with its answer. None of it is run again."""
        for call in self._calls:
            if call.question and call.question.token == request.request_state:
                call.question.answer((request.input_responses or {}).get("approval"))
                return call
        raise MidstreamError(_UNANSWERED)


def _start(tool: str, arguments: dict[str, Any]) -> Start:
    if tool == RUN_CODE.name:
        check(RUN_CODE, arguments)
        return lambda chat: chat.execute(**arguments, remember=False)
    check(ASK_AGENT, arguments)
    return lambda chat: chat.send(arguments["task"])


def _takes_forms(context: Context) -> bool:
    able = context.session.client_capabilities
    asks = able.elicitation if able else None
    # Before there were two modes, an empty object meant forms.
    return asks is not None and (asks.form is not None or asks.url is None)


async def _follow(context: Context, call: Call) -> Outcome:
    """Report progress and pass on questions, until the call ends or the request must."""
    async with asyncio.TaskGroup() as questions:
        asking: list[asyncio.Task[None]] = []
        while not call.task.done():
            call.news.clear()
            if (question := call.question) and not question.asked:
                question.asked = True
                if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    return types.InputRequiredResult(
                        input_requests={"approval": types.ElicitRequest(params=question.form)},
                        request_state=question.token,
                    )
                asking.append(questions.create_task(_elicit(context, question)))
            try:
                await asyncio.wait_for(call.news.wait(), _PROGRESS_SECONDS)
            except TimeoutError:
                seconds = round(time.monotonic() - call.began, 1)
                await context.session.report_progress(seconds, message=printable(call.doing))
        for task in asking:
            task.cancel()
    return result(_UNANSWERED, failed=True) if call.task.cancelled() else call.task.result()


async def _elicit(context: Context, question: Question) -> None:
    """Before 2026-07-28, a server sends a request of its own."""
    reply, form = None, question.form
    with suppress(MCPError, ValueError):
        reply = await context.session.elicit_form(
            form.message, form.requested_schema, context.request_id
        )
    question.answer(reply)
