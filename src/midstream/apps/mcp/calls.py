"""One call of a tool. It outlives a request, as a question may end one and its answer start one."""

import asyncio
import json
import secrets
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import dataclass, field

from mcp import types

from midstream import Conversation
from midstream import events as e
from midstream.apps.mcp.kernels import Kernel
from midstream.apps.printable import printable
from midstream.apps.wording import answer_text, call_text
from midstream.errors import MidstreamError
from midstream.messages import Image

Start = Callable[[Conversation], AsyncGenerator[e.Event, None]]

ANSWER_SECONDS = 300
UNANSWERED = (
    "The call was stopped at a request for approval that was not answered in time. "
    "What came before that has run, so do not send all of it again."
)
_IMAGES_SENT = 4
_MESSAGE_CHARS = 200
_YES, _ALWAYS, _NO = "Yes", "Yes, and for the rest of this call", "No"
_FORM = {
    "type": "object",
    "properties": {"allow": {"type": "string", "title": "Allow", "enum": [_YES, _ALWAYS, _NO]}},
    "required": ["allow"],
}


@dataclass
class Question:
    form: types.ElicitRequestFormParams
    token: str = field(default_factory=secrets.token_urlsafe)
    reply: asyncio.Future[object] = field(default_factory=asyncio.Future)
    asked: bool = False

    def answer(self, reply: object) -> None:
        if not self.reply.done():
            self.reply.set_result(reply)


class Call:
    def __init__(self, kernel: Kernel, start: Start, *, can_ask: bool) -> None:
        self.began = time.monotonic()
        self.doing = "Waiting for the kernel"
        self.question: Question | None = None
        self.news = asyncio.Event()
        """Set when there is a question or a result."""
        self._stopped_because = ""
        self._can_ask = can_ask
        self._asking = asyncio.Lock()
        self._allowed: set[str] = set()
        self._sources: dict[str, str] = {}
        self._images: deque[Image] = deque(maxlen=_IMAGES_SENT)
        self.task = asyncio.create_task(self._run(kernel, start))
        self.task.add_done_callback(lambda _: self.news.set())

    def stop(self, reason: str = "") -> None:
        """Stop the running statement, and run nothing after it."""
        self._stopped_because = reason
        self.task.cancel()

    @property
    def result(self) -> types.CallToolResult:
        if self.task.cancelled():
            return result(self._stopped_because, failed=True)
        return self.task.result()

    async def _run(self, kernel: Kernel, start: Start) -> types.CallToolResult:
        try:
            async with kernel.held(self._approve) as chat, aclosing(start(chat)) as events:
                async for event in events:
                    self._note(event)
        except MidstreamError as error:
            return result(str(error), failed=True)
        assert isinstance(event, e.TaskEnded)
        failed = event.status != "answered"
        text = event.detail if failed else answer_text(event.answer)
        return result(text, *self._images, failed=failed)

    def _note(self, event: e.Event) -> None:
        doing = self.doing
        match event:
            case e.StepStarted(number):
                doing = f"The model is writing reply {number}"
            case e.StatementQueued(id, line=line, source=source):
                self._sources[id] = f"Line {line}: {source.strip()}"
            case e.StatementStarted(id):
                doing = self._sources.pop(id)
            case e.CallStarted(_, tool, arguments):
                doing = f"Calling {call_text(tool, arguments)}"
            case e.CallProgressed(_, progress, total, message):
                doing = f"{message} {progress:g}{f' of {total:g}' if total else ''}".strip()
            case e.Notice(text):
                doing = text
            case e.ImageShown(_, image):
                self._images.append(image)
        self.doing = doing.partition("\n")[0][:_MESSAGE_CHARS]

    async def _approve(self, request: e.ApprovalRequested) -> bool | str:
        if not self._can_ask:
            return "This MCP client cannot ask its user, as it does not support elicitation."
        async with self._asking:
            if request.tool in self._allowed:
                return True
            arguments = json.dumps(request.arguments, indent=2, ensure_ascii=False)
            message = printable(f"Allow {request.tool} with {arguments}?")
            form = types.ElicitRequestFormParams(message=message, requested_schema=_FORM)
            self.question = Question(form)
            self.news.set()
            try:
                reply = await asyncio.wait_for(self.question.reply, ANSWER_SECONDS)
            except TimeoutError:
                self.stop(UNANSWERED)  # the client may be gone, so nothing more may run in its name
                return False
            finally:
                self.question = None
            if not isinstance(reply, types.ElicitResult) or reply.action != "accept":
                return False
            choice = (reply.content or {}).get("allow")
            if choice == _ALWAYS:
                self._allowed.add(request.tool)
            return choice in (_YES, _ALWAYS)


def result(text: str, *images: Image, failed: bool = False) -> types.CallToolResult:
    pictures = [types.ImageContent(data=each.data, mime_type=each.media_type) for each in images]
    words = types.TextContent(text=text.encode(errors="replace").decode())
    return types.CallToolResult(content=[words, *pictures], is_error=failed)
