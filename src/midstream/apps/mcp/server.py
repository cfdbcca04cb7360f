"""Answers a client's requests, on either transport and in any revision of the protocol."""

import asyncio
import time
from contextlib import suppress
from importlib.metadata import version
from typing import Any, Self

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from midstream.apps.mcp.calls import UNANSWERED, Call, Question, Start, result
from midstream.apps.mcp.kernels import Kernels
from midstream.apps.mcp.offer import ASK_AGENT, listed, run_code_listed
from midstream.apps.printable import printable
from midstream.apps.settings import Settings
from midstream.errors import MidstreamError
from midstream.runtime.builtins import RUN_CODE
from midstream.tools.invoke import Refusal, check
from midstream.tools.toolbox import Function

Context = ServerRequestContext[Any, Any]
Outcome = types.CallToolResult | types.InputRequiredResult

_PROGRESS_SECONDS = 1
_MAX_CALLS = 256


class Service:
    """Used with `async with`. `server` is the SDK's, for a transport to run."""

    def __init__(self, settings: Settings) -> None:
        self._kernels = Kernels(settings)
        self._calls: set[Call] = set()
        self._tools: list[types.Tool] = []
        self._toolbox: dict[str, Function] = {}
        self.server: Server[Any] = Server(
            "midstream",
            title="Midstream",
            version=version("midstream"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )

    async def __aenter__(self) -> Self:
        kernels = self._kernels
        await kernels.open()
        if kernels.agent.code:
            self._tools.append(run_code_listed(str(kernels.agent.workspace), kernels.tools))
        if kernels.has_model:
            self._tools.append(listed(ASK_AGENT))
        taken = [tool.name for tool in self._tools]
        self._toolbox = {
            each.name: each
            for each in kernels.tools
            if isinstance(each, Function) and each.name not in taken
        }
        self._tools += map(listed, self._toolbox.values())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop_calls()
        await self._kernels.close()

    async def stop_calls(self) -> None:
        for call in self._calls:
            call.stop("The server is shutting down, so the call was stopped part of the way.")
        await asyncio.gather(*(call.task for call in self._calls), return_exceptions=True)

    async def _list_tools(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=self._tools)

    async def _call_tool(self, context: Context, request: types.CallToolRequestParams) -> Outcome:
        try:
            call = self._go_on(request) if request.request_state else self._begin(context, request)
        except (MidstreamError, Refusal) as error:
            return result(str(error), failed=True)
        try:
            return await _follow(context, call)
        except BaseException:
            call.stop()
            raise

    def _begin(self, context: Context, request: types.CallToolRequestParams) -> Call:
        if request.name not in (names := [tool.name for tool in self._tools]):
            problem = f"There is no tool {request.name!r}. There are: {', '.join(names)}."
            raise MCPError(types.INVALID_PARAMS, problem)
        start = _start(request.name, request.arguments or {}, self._toolbox)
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
        raise MidstreamError(UNANSWERED)


def _start(tool: str, arguments: dict[str, Any], toolbox: dict[str, Function]) -> Start:
    if function := toolbox.get(tool):
        check(function, arguments)
        return lambda chat: chat.execute(function.statement(arguments), remember=False)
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
    return call.result


async def _elicit(context: Context, question: Question) -> None:
    """Before 2026-07-28, a server sends a request of its own."""
    reply, form = None, question.form
    with suppress(MCPError, ValueError):
        reply = await context.session.elicit_form(
            form.message, form.requested_schema, context.request_id
        )
    question.answer(reply)
