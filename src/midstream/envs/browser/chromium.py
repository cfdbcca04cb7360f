"""Finding and starting Chromium."""

import os
from contextlib import AsyncExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from midstream.envs.browser.origins import dead_end, proxy_address
from midstream.errors import MidstreamError, missing_extra
from midstream.guard.programs import find_program

if TYPE_CHECKING:
    from playwright.async_api import Browser

_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    # Or it asks Google about every form. Chromium refuses port 1 without trying it.
    "--autofill-server-url=https://autofill.invalid:1",
    # UDP would go round the proxy. Chrome and its headless shell name the switch differently.
    "--disable-quic",
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
]


async def launch(stack: AsyncExitStack, program: str | None, headed: bool) -> "Browser":
    """A Chromium that reaches nothing by itself, and that ends when the stack is closed."""
    if not (find_spec("playwright") and find_spec("PIL")):
        raise missing_extra("The browser", "browser")
    from playwright.async_api import Error, async_playwright

    path = _find(program)
    playwright = await stack.enter_async_context(async_playwright())
    nowhere = await dead_end(lambda origin: None)
    stack.callback(nowhere.close)
    try:
        browser = await playwright.chromium.launch(
            executable_path=path,
            headless=not headed,
            args=_FLAGS,
            proxy={"server": proxy_address(nowhere), "bypass": "<-loopback>"},
            chromium_sandbox=not (hasattr(os, "geteuid") and os.geteuid() == 0),
            handle_sigint=False,
        )
    except Error as error:
        raise MidstreamError(_why_not(error.message)) from error
    stack.push_async_callback(browser.close)
    return browser


def _find(program: str | None) -> str | None:
    """`None` leaves it to Playwright."""
    if program is None:
        return next(filter(None, map(find_program, _NAMES)), None)
    if path := find_program(str(Path(program).expanduser())):
        return path
    raise MidstreamError(f"The option chromium names {program!r}, which is not a program.")


def _why_not(message: str) -> str:
    if "Executable doesn't exist" in message:
        return (
            "No Chromium was found. Run: playwright install chromium. "
            "Or put one on the PATH, or name it with --env-option chromium=PATH."
        )
    if "XServer" in message or "X server" in message:
        return "There is no display to show the browser on. Leave out the option headed."
    if "sandboxing failed" in message or "No usable sandbox" in message:
        return (
            "Chromium could not start its sandbox. Use your system's own Chromium or Chrome "
            "package (on Debian, with chromium-sandbox), or allow user namespaces."
        )
    return f"Chromium did not start: {message.splitlines()[0][:300]}"
