"""Real Chromium, for the tests of the web page."""

import shutil
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

AXE = Path(__file__).parents[2] / "web/node_modules/axe-core/axe.min.js"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")

in_a_browser = [
    pytest.mark.slow,
    pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH."),
    pytest.mark.asyncio(loop_scope="module"),
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    expect.set_options(timeout=30_000)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=CHROMIUM)


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """Fails a test in which a script throws or the page breaks its own content policy."""
    context = await browser.new_context(
        permissions=["clipboard-read", "clipboard-write"], ignore_https_errors=True
    )
    page, faults = await context.new_page(), []
    page.set_default_timeout(30_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda said: "Policy" in said.text and faults.append(said.text))
    yield page
    await context.close()
    assert not faults


async def enter(page, text):
    await expect(page.get_by_label("Message", exact=True)).to_be_focused()
    await page.keyboard.insert_text(text)
    await page.keyboard.press("Enter")


async def check_accessibility(page):
    if AXE.exists():
        await page.evaluate(AXE.read_text())
        found = (await page.evaluate("axe.run({preload: false})"))["violations"]
        assert [(each["id"], each["nodes"][0]["html"][:200]) for each in found] == []
