"""The server's side of each wire format: what it sends, and what it refuses."""

import base64
import json
import re
import struct
import zlib
from itertools import chain

LEGAL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
LEGAL_KEY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
CLIENT_OPTIONS = {"api_key", "max_retries", "timeout", "extra_headers", "extra_body", "extra_query"}
INPUT_TOKENS, CACHED_TOKENS = 100, 40


def nodes(value):
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from nodes(each)


def lacks_items(node):
    return node.get("type") == "array" and not isinstance(node.get("items"), dict)


class Wire:
    media_type = b"text/event-stream"

    def __init__(self, body, number, seals):
        self.body, self.number, self.seals = body, number, seals
        self.calls = 0
        self.index, self.block = -1, None
        self.ending = None

    def fault(self):
        return next(chain(self.common_faults(), self.faults()), None)

    def common_faults(self):
        for key in CLIENT_OPTIONS & self.body.keys():
            yield f"Unknown parameter: {key!r}."
        for tool in self.body.get("tools", []):
            schema = tool.get("input_schema") or tool.get("function", tool).get("parameters")
            if schema is None:
                continue  # It is one of the provider's own.
            if schema.get("type") != "object" or schema.keys() & {"anyOf", "oneOf", "allOf"}:
                yield "A tool's schema must be a plain object at the top level."
            if "input_schema" in tool and not all(
                map(LEGAL_KEY.fullmatch, schema.get("properties", {}))
            ):
                yield f"Property keys should match pattern {LEGAL_KEY.pattern}."
            if "input_schema" not in tool and any(map(lacks_items, nodes(schema))):
                yield "Invalid schema for function: array schema missing items."

    def call_id(self, wanted):
        self.calls += 1
        return wanted or f"call_{self.number}_{self.calls}"

    def seal(self, text):
        seal = f"seal-{len(self.seals)}"
        self.seals[seal] = text
        return seal

    @staticmethod
    def event(type, **fields):
        return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode()

    @staticmethod
    def call_faults(turns, offered):
        """`turns` holds ("call", id, name), ("result", id, None) and (role, None, None)."""
        seen, unanswered = set(), set()
        for kind, id, _ in [*turns, ("end", None, None)]:
            if kind == "call":
                if not id or id in seen:
                    yield f"The call id {id!r} is empty or used twice."
                seen.add(id)
                unanswered.add(id)
            elif kind == "result":
                if id not in unanswered:
                    yield f"The result {id!r} answers no call."
                unanswered.discard(id)
            elif unanswered:
                yield f"The calls {sorted(unanswered)} have no result."
        for name in [*offered, *(name for kind, _, name in turns if kind == "call")]:
            if not LEGAL_NAME.fullmatch(name):
                yield f"The tool name {name!r} does not match the pattern."
        if not turns or turns[-1][0] not in ("user", "result"):
            yield "The conversation must end with a user message: prefill is not supported."


class Chat(Wire):
    def faults(self):
        turns = []
        for message in self.body["messages"]:
            if message["role"] == "tool":
                turns.append(("result", message["tool_call_id"], None))
                continue
            turns.append((message["role"], None, None))
            if not (message.get("content") or message.get("tool_calls")):
                yield "A message is empty."
            wants_reasoning = "deepseek" in self.body["model"] and message["role"] == "assistant"
            if wants_reasoning and "reasoning_content" not in message:
                yield "The `reasoning_content` in the thinking mode must be passed back to the API."
            for call in message.get("tool_calls", []):
                turns.append(("call", call["id"], call["function"]["name"]))
                if not isinstance(call["function"]["arguments"], str):
                    yield "Arguments must be a string."
        offered = [tool["function"]["name"] for tool in self.body.get("tools", [])]
        yield from self.call_faults(turns, offered)

    def chunk(self, delta, finish=None, **fields):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
        head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "toy"}
        return f"data: {json.dumps({**head, 'choices': choices, **fields})}\n\n".encode()

    def start(self):
        return self.chunk({"role": "assistant"})

    def text(self, text):
        return self.chunk({"content": text})

    def think(self, text):
        return self.chunk({"reasoning_content": text})

    def call(self, id, name, pieces):
        at = {"index": self.calls}
        head = {"id": self.call_id(id), "type": "function"}
        function = {"name": name, "arguments": ""}
        yield self.chunk({"tool_calls": [{**at, **head, "function": function}]})
        for piece in pieces:
            yield self.chunk({"tool_calls": [{**at, "function": {"arguments": piece}}]})

    def end(self, tokens, limited):
        reason = "length" if limited else "tool_calls" if self.calls else "stop"
        data = self.chunk({}, self.ending.reason if self.ending else reason)
        if self.body.get("stream_options", {}).get("include_usage"):
            usage = {
                "prompt_tokens": INPUT_TOKENS,
                "completion_tokens": tokens,
                "total_tokens": INPUT_TOKENS + tokens,
                "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
            }
            data += self.chunk(None, usage=usage)
        return data + b"data: [DONE]\n\n"


class Messages(Wire):
    def faults(self):
        turns = []
        if json.dumps(self.body).count('"cache_control":') > 4:
            yield "A maximum of 4 blocks with cache_control may be provided."
        for message in self.body["messages"]:
            blocks = message["content"]
            blocks = [{"type": "text", "text": blocks}] if isinstance(blocks, str) else blocks
            if not blocks:
                yield "A message is empty."
            if message["role"] == "assistant":
                turns.append(("assistant", None, None))
            for block in blocks:
                yield from self.block_faults(block)
                if block["type"] == "tool_use":
                    turns.append(("call", block["id"], block["name"]))
                elif block["type"] == "tool_result":
                    turns.append(("result", block["tool_use_id"], None))
                elif message["role"] == "user":
                    turns.append(("user", None, None))
        if "max_tokens" not in self.body:
            yield "max_tokens: Field required."
        if turns and turns[-1][0] == "assistant":
            last = self.body["messages"][-1]["content"][-1]
            turns += [("user", None, None)] * (last["type"] == "server_tool_use")  # A paused turn.
        yield from self.call_faults(turns, [tool["name"] for tool in self.body.get("tools", [])])

    def block_faults(self, block):
        if block["type"] == "text" and not block["text"].strip():
            yield "Text content blocks must contain non-whitespace text."
        if block["type"] == "thinking" and self.seals.get(block["signature"]) != block["thinking"]:
            yield "Invalid `signature` in `thinking` block."
        if block["type"] == "tool_use" and not LEGAL_NAME.fullmatch(block["id"]):
            yield "The tool_use id does not match the pattern."

    def start(self):
        usage = {
            "input_tokens": INPUT_TOKENS - CACHED_TOKENS,
            "cache_read_input_tokens": CACHED_TOKENS,
            "output_tokens": 1,
        }
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "toy"}
        return self.event("message_start", message={**message, "content": [], "usage": usage})

    def enter(self, block):
        """End the open block, and start this one."""
        data = b""
        if self.block and self.block["type"] == "thinking":
            data += self.delta("signature_delta", signature=self.seal(self.block["thinking"]))
        if self.block:
            data += self.event("content_block_stop", index=self.index)
        self.index, self.block = self.index + 1, block
        if block:
            data += self.event("content_block_start", index=self.index, content_block=block)
        return data

    def delta(self, type, **fields):
        return self.event("content_block_delta", index=self.index, delta={"type": type, **fields})

    def grow(self, kind, text):
        data = b"" if self.block and kind in self.block else self.enter({"type": kind, kind: ""})
        self.block[kind] += text
        return data + self.delta(f"{kind}_delta", **{kind: text})

    def text(self, text):
        return self.grow("text", text)

    def think(self, text):
        return self.grow("thinking", text)

    def call(self, id, name, pieces):
        yield self.enter({"type": "tool_use", "id": self.call_id(id), "name": name, "input": {}})
        for piece in pieces:
            yield self.delta("input_json_delta", partial_json=piece)

    def end(self, tokens, limited):
        delta = {
            "stop_reason": "max_tokens" if limited else "tool_use" if self.calls else "end_turn"
        }
        if self.ending:
            details = {"type": "refusal", "explanation": self.ending.explanation}
            delta = {"stop_reason": self.ending.reason, "stop_details": details}
        ending = self.event("message_delta", delta=delta, usage={"output_tokens": tokens})
        return self.enter(None) + ending + self.event("message_stop")


class Responses(Wire):
    def faults(self):
        turns, items = [], self.body["input"]
        items = [{"role": "user", "content": items}] if isinstance(items, str) else items
        ids = [item["id"] for item in items if "id" in item]
        if len(ids) != len(set(ids)):
            yield "Duplicate item found."
        for item, after in zip(items, [*items[1:], {}], strict=True):
            match item.get("type", "message"):
                case "function_call":
                    turns.append(("call", item["call_id"], item["name"]))
                case "function_call_output":
                    turns.append(("result", item["call_id"], None))
                case "reasoning" if item.get("encrypted_content") not in self.seals:
                    yield "The encrypted content could not be verified."
                case "reasoning" if after.get("role") == "user" or "output" in after:
                    yield "A reasoning item was provided without its required following item."
                case "message" if not item["content"]:
                    yield "A message is empty."
                case "message" if item["role"] != "assistant" or turns[-1][0] != "call":
                    turns.append((item["role"], None, None))
        offered = [tool["name"] for tool in self.body.get("tools", []) if "name" in tool]
        yield from self.call_faults(turns, offered)

    def response(self, status, **fields):
        head = {"id": "resp_1", "object": "response", "created_at": 1, "model": "toy"}
        return {**head, "status": status, "output": self.output, **fields}

    def start(self):
        self.output, self.written = [], ""
        return self.event("response.created", response=self.response("in_progress"))

    def enter(self, item, status="completed"):
        """End the open item, and start this one."""
        data = b""
        if self.block:
            self.output.append({**self.block, **self.filling(), "status": status})
            data += self.event(
                "response.output_item.done", output_index=self.index, item=self.output[-1]
            )
        self.index, self.written = self.index + 1, ""
        self.block = item and {"id": f"item_{self.number}_{self.index}", **item}
        if item:
            data += self.event(
                "response.output_item.added", output_index=self.index, item=self.block
            )
        return data

    def filling(self):
        if self.block["type"] == "message":
            return {"content": [{"type": "output_text", "text": self.written, "annotations": []}]}
        if self.block["type"] == "reasoning":
            summary = [{"type": "summary_text", "text": self.written}]
            return {"summary": summary, "encrypted_content": self.seal(self.written)}
        return {"arguments": self.written}

    def grow(self, item, event, text):
        data = b"" if self.block and self.block["type"] == item["type"] else self.enter(item)
        self.written += text
        at = {"item_id": self.block["id"], "output_index": self.index}
        return data + self.event(f"response.{event}.delta", delta=text, **at)

    def text(self, text):
        item = {"type": "message", "role": "assistant", "content": [], "phase": "commentary"}
        return self.grow(item, "output_text", text)

    def think(self, text):
        item = {"type": "reasoning", "summary": [], "encrypted_content": "unfinished"}
        return self.grow(item, "reasoning_summary_text", text)

    def call(self, id, name, pieces):
        item = {"type": "function_call", "call_id": self.call_id(id), "name": name, "arguments": ""}
        yield self.enter(item)
        for piece in pieces:
            yield self.grow(item, "function_call_arguments", piece)

    def end(self, tokens, limited):
        status = "incomplete" if limited or self.ending else "completed"
        usage = {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": tokens,
            "total_tokens": INPUT_TOKENS + tokens,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        }
        why = {"reason": "max_output_tokens"} if limited else None
        why = {"reason": self.ending.reason} if self.ending else why
        data = self.enter(None, status)
        response = self.response(status, usage=usage, incomplete_details=why)
        return data + self.event(f"response.{status}", response=response)


class Bedrock(Messages):
    """Each event is a frame of AWS's event stream: lengths, headers, payload and checksums."""

    media_type = b"application/vnd.amazon.eventstream"

    @staticmethod
    def event(type, **fields):
        inner = base64.b64encode(json.dumps({"type": type, **fields}).encode()).decode()
        payload = json.dumps({"bytes": inner}).encode()
        headers = b"".join(
            bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
            for name, value in [(b":event-type", b"chunk"), (b":message-type", b"event")]
        )
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
        return frame + struct.pack(">I", zlib.crc32(frame))


WIRES = {
    "completions": Chat,
    "messages": Messages,
    "responses": Responses,
    "invoke-with-response-stream": Bedrock,
    "streamRawPredict": Messages,
}
