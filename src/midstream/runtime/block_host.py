"""The host as one block's code sees it: somewhere to print, and tools to call."""

import asyncio
import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from midstream.cancellation import Cancelled
from midstream.deadline import Deadline
from midstream.events import ImageShown, Notice, OutputWritten
from midstream.ids import new_id
from midstream.kernel.protocol import Exact, Halt, HostCall, Raise
from midstream.kernel.sandbox.grants import REQUEST_ACCESS, Grant, Kind
from midstream.messages import Image
from midstream.runtime.aids.answers import PartialForm, doubt_answer
from midstream.runtime.builtins import ASK_FOR_ACCESS, FINAL_ANSWER
from midstream.runtime.context import StepContext, StepStop
from midstream.runtime.feedback import table_event
from midstream.text import MESSAGE_CHARS, as_on_screen, clip
from midstream.tools.approval import Allow
from midstream.tools.context import Abort
from midstream.tools.exceptions import details, lineage
from midstream.tools.executor import CallRecord, Deferred, Denied, UntimedTool, scrubbed
from midstream.tools.invoke import Refusal, check

_IMAGES_SENT = 4
_KEPT_CHARS = 4_000_000


class BlockHost:
    """Collects one block's output, and runs its tool calls until `deadline` is cancelled."""

    def __init__(
        self, context: StepContext, deadline: Deadline, on_shown: Callable[[], None]
    ) -> None:
        self.images: deque[Image] = deque(maxlen=_IMAGES_SENT)
        self.calls: list[CallRecord] = []
        """The calls of the statements that have ended. Unused early calls are not among them."""
        self.stop: StepStop | None = None
        """Set by an answer or a refusal, whether or not the code then catches the halt."""
        self.refusal = ""
        self.lacks_form = False
        """Whether the latest refusal was of an answer that left out part of the task's form."""
        self.notes: list[str] = []
        """What the model should hear of its requests for access."""
        self._context, self._deadline, self._on_shown = context, deadline, on_shown
        self._texts: list[str] = []
        self._size = 0
        self._unclaimed: dict[int, tuple[HostCall, CallRecord]] = {}
        self._aborts: dict[CallRecord, Abort] = {}
        self._running: dict[CallRecord, asyncio.Future[None]] = {}

    @property
    def shown(self) -> bool:
        return bool(self._texts)

    @property
    def text(self) -> str:
        return as_on_screen("".join(self._texts))

    @property
    def running_roles(self) -> list[asyncio.Future[None]]:
        return [end for call, end in self._running.items() if isinstance(call.tool, UntimedTool)]

    def output(self, statement: str, text: str) -> None:
        self._context.emit(OutputWritten(statement, text))
        self._keep(text)

    def image(self, statement: str, image: Image, path: str | None) -> None:
        self._context.emit(ImageShown(statement, image, path))
        self.images.append(image)
        self._keep(f"[A figure, saved as {path}]\n" if path else "[A figure]\n")

    def table(self, statement: str, preview: dict[str, Any]) -> None:
        self._context.emit(table_event(statement, preview))

    async def call(self, call: HostCall) -> Any:
        if self.stop or self._deadline.cancelled:
            raise Halt
        tool = self._context.callable.get(call.name)
        if tool is None:
            raise Raise(["NameError"], f"{call.name} is not one of your tools")
        keys = self._context.callable.keywords(tool)
        arguments = {keys.get(name, name): value for name, value in call.arguments.items()}
        exact = {keys.get(name, name): value for name, value in call.exact.items()}
        if isinstance(tool, UntimedTool) and len(arguments) == 1 and not exact:
            arguments = {"task": next(iter(arguments.values()))}  # A lone argument has one meaning.
        record = CallRecord(
            tool, arguments, call.statement, shares_kernel=call.reentrant, exact=exact
        )
        try:
            if tool is ASK_FOR_ACCESS:
                return await self._request_access(**check(tool, arguments).values)
            if tool.name != FINAL_ANSWER:
                return await self._execute(call, record)
            doubt_answer(self._context.aids, str(arguments), printed=self.text)
            with self._deadline.interruptible():
                self._halt(StepStop("answer", await self._context.accept_answer(arguments, exact)))
        except Denied as denied:
            self._halt(StepStop("refused"), str(denied))
        except Deferred as deferred:
            self._halt(StepStop("waiting"), str(deferred))
        except Abort as error:
            self._aborts[record] = error
            if not call.early:  # An early call is a guess, which counts only if the code uses it.
                self._context.abort(error)
        except Cancelled:
            pass
        except Refusal as refusal:
            self.lacks_form = isinstance(refusal, PartialForm)
            raise Raise(["TypeError"], refusal.message) from None
        except Exception as error:
            message = scrubbed(clip(str(error), MESSAGE_CHARS))
            raise Raise(lineage(type(error)), message, details(error)) from None
        raise Halt

    async def ask_for_access(self, grant: Grant, reason: str) -> Allow | None:
        """Put a request to the person. The statement's time stands still meanwhile."""
        arguments = {"kind": grant.kind, "target": grant.target} | (
            {"reason": reason} if reason else {}
        )
        try:
            with self._deadline.interruptible(), self._deadline.paused():
                if self._context.can_ask:
                    asked = self._context.executor.require_approval(
                        new_id(), REQUEST_ACCESS, arguments
                    )
                    return (await asked).lasts
        except Denied as denied:
            self.notes.append(f"The sandbox may not {grant}. {denied}")
        except (Cancelled, Deferred):
            pass
        return None

    async def _request_access(self, kind: Kind, target: str | int, reason: str = "") -> None:
        if kind in ("read", "write"):  # The person must see where a link or a relative path leads.
            target = os.path.realpath(self._context.workspace / os.path.expanduser(str(target)))
        grant = Grant(kind, str(target))
        with self._deadline.interruptible(), self._deadline.paused():
            said = await self._context.permissions.request(grant, reason)
        if said is None:
            raise PermissionError(f"The sandbox may not {grant}. Only the user can allow that.")
        if said:
            self.notes.append(said)
            self._context.emit(Notice(said))

    def claim(self, made: Sequence[HostCall]) -> None:
        """Take note of the calls that a statement really made, in their order."""
        for call in made:
            if found := self._unclaimed.pop(id(call), None):
                self.calls.append(found[1])
                if error := self._aborts.get(found[1]):
                    self._context.abort(error)

    async def close(self) -> None:
        """Wait for the calls that were stopped, and take note of those that threads made."""
        if self._running:
            await asyncio.wait(self._running.values())
        self.calls += [record for call, record in self._unclaimed.values() if not call.early]

    async def _execute(self, call: HostCall, record: CallRecord) -> Any:
        self._unclaimed[id(call)] = call, record
        self._running[record] = asyncio.get_running_loop().create_future()
        try:
            result = await self._context.execute(record, self._deadline)
        finally:
            self._running.pop(record).set_result(None)
        if record.ends_task:
            self._halt(StepStop("answer"))
            raise Cancelled
        self.images.extend(result.images)
        return result.value if result.exact is None else Exact(result.exact)

    def _halt(self, stop: StepStop, refusal: str = "") -> None:
        if not self.stop:
            self.stop, self.refusal = stop, refusal

    def _keep(self, text: str) -> None:
        self._texts.append(text)
        self._size += len(text)
        if self._size > 2 * _KEPT_CHARS:
            self._texts, self._size = [clip(self.text, _KEPT_CHARS)], _KEPT_CHARS
        self._on_shown()
