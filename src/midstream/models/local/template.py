"""From a request to a prompt, through the model's own chat template."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from jinja2 import TemplateError

from midstream.messages import Call, CallResult, Image, Message, Text
from midstream.models.chat import function_tool
from midstream.models.images import without_images
from midstream.models.leaks import CLOSE, OPEN
from midstream.models.protocol import ModelError, Request
from midstream.models.wire import Json, turns

_TOOLS = f"""You can call these functions:
{{}}

To call one, write:
{OPEN}
{{{{"name": "NAME", "arguments": {{{{...}}}}}}}}
{CLOSE}"""
# SmolLM3's switch for leaving out its dated preamble. It leaves out the tools too.
_BARE = "/system_override"


def images_of(request: Request) -> list[Image]:
    """In the order of their places in the prompt."""
    return [image for turn in turns(request.messages) for image in _images(turn)]


def _images(turn: Message) -> Iterator[Image]:
    for part in turn.parts:
        if isinstance(part, Image):
            yield part
        elif isinstance(part, CallResult):
            yield from part.images


class Template:
    def __init__(self, tokenizer: Any, special: Iterable[str], *, sees: bool = False) -> None:
        self._tokenizer, self._sees = tokenizer, sees
        if not tokenizer.chat_template:
            raise ValueError("It has no chat template.")
        source = str(tokenizer.chat_template)
        self._has_bare_mode = _BARE in source
        # We read calls in one form alone. Where the template has another, we write ours in.
        self._offers_tools = OPEN in source
        self._replays_calls = self._offers_tools and "tool_calls" in source
        controls = [re.escape(t) for t in special if not re.search("think|tool_", t)]
        self._control = re.compile("|".join([*controls, r"<\|(?!think|tool_)\w+\|>"]))

    def render(self, request: Request, *, thinking: bool) -> str:
        system, tools = request.system, [function_tool(tool) for tool in request.tools]
        if tools and not self._offers_tools:
            listed = "\n".join(json.dumps(tool["function"]) for tool in tools)
            system, tools = f"{system}\n\n{_TOOLS.format(listed)}".strip(), []
        if self._has_bare_mode and system and not tools and not thinking:
            system += _BARE
        messages = [each for turn in turns(request.messages) for each in self._messages(turn)]
        try:
            opening = [self._message("system", system)] if system else []
            return self._apply([*opening, *messages], tools, thinking)
        except TemplateError:  # Some templates have no system role.
            messages[0] = self._message("user", f"{system}\n\n{messages[0]['content']}")
        try:
            return self._apply(messages, tools, thinking)
        except TemplateError as error:
            raise ModelError(f"The model's chat template refused the history: {error}") from None

    def escape(self, text: str) -> str:
        """A zero-width space keeps text that spells a control token from acting as one."""
        return self._control.sub(lambda token: f"{token[0][0]}\u200b{token[0][1:]}", text)

    def _apply(self, messages: list[Json], tools: list[Json], thinking: bool) -> str:
        prompt: str = self._tokenizer.apply_chat_template(
            messages,
            tools=tools or None,
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=thinking,
        )
        return prompt.encode(errors="replace").decode()

    def _messages(self, turn: Message) -> Iterator[Json]:
        texts: list[str] = []
        calls: list[Json] = []
        for part in (turn if self._sees else without_images(turn)).parts:
            match part:
                case Text():
                    texts.append(part.text)
                case Call() if self._replays_calls:
                    function = {"name": part.name, "arguments": part.arguments}
                    calls.append({"type": "function", "id": part.id, "function": function})
                case Call():
                    call = {"name": part.name, "arguments": part.arguments}
                    texts.append(f"{OPEN}\n{json.dumps(call, ensure_ascii=False)}\n{CLOSE}")
                case CallResult():
                    if self._replays_calls:
                        yield self._message("tool", part.text)
                    else:
                        texts.append(f"<tool_response>\n{part.text}\n</tool_response>")
        images = len([*_images(turn)]) if self._sees else 0
        if texts or calls or images:
            message = self._message(turn.role, "\n".join(texts), images)
            yield {**message, "tool_calls": calls} if calls else message

    def _message(self, role: str, text: str, images: int = 0) -> Json:
        content = self.escape(text)
        if not self._sees:
            return {"role": role, "content": content}
        # Vision models are trained with the images first.
        parts = [*[{"type": "image"}] * images, {"type": "text", "text": content}]
        return {"role": role, "content": parts}
