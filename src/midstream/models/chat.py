"""Chat Completions, as OpenAI, Azure, OpenRouter, Gemini and most local servers speak it."""

import json
import re
from collections.abc import Iterator
from typing import Any

from midstream.messages import Call, CallResult, Image, Message, Reasoning, Text, ToolSpec, Usage
from midstream.models.calls import PartialCall
from midstream.models.failures import stream_failure
from midstream.models.protocol import Delta, Request, Thinking
from midstream.models.wire import Json, Target, Wire, data_url, turns

_FAILURES = ("error", "abort", "insufficient_system_resource")
_PLAIN_FIELDS = {"role", "content"}
_REASONING_FIELDS = ("reasoning_content", "reasoning")
_DATA_URL = re.compile(r"data:([^;,]+);base64,(.*)", re.DOTALL)


def function_tool(tool: ToolSpec) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


class Chat(Wire):
    """Extras are kept under the provider's prefix, as each seals reasoning in its own way."""

    path = "/chat/completions"

    def __init__(self, request: Request, target: Target, starts_in_think: bool) -> None:
        super().__init__(request, target, starts_in_think)
        self._begun: list[tuple[Any, PartialCall]] = []
        self._thought: list[str] = []
        self._seal: Json = {}

    def body(self) -> Json:
        request, dialect = self.request, self.target.dialect
        messages: list[Json] = []
        if request.system:
            messages.append({"role": "system", "content": request.system})
        for turn in turns(request.messages):
            if len(turn.parts) == 1 and isinstance(only := turn.parts[0], Text):
                messages.append({"role": turn.role, "content": only.text})
            else:
                messages += _user(turn) if turn.role == "user" else [self._assistant(turn)]
        if dialect.always_reasoning:
            for message in (each for each in messages if each["role"] == "assistant"):
                message.setdefault("reasoning_content", "")
        if dialect.cache_marks:
            _mark_for_cache(messages[0], messages[-1])
        body: Json = {"messages": messages}
        if dialect.asks_for_usage:
            body["stream_options"] = {"include_usage": True}
        if request.tools:
            body["tools"] = [function_tool(tool) for tool in request.tools]
        if request.max_tokens:
            body[dialect.limit_field] = request.max_tokens
        return body

    def _assistant(self, turn: Message) -> Json:
        prefix, dialect = self.target.prefix, self.target.dialect
        message: Json = {"role": "assistant", "content": turn.text}
        calls = [
            {
                "id": part.id,
                "type": "function",
                "function": {
                    "name": part.name,
                    "arguments": json.dumps(part.arguments, ensure_ascii=False),
                },
                **part.extra.get(prefix, {}),
            }
            for part in turn.parts
            if isinstance(part, Call)
        ]
        if calls:
            message["tool_calls"] = calls
            if dialect.unsigned_call:
                calls[0].setdefault("extra_content", dialect.unsigned_call)
        for part in turn.parts:
            if not isinstance(part, Reasoning):
                continue
            for key, value in part.extra.get(prefix, {}).items():
                if key == "reasoning_details":
                    message[key] = [*message.get(key, []), *value]
                elif key != "field":
                    message[key] = value
                elif calls or dialect.always_reasoning:  # Most want it only while calls go on.
                    message[value] = message.get(value, "") + part.text
        return message

    def read(self, event: Json) -> Iterator[Delta]:
        if usage := event.get("usage"):
            self._count(usage)
        for choice in (event.get("choices") or [])[:1]:
            reason = choice.get("finish_reason")
            if reason in _FAILURES:
                raise stream_failure(choice.get("error") or f"the reply ended on {reason!r}")
            if delta := choice.get("delta"):
                yield from self._read_delta(delta)
            if reason:
                self.stop(reason)

    def finish(self) -> Iterator[Delta]:
        if not self.truncated:
            yield from self._end_reasoning()
        yield from super().finish()

    def _count(self, usage: Json) -> None:
        details = usage.get("prompt_tokens_details") or {}
        read = usage.get("prompt_tokens") or 0
        # Gemini counts reasoning in the total alone.
        written = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - read)
        cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
        cost = usage["cost"] if isinstance(usage.get("cost"), int | float) else None
        self.usage = Usage(read, written, cached, cost)
        self.cache_written = details.get("cache_write_tokens") or 0

    def _read_delta(self, delta: Json) -> Iterator[Delta]:
        content = delta.get("content")
        is_plain = isinstance(content, str) and delta.keys() <= _PLAIN_FIELDS
        if is_plain and content and not (self._thought or self._seal):
            return self.leaks.feed(content)  # Nearly every token is of this kind.
        return self._read_mixed(delta)

    def _read_mixed(self, delta: Json) -> Iterator[Delta]:
        yield from self._read_reasoning(delta)
        content = delta.get("content") or delta.get("refusal") or []
        for part in [{"text": content}] if isinstance(content, str) else content:
            if thinking := part.get("thinking"):
                pieces = [thinking] if isinstance(thinking, str) else [p["text"] for p in thinking]
                yield self._think("".join(pieces))
            elif text := part.get("text"):
                yield from self._end_reasoning()
                yield from self.leaks.feed(text)
        for image in delta.get("images") or []:
            if url := _DATA_URL.fullmatch(image["image_url"]["url"]):
                yield Image(url[1], url[2])
        for fragment in delta.get("tool_calls") or []:
            yield from self._end_reasoning()
            self._add(fragment)
            yield from self.calls.advance()

    def _read_reasoning(self, delta: Json) -> Iterator[Delta]:
        for field in _REASONING_FIELDS:
            if text := delta.get(field):
                self._seal["field"] = field
                yield self._think(text)
                break
        for detail in delta.get("reasoning_details") or []:
            _join_detail(self._seal.setdefault("reasoning_details", []), detail)
        if "google" in (signed := delta.get("extra_content") or {}):
            self._seal["extra_content"] = signed

    def _think(self, text: str) -> Thinking:
        self._thought.append(text)
        return Thinking(text)

    def _end_reasoning(self) -> Iterator[Delta]:
        if self._thought or self._seal:
            if "reasoning_details" in self._seal:
                self._seal.pop("field", None)
            yield Reasoning("".join(self._thought), {self.target.prefix: self._seal})
            self._thought, self._seal = [], {}

    def _add(self, fragment: Json) -> None:
        function = fragment.get("function") or {}
        index, id, name = (
            fragment.get("index"),
            fragment.get("id") or "",
            function.get("name") or "",
        )
        text = function.get("arguments")
        text = text if isinstance(text, str) else "" if text is None else json.dumps(text)
        call = self._continued(index, id, name)
        if call is None or _begins_another(call, id, name, text):
            call = self.calls.begin(id, name)
            self._begun.append((index, call))
        call.name = call.name or name
        call.add(text)
        if signed := fragment.get("extra_content"):
            call.extra[self.target.prefix] = {"extra_content": signed}

    def _continued(self, index: Any, id: str, name: str) -> PartialCall | None:
        """The call that a fragment most likely belongs to."""
        here = [call for at, call in self._begun if at == index or index is None]
        if not here and not id and not name:
            here = [call for _, call in self._begun]
        matching = [call for call in here if id and call.id == id] or here
        return matching[-1] if matching else None


def _begins_another(call: PartialCall, id: str, name: str, text: str) -> bool:
    """Servers reuse indexes, and repeat, drop or change ids. Only a name can start a call."""
    if not name or not call.name:
        return False
    if name != call.name:
        return True
    if id and id != call.id:
        return not text or text.startswith("{") or call.whole
    if call.id:
        return text.startswith("{") and call.whole and call.arguments not in (text, "{}")
    return call.whole


def _join_detail(details: list[Json], detail: Json) -> None:
    """OpenRouter streams a reasoning block in pieces, and wants it back whole."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
    last = details[-1] if details else {}
    if key and all(last.get(same) == detail.get(same) for same in ("type", "index")):
        text = (last.get(key) or "") + (detail.get(key) or "")
        last.update({name: value for name, value in detail.items() if value}, **{key: text})
    else:
        details.append(detail)


def _user(turn: Message) -> Iterator[Json]:
    content: list[Json] = []
    for part in turn.parts:
        if isinstance(part, CallResult):
            yield {"role": "tool", "tool_call_id": part.call_id, "content": part.text or "(empty)"}
            content += map(_image, part.images)  # A tool message holds text alone.
        elif isinstance(part, Text):
            content.append({"type": "text", "text": part.text})
        elif isinstance(part, Image):
            content.append(_image(part))
    if any(part["type"] != "text" for part in content):
        yield {"role": "user", "content": content}
    elif content:
        yield {"role": "user", "content": "\n\n".join(part["text"] for part in content)}


def _image(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": data_url(image)}}


def _mark_for_cache(*messages: Json) -> None:
    for message in messages:
        if isinstance(message["content"], str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        message["content"][-1]["cache_control"] = {"type": "ephemeral"}
