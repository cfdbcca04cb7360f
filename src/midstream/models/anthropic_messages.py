"""Anthropic's Messages format."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from hashlib import sha256

from midstream.messages import Call, CallResult, Image, Part, Reasoning, Text, Usage
from midstream.models.calls import PartialCall
from midstream.models.protocol import Delta, ModelError, Request, Thinking
from midstream.models.wire import Json, Target, Wire, turns, without_last_reasoning

_KEY = "messages"
_MAX_TOKENS = 32_000  # The format requires a limit.
_CACHE = {"cache_control": {"type": "ephemeral"}}
_LEGAL_ID = re.compile(r"[a-zA-Z0-9_-]+")


class Messages(Wire):
    path = "/v1/messages"

    def __init__(self, request: Request, target: Target, starts_in_think: bool) -> None:
        super().__init__(request, target, starts_in_think)
        self._blocks: dict[int, Json] = {}
        self._begun: dict[int, PartialCall] = {}
        self._counts: dict[str, int] = {}
        self._written: list[Json] = []
        """The reply's blocks, as the server wants them back after a pause."""
        self._counted = Counter[str]()
        """What the requests before a pause used."""

    def resumed(self) -> "Messages":
        self._counted.update(self._counts)
        self._counts, self._begun = {}, {}
        self.paused = self.whole = self.over = False
        return self

    def body(self) -> Json:
        request = self.request
        messages: list[Json] = []
        for turn in turns(request.messages):
            blocks = map(_block, without_last_reasoning(turn.parts))
            messages.append({"role": turn.role, "content": [block for block in blocks if block]})
        # The last mark writes the cache. The one before finds the previous step's entry even when
        # more blocks lie between them than the server looks back over.
        for message in messages[-1:-4:-2]:
            message["content"][-1] |= _CACHE
        if written := [each for each in self._written if each.get("text") != ""]:
            messages.append({"role": "assistant", "content": written})
        body: Json = {"messages": messages, "max_tokens": request.max_tokens or _MAX_TOKENS}
        if request.system.strip():
            body["system"] = [{"type": "text", "text": request.system, **_CACHE}]
        if request.tools:
            body["tools"] = [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "input_schema": {"type": "object", **tool.parameters},
                    **({"eager_input_streaming": True} if self.target.dialect.eager_input else {}),
                }
                for tool in request.tools
            ]
        return body

    def read(self, event: Json) -> Iterator[Delta]:
        match event.get("type"):
            case "content_block_delta":
                yield from self._grow(event["index"], event["delta"])
            case "content_block_start":
                yield from self._start(event["index"], event["content_block"])
            case "content_block_stop":
                yield from self._stop(event["index"])
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                if reason := event["delta"].get("stop_reason"):
                    self._end(reason, event["delta"].get("stop_details") or {})
            case "message_stop":
                self.whole = self.over = True

    def _end(self, reason: str, details: Json) -> None:
        if reason == "model_context_window_exceeded":
            raise ModelError("The reply filled the context window.", "overflow")
        if reason == "pause_turn" and not self._begun:
            self.whole = self.paused = True
        else:
            self.stop(reason, details.get("explanation") or "")

    def _start(self, index: int, block: Json) -> Iterator[Delta]:
        # A block also stops at the token limit, so only the next block proves a call whole.
        if self._begun and not self._blocks:
            yield from self.calls.settle()
        self._blocks[index] = block = {"text": "", **block} if block["type"] == "text" else block
        self._written.append(block)
        if block["type"] == "tool_use":
            self._begun[index] = self.calls.begin(block.get("id") or "", block["name"])
            yield from self.calls.advance()
        elif block.get("text"):
            yield from self.leaks.feed(block["text"])

    def _grow(self, index: int, delta: Json) -> Iterator[Delta]:
        match delta["type"]:
            case "text_delta":
                self._blocks[index]["text"] += delta["text"]
                yield from self.leaks.feed(delta["text"])
            case "input_json_delta" if index in self._begun:
                self._begun[index].add(delta["partial_json"])
                yield from self.calls.advance()
            case "input_json_delta":
                block = self._blocks[index]
                block["partial_json"] = block.get("partial_json", "") + delta["partial_json"]
            case "thinking_delta":
                block = self._blocks[index]
                block["thinking"] = block.get("thinking", "") + delta["thinking"]
                yield Thinking(delta["thinking"])
            case "signature_delta":
                self._blocks[index]["signature"] = delta["signature"]

    def _stop(self, index: int) -> Iterator[Delta]:
        block = self._blocks.pop(index, {"type": None})
        if block["type"] == "thinking":
            signed = {_KEY: {"signature": block["signature"]}} if block.get("signature") else {}
            yield Reasoning(block.get("thinking", ""), signed)
        elif block["type"] == "redacted_thinking":
            yield Reasoning("", {_KEY: {"data": block["data"]}})
        elif block["type"] == "tool_use" and block.get("input") and not self._begun[index].size:
            self._begun[index].add(json.dumps(block["input"]))
        elif str(block["type"]).endswith(("_tool_use", "_tool_result")):  # The provider ran it.
            if arguments := block.pop("partial_json", ""):
                block["input"] = json.loads(arguments)
            yield Reasoning("", {_KEY: {"block": block}})

    def _count(self, usage: Json | None) -> None:
        if not usage:
            return
        self._counts |= {name: count for name, count in usage.items() if isinstance(count, int)}
        counts = self._counted + Counter(self._counts)
        cached = counts["cache_read_input_tokens"]
        self.cache_written = counts["cache_creation_input_tokens"]
        read = counts["input_tokens"] + cached + self.cache_written
        self.usage = Usage(read, counts["output_tokens"], cached)


def _block(part: Part) -> Json:
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case Image():
            source = {"type": "base64", "media_type": part.media_type, "data": part.data}
            return {"type": "image", "source": source}
        case Call():
            call = {"id": _legal_id(part.id), "name": part.name, "input": part.arguments}
            return {"type": "tool_use", **call}
        case CallResult():
            text = Text(part.text if part.text.strip() else "(empty)")
            return {
                "type": "tool_result",
                "tool_use_id": _legal_id(part.call_id),
                "content": [_block(text), *map(_block, part.images)],
                "is_error": part.failed,
            }
        case Reasoning():
            seal = part.extra.get(_KEY, {})
            if "block" in seal:
                return dict(seal["block"])
            if "signature" in seal:
                return {"type": "thinking", "thinking": part.text, **seal}
            return {"type": "redacted_thinking", **seal} if seal else {}


def _legal_id(id: str) -> str:
    """Another provider may have made an id such as `functions.price:0`."""
    return id if _LEGAL_ID.fullmatch(id) else f"call_{sha256(id.encode()).hexdigest()[:24]}"
