"""Tool calls and their outputs, as the APIs of OpenAI and Anthropic write them."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from midstream.errors import MidstreamError
from midstream.messages import CallResult
from midstream.stop_reasons import why_cut_short
from midstream.tools.decode import loads
from midstream.tools.invoke import Refusal
from midstream.util.names import PROVIDER_NAME, identifier

Json = dict[str, Any]
Api = Literal["chat", "responses", "assistants", "anthropic"]

_PARSED = ("parsed", "parsed_arguments", "parsed_output")
_CALL_TYPES = ("function_call", "tool_use")


@dataclass(frozen=True, slots=True)
class SentCall:
    id: str
    name: str
    arguments: Any
    unfinished: bool


@dataclass(frozen=True, slots=True)
class Reply:
    api: Api
    items: list[Json]
    """The tool calls, or the output items or content blocks that they stand among."""
    cut: bool = False
    message: Json | None = None
    """The message that holds the items, in Chat Completions."""

    def calls(self) -> list[SentCall]:
        calls = []
        for item in filter(self._is_call, self.items):
            function = item.get("function") or item
            unfinished = self.cut and item is self.items[-1]
            calls.append(
                SentCall(
                    self._id(item),
                    function.get("name") or "",
                    function.get("arguments", function.get("input")),
                    unfinished or item.get("status") in ("incomplete", "in_progress"),
                )
            )
        return calls

    def output(self, result: CallResult) -> Json:
        """One result, ready to submit. Only Responses and Messages can carry its images."""
        call_id, text = result.call_id, result.text
        if self.api == "chat":
            return {"role": "tool", "tool_call_id": call_id, "content": text}
        if self.api == "assistants":
            return {"tool_call_id": call_id, "output": text}
        if self.api == "responses":
            urls = [f"data:{each.media_type};base64,{each.data}" for each in result.images]
            images = [{"type": "input_image", "image_url": url} for url in urls]
            output = [{"type": "input_text", "text": text}, *images] if images else text
            return {"type": "function_call_output", "call_id": call_id, "output": output}
        sources = [
            {"type": "base64", "media_type": each.media_type, "data": each.data}
            for each in result.images
        ]
        blocks = [{"type": "image", "source": source} for source in sources]
        return {
            "type": "tool_result",
            "tool_use_id": call_id,
            "content": [{"type": "text", "text": text}, *blocks] if blocks else text,
            "is_error": result.failed,
        }

    def history(self) -> list[Json]:
        if self.api == "assistants":
            return []  # The server keeps the thread.
        items = []
        seen = set()
        for item in self.items:
            if not self._is_call(item):
                items.append(item)
            elif self._id(item) not in seen:
                seen.add(self._id(item))
                nested = "function" in item
                items.append(
                    item | {"function": _legal(item["function"])} if nested else _legal(item)
                )
        if self.api == "responses":
            return items
        if self.message is None:
            return [{"role": "assistant", "content": items}] if items else []
        message = {k: v for k, v in self.message.items() if k not in ("tool_calls", "annotations")}
        return [message | {"tool_calls": items} if items else {"content": ""} | message]

    def _is_call(self, item: Json) -> bool:
        return self.api in ("chat", "assistants") or item.get("type") in _CALL_TYPES

    def _id(self, item: Json) -> str:
        return str(item.get("call_id" if self.api == "responses" else "id") or "")


def read_reply(response: Any) -> Reply:
    """Tell the API by the response's shape."""
    data = _plain(response)
    if not isinstance(data, dict):
        data = {}
    action = data.get("required_action") or data
    if "submit_tool_outputs" in action or data.get("object") == "thread.run":
        return Reply("assistants", action.get("submit_tool_outputs", {}).get("tool_calls", []))
    if isinstance(data.get("output"), list):
        return Reply("responses", data["output"], data.get("status") not in (None, "completed"))
    blocks = data.get("content") if "tool_calls" not in data else None
    if isinstance(blocks, list):
        return Reply("anthropic", blocks, bool(why_cut_short(data.get("stop_reason"))))
    choice = (data.get("choices") or [data])[0]
    message = choice.get("message", choice)
    if isinstance(message, dict) and (
        message.get("role") == "assistant" or "tool_calls" in message
    ):
        cut = bool(why_cut_short(choice.get("finish_reason")))
        return Reply("chat", message.get("tool_calls") or [], cut, message)
    raise MidstreamError(
        f"This {type(response).__name__} is not a whole response of Chat Completions, Responses, "
        "Assistants or Anthropic Messages. For a stream, pass its final response."
    )


def _plain(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        # Not `model_dump`: the SDKs build objects unchecked, and their parsers add fields.
        keys = {name: field.alias or name for name, field in type(value).model_fields.items()}
        value = {keys.get(k, k): v for k, v in value if v is not None and k not in _PARSED}
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value] if isinstance(value, list | tuple) else value


def _legal(call: Json) -> Json:
    """The call with a name that providers accept, and arguments that are a JSON object."""
    name = call.get("name") or ""
    legal = call | {"name": name if PROVIDER_NAME.fullmatch(name) else identifier(name)}
    if call.get("type") == "tool_use":
        return legal if isinstance(call.get("input"), dict) else legal | {"input": {}}
    sent = call.get("arguments") or "{}"
    if not isinstance(sent, str):
        sent = json.dumps(sent)
    with suppress(ValueError, Refusal):
        if isinstance(loads(sent), dict):
            return legal | {"arguments": sent}
    return legal | {"arguments": json.dumps({"as_sent": sent})}
