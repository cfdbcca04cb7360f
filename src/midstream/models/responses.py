"""OpenAI's Responses format, without state on the server."""

import json
from collections.abc import Iterator

from midstream.messages import Call, CallResult, Image, Message, Reasoning, Text, Usage
from midstream.models.calls import PartialCall
from midstream.models.failures import stream_failure
from midstream.models.protocol import COMMENTARY, Delta, Request, Thinking, Truncated
from midstream.models.wire import Json, Target, Wire, data_url, turns, without_last_reasoning

_KEY = "responses"
_LEAST_OUTPUT_TOKENS = 16


class Responses(Wire):
    path = "/responses"

    def __init__(self, request: Request, target: Target, starts_in_think: bool) -> None:
        super().__init__(request, target, starts_in_think)
        self._begun: dict[str | None, PartialCall] = {}
        self._message: Json = {}

    def body(self) -> Json:
        request = self.request
        items: list[Json] = []
        for turn in turns(request.messages):
            items += _user(turn) if turn.role == "user" else _assistant(turn)
        body: Json = {"input": items, "store": False}
        if request.system:
            body["instructions"] = request.system
        if request.tools:
            # Strict mode, the default, would make every optional argument required.
            body["tools"] = [
                {
                    "type": "function",
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters,
                    "strict": False,
                }
                for tool in request.tools
            ]
        if request.max_tokens:
            body["max_output_tokens"] = max(request.max_tokens, _LEAST_OUTPUT_TOKENS)
        return body

    def read(self, event: Json) -> Iterator[Delta]:
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                yield from self._text(event["delta"])
            case "response.function_call_arguments.delta":
                self._begun[event.get("item_id")].add(event["delta"])
                yield from self.calls.advance()
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                yield Thinking(event["delta"])
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                yield Thinking("\n\n")
            case "response.output_item.added":
                yield from self._item_added(event["item"])
            case "response.output_item.done":
                yield from self._item_done(event["item"])
            case "response.completed" | "response.incomplete":
                self._end(event["response"], event["type"] == "response.incomplete")
            case "response.failed":
                raise stream_failure(event["response"].get("error") or "the response failed")
            case "error":
                raise stream_failure(event)

    def _text(self, text: str) -> Iterator[Delta]:
        for delta in self.leaks.feed(text):
            yield Text(delta, self._message) if isinstance(delta, str) else delta

    def _item_added(self, item: Json) -> Iterator[Delta]:
        if item["type"] == "function_call":
            call = self.calls.begin(item.get("call_id") or "", item["name"])
            call.extra[_KEY] = _pick(item, "id")
            self._begun[item.get("id")] = call
            yield from self.calls.advance()
        elif item["type"] == "message":
            if self._message:
                yield from self._text("\n\n")
            self._message = {_KEY: _pick(item, "id", "phase")}
            if item.get("phase") == "commentary":
                self._message[COMMENTARY] = True

    def _item_done(self, item: Json) -> Iterator[Delta]:
        if item["type"] == "function_call":
            if item.get("id") not in self._begun:
                yield from self._item_added(item)
            if item.get("status") == "incomplete":
                self.truncated = Truncated()
            else:
                self._begun[item.get("id")].conclude(item.get("arguments") or "")
                yield from self.calls.advance()
        elif item["type"] == "reasoning":
            pieces = item.get("summary") or item.get("content") or []
            sealed = _pick(item, "type", "id", "summary", "encrypted_content")
            extra = {_KEY: {"summary": [], **sealed}} if item.get("encrypted_content") else {}
            yield Reasoning("\n\n".join(piece["text"] for piece in pieces), extra)
        elif item["type"] == "image_generation_call" and item.get("result"):
            yield Image(f"image/{item.get('output_format') or 'png'}", item["result"])

    def _end(self, response: Json, incomplete: bool) -> None:
        self.whole = self.over = True
        if usage := response.get("usage"):
            details = usage.get("input_tokens_details") or {}
            cached = details.get("cached_tokens") or 0
            self.usage = Usage(usage["input_tokens"], usage["output_tokens"], cached)
            self.cache_written = details.get("cache_write_tokens") or 0
        # Ollama and llama.cpp report a reply that ran into its limit as completed.
        limit = response.get("max_output_tokens") or self.request.max_tokens
        if incomplete or response.get("status") not in (None, "completed"):
            self.truncated = None  # The response's own reason outranks an item's.
            self.stop((response.get("incomplete_details") or {}).get("reason") or "incomplete")
            self.truncated = self.truncated or Truncated("other")
        elif limit and self.usage and self.usage.output_tokens >= limit:
            self.truncated = Truncated()


def _pick(item: Json, *keys: str) -> Json:
    return {key: item[key] for key in keys if item.get(key)}


def _assistant(turn: Message) -> Iterator[Json]:
    """An item's id ties it to the reasoning before it, so it is sent only with that reasoning."""
    reasoned, sent_ids = False, set()
    for part in without_last_reasoning(turn.parts):
        kept = dict(part.extra.get(_KEY, {})) if isinstance(part, Text | Call | Reasoning) else {}
        if isinstance(part, Reasoning):
            reasoned = reasoned or bool(kept)
            yield from [kept] if kept else []
            continue
        if not reasoned or kept.get("id") in sent_ids:
            kept.pop("id", None)
        sent_ids.add(kept.get("id"))
        if isinstance(part, Call):
            arguments = json.dumps(part.arguments, ensure_ascii=False)
            call = {"call_id": part.id, "name": part.name, "arguments": arguments}
            yield {"type": "function_call", **call, **kept}
        elif isinstance(part, Text):
            message = {"type": "message", "role": "assistant", "content": part.text, **kept}
            if "id" in kept:
                content = [{"type": "output_text", "text": part.text, "annotations": []}]
                message |= {"content": content, "status": "completed"}
            yield message


def _user(turn: Message) -> Iterator[Json]:
    for part in turn.parts:
        if isinstance(part, CallResult):
            mixed = [_content(Text(part.text)), *map(_content, part.images)]
            output = mixed if part.images else part.text
            yield {"type": "function_call_output", "call_id": part.call_id, "output": output}
    if content := [_content(part) for part in turn.parts if isinstance(part, Text | Image)]:
        yield {"type": "message", "role": "user", "content": content}


def _content(part: Text | Image) -> Json:
    if isinstance(part, Text):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}
