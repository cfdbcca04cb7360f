"""Other frameworks' tool objects. Each is known by its class's module, so none is a dependency."""

import asyncio
import inspect
import json
from collections.abc import Callable
from copy import copy
from importlib import import_module
from typing import Any, NamedTuple

from midstream.errors import MidstreamError
from midstream.tools.context import Context
from midstream.util.threads import call


class Adapted(NamedTuple):
    function: Callable[..., Any]
    name: str
    description: str
    parameters: dict[str, Any]
    approve: bool | Callable[..., Any] = False


def is_foreign(value: object) -> bool:
    return _adapter(value) is not None


def adapt(value: object) -> Adapted | None:
    adapter = _adapter(value)
    return adapter(value) if adapter else None


def _adapter(value: object) -> Callable[[Any], Adapted] | None:
    kinds = ((kind.__module__.partition(".")[0], kind.__name__) for kind in type(value).__mro__)
    return next((_ADAPTERS[kind] for kind in kinds if kind in _ADAPTERS), None)


def _langchain(theirs: Any) -> Adapted:
    async def run(**arguments: Any) -> Any:
        return await theirs.ainvoke(arguments)

    offered = import_module("langchain_core.utils.function_calling").convert_to_openai_tool(theirs)
    return Adapted(run, theirs.name, theirs.description, offered["function"]["parameters"])


def _pydantic_ai(theirs: Any) -> Adapted:
    _refuse_guards(theirs, prepare=theirs.prepare)
    framework, schema = import_module("pydantic_ai"), theirs.function_schema

    async def run(_ctx: Context, **arguments: Any) -> Any:
        context = framework.RunContext(
            deps=_ctx.deps,
            model=None,
            usage=framework.RunUsage(),
            tool_name=theirs.name,
            tool_call_id=_ctx.call_id,
            tool_call_approved=theirs.requires_approval,
        )
        values = schema.validator.validate_json(json.dumps(arguments))
        if check := getattr(theirs, "args_validator", None):
            await call(lambda: check(context, **values))
        return await asyncio.wait_for(schema.call(values, context), theirs.timeout)

    description = theirs.description or ""
    return Adapted(run, theirs.name, description, schema.json_schema, theirs.requires_approval)


def _agents_sdk(theirs: Any) -> Adapted:
    _refuse_guards(
        theirs,
        is_enabled=theirs.is_enabled is not True,
        tool_input_guardrails=theirs.tool_input_guardrails,
        tool_output_guardrails=theirs.tool_output_guardrails,
    )
    # By default it returns an error as text, which code would take for a result.
    raising = import_module("agents.tool").set_function_tool_failure_error_function(
        copy(theirs), None
    )

    def context(ours: Context, arguments: dict[str, Any]) -> Any:
        return import_module("agents.tool_context").ToolContext(
            ours.deps,
            tool_name=theirs.name,
            tool_call_id=ours.call_id,
            tool_arguments=json.dumps(arguments),
        )

    async def run(_ctx: Context, **arguments: Any) -> Any:
        running = raising.on_invoke_tool(context(_ctx, arguments), json.dumps(arguments))
        return await asyncio.wait_for(running, theirs.timeout_seconds)

    async def needs_approval(_ctx: Context, **arguments: Any) -> Any:
        asks = theirs.needs_approval(context(_ctx, arguments), arguments, _ctx.call_id)
        return await asks if inspect.isawaitable(asks) else asks

    # Its strict schema requires even the arguments that have defaults.
    schema = dict(theirs.params_json_schema)
    known = schema.get("properties", {})
    schema["required"] = [k for k in schema.get("required", ()) if "default" not in known[k]]
    approve = needs_approval if callable(theirs.needs_approval) else theirs.needs_approval
    return Adapted(run, theirs.name, theirs.description, schema, approve)


def _smolagents(theirs: Any) -> Adapted:
    def run(**arguments: Any) -> Any:
        return theirs(**arguments)

    known = {
        name: {k: v for k, v in each.items() if k != "type" or v not in ("any", "image", "audio")}
        for name, each in theirs.inputs.items()
    }
    required = [name for name, each in known.items() if not each.get("nullable")]
    schema = {"type": "object", "properties": known, "required": required}
    return Adapted(run, theirs.name, theirs.description, schema)


def _refuse_guards(theirs: Any, **guards: object) -> None:
    """They need that framework's own run, and a guard must never be skipped in silence."""
    if named := [name for name, guard in guards.items() if guard]:
        raise MidstreamError(
            f"The tool {theirs.name} has {named[0]}=, which only its own framework can run. "
            "Move that check to the agent's around_call=."
        )


_ADAPTERS = {
    ("langchain_core", "BaseTool"): _langchain,
    ("pydantic_ai", "Tool"): _pydantic_ai,
    ("agents", "FunctionTool"): _agents_sdk,
    ("smolagents", "Tool"): _smolagents,
}
