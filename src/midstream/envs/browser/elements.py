"""Acting on one element, or saying why that cannot be done."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from playwright.async_api import ElementHandle, Error, Frame, Page

from midstream.envs.browser import script
from midstream.envs.browser.tree import Ids, quoted
from midstream.errors import MidstreamError

_AIMS = 8
"""Tries, a tenth of a second apart, at an element that may be fading in."""
_ACT_MS = 10_000


@dataclass(frozen=True)
class Element:
    id: int
    frame: Frame
    handle: ElementHandle
    position: Any
    label: int
    """Which of its labels takes the pointer for it, or -1."""

    @classmethod
    async def find(cls, ids: Ids, page: Page, id: int) -> "Element":
        """The element that was shown as `id`, in view and ready."""
        ref = ids.ref(id)
        if ref is None:
            raise MidstreamError(f"There is no [{id}]. Use an id from the page.")
        if ref.frame.page is not page and not ref.frame.page.is_closed():
            raise MidstreamError(f"[{id}] is in another tab. Call switch_tab first.")
        for _ in range(_AIMS):
            handle = None
            with suppress(Error):  # Its frame or tab has gone.
                handle = await script.find(*ref)
            if handle is None:
                raise MidstreamError(f"[{id}] is stale: the page has changed. Use a current id.")
            aim = await script.call(ref.frame, "aim", handle)
            if "problem" not in aim:
                return cls(id, ref.frame, handle, aim["position"], aim["label"])
            await asyncio.sleep(0.1)
        cover = f" by {quoted(aim['cover'])}" if aim.get("cover") else ""
        raise MidstreamError(f"[{id}] is {aim['problem']}{cover}.")

    async def come_to_rest(self) -> None:
        await (await self._pointed_at()).wait_for_element_state("stable", timeout=_ACT_MS)

    async def click(self) -> None:
        # Its menu is drawn outside the page, so the click would seem to work and choose nothing.
        if await self.handle.evaluate("e => e.localName === 'select'"):
            raise MidstreamError(f'[{self.id}] is a list. Choose with select({self.id}, "option").')
        target = await self._pointed_at()
        await target.click(position=self.position, timeout=_ACT_MS, no_wait_after=True)

    async def hover(self) -> None:
        await (await self._pointed_at()).hover(position=self.position, timeout=_ACT_MS)

    async def fill(self, text: str) -> None:
        kind = await self.handle.evaluate(
            "e => e.readOnly ? 'readonly' : e.isContentEditable ? 'text' : e.type"
        )
        if str(kind).startswith("select"):
            await self.select([text])
        elif kind == "readonly":
            raise MidstreamError(f"[{self.id}] is read-only. Try click({self.id}).")
        elif kind in ("text", "textarea", "search") and text[-1:].isalnum() and text.isascii():
            # Suggestions and validators often listen for keys, so the last one is really pressed.
            await self.handle.fill(text[:-1], timeout=_ACT_MS)
            await self.frame.page.keyboard.press(text[-1])
        elif kind in (None, "checkbox", "radio", "button", "submit", "reset", "image", "file", ""):
            raise MidstreamError(f"[{self.id}] takes no text. Try click({self.id}).")
        else:
            await self.handle.fill(text, timeout=_ACT_MS)

    async def select(self, wanted: list[str]) -> None:
        if not await self.handle.evaluate("e => e.localName === 'select'"):
            raise MidstreamError(f"[{self.id}] lists no options. {await self._instead_of_select()}")
        found = await script.call(self.frame, "options", {"element": self.handle, "wanted": wanted})
        if "labels" in found:
            nearest = get_close_matches(" ".join(wanted), found["labels"], 10, cutoff=0)
            raise MidstreamError(
                f"[{self.id}] has no such option. Nearest: {', '.join(map(quoted, nearest))}."
            )
        await self.handle.select_option(index=found["indexes"], timeout=_ACT_MS)

    async def _instead_of_select(self) -> str:
        role, is_field = await self.handle.evaluate(
            "e => [e.role ?? e.type, e.matches(':read-write:not([aria-haspopup])')]"
        )
        if role in ("checkbox", "radio", "switch", "option"):
            return f"Click the {role} that you want, by its own id."
        if is_field and role != "combobox":
            return f'Type in it with fill({self.id}, "text").'
        return "Click it, then click an option."

    async def _pointed_at(self) -> ElementHandle:
        if self.label < 0:
            return self.handle
        label = await self.handle.evaluate_handle("(e, n) => e.labels[n]", self.label)
        return label.as_element() or self.handle
