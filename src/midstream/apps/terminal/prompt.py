"""Where the person types: several lines, history, and a menu that completes as they go."""

import asyncio
import re
from dataclasses import dataclass

from rich.text import Text
from textual import events
from textual.binding import Binding
from textual.message import Message
from textual.widgets import OptionList, TextArea

from midstream.apps.printable import printable
from midstream.apps.terminal import mentions
from midstream.apps.terminal.commands import COMMANDS, earlier_messages, past_conversations
from midstream.apps.terminal.session import Session

_MOST_CHOICES = 50
_TAKE_MORE = ("/model", "/with", "/allow")
_EDITING = {each.key: each.action for each in Binding.make_bindings(TextArea.BINDINGS)}


@dataclass(frozen=True)
class Choice:
    text: str
    about: str = ""
    sends: bool = False
    """Whether it makes a whole line, which Enter then sends."""


class Menu(OptionList, can_focus=False):
    def __init__(self) -> None:
        super().__init__(id="menu")
        self.choices: list[Choice] = []
        self.display = False

    def offer(self, choices: list[Choice]) -> None:
        choices = choices[:_MOST_CHOICES]
        if choices != self.choices:
            self.choices, self.display = choices, bool(choices)
            column = max((len(choice.text) for choice in choices), default=0)
            self.set_options(
                Text.assemble(each.text.ljust(column + 2), (printable(each.about), "dim"))
                for each in choices
            )
            self.highlighted = 0 if choices else None


class Prompt(TextArea):
    @dataclass
    class Sent(Message):
        text: str

    def __init__(self, session: Session, menu: Menu) -> None:
        super().__init__(compact=True, highlight_cursor_line=False)
        self.cursor_blink = False
        self.earlier: list[str] = []
        self._session, self._menu = session, menu
        self._back = 0
        """How far into `earlier` the person has gone."""
        self._draft = self._recalled = ""
        self._files: list[str] | None = None
        self._past: list[tuple[str, str]] | None = None
        self._typed = 0
        """How many characters before the cursor a choice replaces."""

    def put(self, text: str) -> None:
        self.replace(text, (0, 0), self.document.end)
        self.move_cursor(self.document.end)

    def put_back(self, text: str) -> None:
        """Ahead of whatever has been typed since."""
        self.put("\n".join(filter(None, [text, self.text])))

    def remember(self, text: str) -> None:
        self.earlier[:] = [*(each for each in self.earlier if each != text), text]
        self._back = 0

    async def on_key(self, event: events.Key) -> None:
        if not (await self._menu_key(event.key) or self._own_key(event.key)):
            if event.key not in _EDITING:
                return
            # Left to its binding, a backspace can be overtaken by the letters typed after it.
            await self.run_action(_EDITING[event.key])
        event.stop()
        event.prevent_default()

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        event.text = printable(re.sub(r"\r\n?", "\n", event.text))

    async def on_text_area_changed(self) -> None:
        await self._complete()

    def choose(self, index: int, *, send: bool) -> None:
        choice = self._menu.choices[index]
        row, column = self.cursor_location
        self.replace(choice.text + " ", (row, column - self._typed), (row, column))
        self._menu.offer([])
        if send and choice.sends:
            self._send()

    async def _menu_key(self, key: str) -> bool:
        if key in ("tab", "enter") and self._menu.choices:
            await self._complete()  # keys can come faster than the news of their changes
        if not self._menu.choices:
            return False
        if key == "up":
            self._menu.action_cursor_up()
        elif key == "down":
            self._menu.action_cursor_down()
        elif key in ("tab", "enter"):
            index = self._menu.highlighted or 0
            before = self.document[self.cursor_location[0]][: self.cursor_location[1]]
            if key == "enter" and before.endswith(self._menu.choices[index].text):
                return False
            self.choose(index, send=key == "enter")
        else:
            if key in ("left", "right", "home", "end"):
                self._menu.offer([])
            return False
        return True

    def _own_key(self, key: str) -> bool:
        row, column = at = self.cursor_location
        if key == "enter" and self.document[row][:column].endswith("\\"):
            self.replace("\n", (row, column - 1), at)
        elif key == "enter":
            self._send()
        elif key in ("ctrl+j", "shift+enter", "alt+enter"):
            self.replace("\n", *self.selection, maintain_selection_offset=False)
        elif key == "up" and not self.text and self._session.queue:
            self.put(self._session.queue.pop().text)
        elif key == "up" and self.navigator.is_first_wrapped_line(at):
            self._recall(self._back + 1)
        elif key == "down" and self.navigator.is_last_wrapped_line(at):
            self._recall(self._back - 1)
        elif key == "ctrl+d" and not self.text:
            self.app.exit()
        else:
            return False
        return True

    def _send(self) -> None:
        if text := self.text.rstrip():
            self.remember(text)
            self.clear()
            self.post_message(self.Sent(text))

    def _recall(self, back: int) -> None:
        if 0 <= back <= len(self.earlier):
            if not self._back:
                self._draft = self.text
            self._back = back
            self._recalled = self.earlier[-back] if back else self._draft
            self.put(self._recalled)

    async def _complete(self) -> None:
        row, column = self.cursor_location
        before = self.document[row][:column]
        if not self.text:
            self._files = self._past = None
        choices: list[Choice] = []
        if self._back and self.text == self._recalled:
            pass  # Up and Down stay with the history
        elif re.fullmatch(r"/[A-Za-z]*", self.text):
            self._typed = column
            found = (name for name in COMMANDS if name.startswith(self.text.lower()))
            choices = [Choice(name, COMMANDS[name].about, name not in _TAKE_MORE) for name in found]
        elif match := re.fullmatch(r"(/resume|/rewind) (.*)", self.text):
            if self._past is None:
                listed = past_conversations if match[1] == "/resume" else earlier_messages
                self._past = listed(self._session)
            self._typed, wanted = len(match[2]), match[2].casefold()
            choices = [
                Choice(*p, sends=True) for p in self._past if wanted in " ".join(p).casefold()
            ]
            choices.sort(key=lambda each: each.text != wanted)
        elif (match := mentions.BEING_TYPED.search(before)) and self.text[0] not in ">!":
            if self._files is None:
                self._files = await asyncio.to_thread(mentions.list_files, self._session.workspace)
            self._typed = len(match[0])
            paths = mentions.matching(self._files, match[1] or match[2] or "")
            choices = [Choice(mentions.mention(path)) for path in paths[:_MOST_CHOICES]]
        self._menu.offer(choices)
