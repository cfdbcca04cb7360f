"""How soon the web page opens a long conversation in Chromium, and how smoothly it scrolls.

    python -m benchmarks.page [STEPS]

The conversation is constructed: each step has prose, three statements and some output.
"""

import asyncio
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.async_api import async_playwright

from midstream import Limits
from tests.apps.test_server import TOKEN, serving
from tests.support.agents import python
from tests.support.page import CHROMIUM

SCROLL = """async () => {
    const frames = [];
    for (let last = await new Promise(requestAnimationFrame); frames.length < 300; ) {
        scroller.scrollTop -= 200;
        const now = await new Promise(requestAnimationFrame);
        frames.push(now - last);
        last = now;
    }
    return frames;
}"""


async def main(folder, steps):
    replies = [
        f"Step **{n}** is next.\n" + python(f"x = {n}\ny = [x] * 5\nprint(*y, sep='\\n')")
        for n in range(steps - 1)
    ]
    async with (
        serving(folder, *replies, "Done.", agent={"limits": Limits(steps=None)}) as client,
        async_playwright() as playwright,
    ):
        events = await client.do("long")
        page = await (await playwright.chromium.launch(executable_path=CHROMIUM)).new_page()
        await page.goto(f"{client.url}/#token={TOKEN}")
        began = time.perf_counter()
        await page.goto(f"{client.url}/#long")
        await page.locator(".answer").wait_for(timeout=0)
        print(f"{steps} steps, {len(events):,} events: open in {time.perf_counter() - began:.1f} s")
        await asyncio.sleep(1)
        frames = await page.evaluate(SCROLL)
        print(f"A frame: median {statistics.median(frames):.0f} ms, worst {max(frames):.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MIDSTREAM_HOME"] = f"{scratch}/home"
        asyncio.run(main(Path(scratch, "work"), int(sys.argv[1]) if sys.argv[1:] else 500))
