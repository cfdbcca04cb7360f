"""Asking a model one thing, as the loop would."""

import json
from contextlib import aclosing
from dataclasses import dataclass, field

from midstream.messages import Call, CallResult, Message, Reasoning, Text, ToolSpec, Usage
from midstream.models import CallClosed, CallGrew, CallOpened, Request

PRICE = ToolSpec(
    "price",
    "Latest price.",
    {"type": "object", "properties": {"ticker": {"type": "string"}, "days": {"type": "integer"}}},
)


def user(*parts):
    return Message("user", tuple(Text(part) if isinstance(part, str) else part for part in parts))


def request(*messages, tools=(), system="Be brief.", max_tokens=None):
    return Request(system, messages or (user("Hello."),), tuple(tools), max_tokens)


@dataclass
class Reply:
    deltas: list = field(default_factory=list)

    def of(self, kind):
        return [delta for delta in self.deltas if isinstance(delta, kind)]

    @property
    def text(self):
        return "".join(getattr(delta, "text", delta) for delta in self.of(str | Text))

    @property
    def usage(self):
        return self.of(Usage)[-1]

    @property
    def raw_calls(self):
        """The closed calls. Reading them checks that they came one at a time."""
        calls, opened = [], None
        for delta in self.of(CallOpened | CallGrew | CallClosed):
            assert (opened is None) == isinstance(delta, CallOpened)
            if isinstance(delta, CallOpened):
                opened = delta
            elif isinstance(delta, CallClosed):
                calls.append((opened.name, delta.arguments))
                opened = None
        ids = [delta.id for delta in self.of(CallOpened)]
        assert all(ids) and len(set(ids)) == len(ids)
        return calls

    @property
    def calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.raw_calls]

    @property
    def message(self):
        parts = []
        for delta in self.deltas:
            if isinstance(delta, str | Text):
                text = Text(delta) if isinstance(delta, str) else delta
                before = parts.pop().text if parts and isinstance(parts[-1], Text) else ""
                parts.append(Text(before + text.text, text.extra))
            elif isinstance(delta, Reasoning):
                parts.append(delta)
            elif isinstance(delta, CallOpened):
                opened = delta
            elif isinstance(delta, CallClosed):
                parts.append(Call(opened.id, opened.name, json.loads(delta.arguments), delta.extra))
        return Message("assistant", tuple(parts))

    def results(self, text="42", **fields):
        return user(*(CallResult(call.id, text, **fields) for call in self.of(CallOpened)))


async def ask(model, *messages, into=None, **fields):
    reply = into or Reply()
    async with aclosing(model.stream(request(*messages, **fields))) as deltas:
        async for delta in deltas:
            reply.deltas.append(delta)
    return reply
