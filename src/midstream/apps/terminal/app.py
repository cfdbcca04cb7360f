"""The screen and its keys."""

import asyncio
from contextlib import suppress
from typing import ClassVar

from rich.text import Text
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.driver import Driver
from textual.timer import Timer
from textual.widgets import OptionList, Static

from midstream.apps.approvals import KEYS
from midstream.apps.printable import printable
from midstream.apps.terminal import commands
from midstream.apps.terminal.approval import Approval
from midstream.apps.terminal.mentions import as_typed
from midstream.apps.terminal.prompt import Menu, Prompt
from midstream.apps.terminal.session import RETRY, Session
from midstream.apps.terminal.status import hint_line, status_line
from midstream.apps.terminal.view import View
from midstream.errors import MidstreamError
from midstream.store.log import Log

_SHORTEST_FRAME, _LONGEST_FRAME = 1 / 30, 0.25
_FLASH_SECONDS = 2.0
_ESCAPE_AGAIN = "Press Esc again to go back to an earlier message."
_QUEUED_SHOWN = 3
_CONVERSATIONS_RECALLED = 20


class ChatApp(App[None], inherit_bindings=False):
    """Draws a session, at most once a frame, and turns keys into calls on it."""

    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = ALLOW_SELECT = False
    AUTO_FOCUS = "Prompt"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(keys, action, priority=True)
        for keys, action in {
            "escape": "cut",
            "ctrl+c": "interrupt",
            "ctrl+r": "retry",
            "ctrl+o": "unfold",
            "pageup": "page(-1)",
            "pagedown": "page(1)",
            "ctrl+home": "top",
            "ctrl+end": "bottom",
            "ctrl+z": "suspend_process",
        }.items()
    ]

    def __init__(self, session: Session, driver_class: type[Driver] | None = None) -> None:
        super().__init__(driver_class, ansi_color=True)
        self.theme = "ansi-dark"
        self.session = session
        self.failure: BaseException | None = None
        """Why the conversation could not open."""
        self.view, self.approval, self.menu = View(), Approval(), Menu()
        self.prompt = Prompt(session, self.menu)
        self._labels = {name: Static(id=name) for name in ("queue", "hints", "status")}
        self._shown: dict[str, Text] = {}
        self._scrollback = session.scrollback
        self._frame: asyncio.TimerHandle | None = None
        self._frame_seconds = _SHORTEST_FRAME
        self._flash: tuple[str, Timer] | None = None
        self._leaving = False

    def compose(self) -> ComposeResult:
        yield from (self.view, self._labels["queue"], self.approval, self.menu)
        yield Horizontal(Static("❯", id="caret"), self.prompt, id="entry")
        yield from (self._labels["hints"], self._labels["status"])

    def on_mount(self) -> None:
        session = self.session
        session.changed, session.give_back = self.changed, self.prompt.put_back
        session.copy, session.leave = self.copy, self.exit
        self.view.follow(session.scrollback.end)
        self._serving = asyncio.create_task(session.serve())
        self._serving.add_done_callback(self._served)
        if session.agent.log:
            with suppress(MidstreamError):  # opening the conversation reports it
                for task in Log(session.agent.store).tasks(
                    session.workspace, _CONVERSATIONS_RECALLED
                ):
                    if task != RETRY:
                        self.prompt.remember(printable(as_typed(task)))
        self.set_interval(0.2, self._tick)

    async def on_unmount(self) -> None:
        self._leaving = True
        self._serving.cancel()
        await asyncio.wait([self._serving])

    def changed(self) -> None:
        """Ask for a frame. Many changes share one."""
        if self._frame is None:
            loop = asyncio.get_running_loop()
            self._frame = loop.call_later(self._frame_seconds, self.call_later, self._next_frame)

    def copy(self, text: str) -> None:
        self.copy_to_clipboard(text)
        self._say_briefly("Copied.")

    async def on_prompt_sent(self, sent: Prompt.Sent) -> None:
        try:
            await commands.submit(self.session, sent.text)
        except MidstreamError as error:
            self.session.warn(str(error))
            self.prompt.put_back(sent.text)
        self.action_bottom()

    def on_text_area_changed(self) -> None:
        if self.prompt.text:
            self.set_focus(self.prompt)
        self.changed()

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        self.prompt.choose(event.option_index, send=True)

    def on_key(self, event: events.Key) -> None:
        question = self.approval.question
        if not question:
            return
        if self.focused is self.approval and event.key in KEYS:
            self.session.answer(question, KEYS[event.key])
        elif event.is_printable:
            self.set_focus(self.prompt)
            self.prompt.insert(event.character or "")
        self.changed()

    def on_paste(self, event: events.Paste) -> None:
        if self.focused is self.approval:
            self.set_focus(self.prompt)
            self.prompt.post_message(events.Paste(event.text))

    def on_view_selected(self, selected: View.Selected) -> None:
        self.copy(selected.text)

    def on_mouse_scroll_up(self) -> None:
        self.changed()

    on_mouse_scroll_down = on_resize = on_mouse_scroll_up

    def action_cut(self) -> None:
        if self.session.busy or self.session.queue:
            self.session.cut()
        elif self._flash and self._flash[0] == _ESCAPE_AGAIN and not self.prompt.text:
            self.prompt.put_back("/rewind ")
            return
        elif not self.prompt.text and commands.earlier_messages(self.session):
            self._say_briefly(_ESCAPE_AGAIN)
        self.menu.offer([])
        self.action_bottom()

    def action_interrupt(self) -> None:
        leave = "Press Ctrl+C again to leave."
        if self._flash and self._flash[0] == leave:
            self.exit()
        elif self.session.busy:
            self.action_cut()
            self._say_briefly(leave)
        elif self.prompt.text:
            self.prompt.remember(self.prompt.text)
            self.prompt.clear()
        else:
            self._say_briefly(leave)

    def action_retry(self) -> None:
        try:
            self.session.retry()
        except MidstreamError as error:
            self._say_briefly(str(error))
        self.action_bottom()

    def action_unfold(self) -> None:
        self.view.toggle_expanded()

    def action_page(self, direction: int) -> None:
        self.view.move(direction * max(1, self.view.size.height - 2))
        self.changed()

    def action_top(self) -> None:
        self.view.move_to_top()
        self.changed()

    def action_bottom(self) -> None:
        self._scrollback = self.session.scrollback
        self.view.follow(self._scrollback.end)
        self.changed()

    def _tick(self) -> None:
        if self.session.busy:
            self.changed()

    def _served(self, serving: asyncio.Task[None]) -> None:
        if not serving.cancelled():
            self.failure = serving.exception()
            self.exit()

    def _say_briefly(self, text: str) -> None:
        def forget() -> None:
            self._flash = None
            self.changed()

        if self._flash:
            self._flash[1].stop()
        self._flash = text, self.set_timer(_FLASH_SECONDS, forget)
        self.changed()

    def _next_frame(self) -> None:
        """On a busy machine frames come late. Fewer of them leave time for keys and the stream."""
        frame, self._frame = self._frame, None
        if frame and not self._leaving:
            self._paint()
            late = asyncio.get_running_loop().time() - frame.when()
            self._frame_seconds = min(max(_SHORTEST_FRAME, 4 * late), _LONGEST_FRAME)

    def _paint(self) -> None:
        session, width = self.session, self.size.width - 2
        if session.scrollback is not self._scrollback:
            self.action_bottom()
        self.view.paint()
        question = session.questions[0] if session.questions else None
        if question is not self.approval.question:
            self.approval.ask(question)
            # A key meant for a half-typed message must never approve anything.
            self.set_focus(self.approval if question and not self.prompt.text else self.prompt)
        typing = self.focused is not self.approval
        hints = hint_line(session, width, typing=typing, following=self.view.following)
        self._label("hints", Text(self._flash[0], "yellow") if self._flash else hints)
        self._label("status", status_line(session, width))
        self._label("queue", self._queued())

    def _queued(self) -> Text:
        waiting = [job.text.partition("\n")[0] for job in self.session.queue]
        rows = [f"queued: {printable(text[:200])}" for text in waiting[-_QUEUED_SHOWN:]]
        if len(waiting) > _QUEUED_SHOWN:
            rows.insert(0, f"queued: {len(waiting) - _QUEUED_SHOWN} before these")
        return Text("\n".join(rows), "dim")

    def _label(self, name: str, text: Text) -> None:
        if self._shown.get(name) != text:
            self._shown[name], label = text, self._labels[name]
            label.update(text, layout=name == "queue")
            if name == "queue":
                label.display = bool(text)
