"""OpenTelemetry spans for agents, model calls and tools, by the GenAI semantic conventions.

They are derived from events, and hold no prompts, arguments or results.
"""

import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from midstream.events import (
    CallEnded,
    CallStarted,
    Event,
    ReplyEnded,
    StepEnded,
    StepStarted,
    TaskEnded,
    TaskStarted,
)
from midstream.messages import Usage
from midstream.tools.executor import CallRecord

if TYPE_CHECKING:
    from opentelemetry.trace import Span

_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini", "azure": "azure.ai.openai"}


def tracer(conversation: str, agent: str) -> "Tracer | None":
    """A tracer, if the program uses OpenTelemetry. One that has not imported it does not."""
    return Tracer(conversation, agent) if "opentelemetry.trace" in sys.modules else None


class Tracer:
    """Opens and ends a span for each task, step and call that it observes."""

    def __init__(self, conversation: str, agent: str) -> None:
        from opentelemetry import trace

        self._tracer = trace.get_tracer("midstream")
        self._conversation, self._agent = conversation, agent
        self._open: dict[tuple[str, str | None], Span] = {}
        self._models: dict[str | None, dict[str, str]] = {}
        self._replied: dict[str | None, float] = {}

    def observe(self, event: Event) -> None:
        task = event.parent
        match event:
            case TaskStarted():
                provider, _, model = event.model.partition(":")
                self._models[task] = {
                    "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
                    "gen_ai.request.model": model or provider,
                }
                name = event.roles[-1] if event.roles else self._agent
                about = {"gen_ai.agent.name": name, **self._models[task]}
                self._start(("invoke_agent", task), name, ("execute_tool", task), event, about)
            case StepStarted():
                about = self._models[task]
                model = about["gen_ai.request.model"]
                self._start(("chat", task), model, ("invoke_agent", task), event, about)
            case CallStarted(id, tool):
                about = {"gen_ai.tool.name": tool, "gen_ai.tool.call.id": id}
                self._start(("execute_tool", id), tool, ("invoke_agent", task), event, about)
            case ReplyEnded():
                self._replied[task] = event.time
            case StepEnded(_, ending, usage):
                time = self._replied.pop(task, event.time)
                found = _usage(usage) | {"gen_ai.response.finish_reasons": [ending]}
                self._end(("chat", task), time, ending if ending == "dropped" else None, found)
            case CallEnded(id, status):
                self._end(
                    ("execute_tool", id), event.time, None if status == "done" else status, {}
                )
            case TaskEnded(status, _, usage):
                self._models.pop(task, None)
                error = status if status == "failed" else None
                self._end(("invoke_agent", task), event.time, error, _usage(usage))

    async def around_call(self, call: CallRecord, proceed: Callable[[], Awaitable[Any]]) -> Any:
        """Nest the tool's own spans under its call's. An exception's text stays out of the span."""
        from opentelemetry.trace import use_span

        span = self._open["execute_tool", call.id]
        with use_span(span, record_exception=False, set_status_on_exception=False):
            return await proceed()

    def _start(
        self,
        key: tuple[str, str | None],
        subject: str,
        parent: tuple[str, str | None],
        event: Event,
        attributes: dict[str, str],
    ) -> None:
        from opentelemetry.trace import SpanKind, set_span_in_context

        operation = key[0]
        self._open[key] = self._tracer.start_span(
            f"{operation} {subject}",
            set_span_in_context(self._open[parent]) if parent in self._open else None,
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            {"gen_ai.operation.name": operation, "gen_ai.conversation.id": self._conversation}
            | attributes,
            start_time=int(event.time * 1e9),
        )

    def _end(
        self, key: tuple[str, str | None], time: float, error: str | None, found: dict[str, Any]
    ) -> None:
        from opentelemetry.trace import StatusCode

        if span := self._open.pop(key, None):
            span.set_attributes(found)
            if error:
                span.set_attribute("error.type", error)
                span.set_status(StatusCode.ERROR)
            span.end(int(time * 1e9))


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
    }
