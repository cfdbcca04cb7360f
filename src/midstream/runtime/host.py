"""The host as one block's code sees it: somewhere to print, and tools to call."""

from collections import deque
from collections.abc import Callable
from typing import Any

from midstream.events import ImageShown, OutputWritten
from midstream.kernel.protocol import Halt, HostCall, Raise
from midstream.messages import Image
from midstream.runtime.builtins import Answered
from midstream.runtime.calls import MESSAGE_CHARS, Calls, Cancelled, Denied
from midstream.runtime.context import Scope
from midstream.runtime.feedback import Stop, clip
from midstream.tools.invoke import Refusal

_IMAGES_SENT = 4
_KEPT_CHARS = 4_000_000


class BlockHost:
    def __init__(self, scope: Scope, on_shown: Callable[[], None]) -> None:
        self.calls = Calls(scope)
        self.images: deque[Image] = deque(maxlen=_IMAGES_SENT)
        self.stop: Stop | None = None
        """Set by an answer or a refusal, whether or not the code then catches the halt."""
        self.refusal = ""
        self.closed = False
        self._scope, self._on_shown = scope, on_shown
        self._texts: list[str] = []
        self._size = 0

    @property
    def shown(self) -> bool:
        return bool(self._texts)

    @property
    def text(self) -> str:
        return "".join(self._texts)

    def output(self, statement: str, text: str) -> None:
        self._scope.emit(OutputWritten(statement, text))
        self._keep(text)

    def image(self, statement: str, image: Image, path: str | None) -> None:
        self._scope.emit(ImageShown(statement, image, path))
        self.images.append(image)
        self._keep(f"[A figure, saved as {path}]\n" if path else "[A figure]\n")

    async def call(self, call: HostCall) -> Any:
        if self.stop or self.closed:
            raise Halt
        tool = self._scope.callable.get(call.name)
        if tool is None:
            raise Raise(["NameError"], f"{call.name} is not one of your tools")
        if call.early and (not tool.read_only or self._scope.needs_approval(tool)):
            raise Raise(["RuntimeError"], f"{call.name} may not start early")
        keys = self._scope.callable.keywords(tool)
        arguments = {keys.get(name, name): value for name, value in call.arguments.items()}
        try:
            result = await self.calls.make(
                tool, arguments, statement=call.statement, shares_kernel=call.reentrant
            )
        except Answered as answered:
            self.stop = self.stop or Stop("answer", answered.value)
            raise Halt from None
        except Denied as denied:
            self.stop, self.refusal = self.stop or Stop("refused"), str(denied)
            raise Halt from None
        except Cancelled:
            raise Halt from None
        except Refusal as refusal:
            raise Raise(["TypeError"], refusal.message) from None
        except Exception as error:
            kinds = [kind.__name__ for kind in type(error).__mro__]
            raise Raise(kinds, clip(str(error), MESSAGE_CHARS)) from None
        self.images.extend(result.images)
        return result.value

    def _keep(self, text: str) -> None:
        self._texts.append(text)
        self._size += len(text)
        if self._size > 2 * _KEPT_CHARS:
            self._texts, self._size = [clip(self.text, _KEPT_CHARS)], _KEPT_CHARS
        self._on_shown()
