"""Constructed steps on a loopback server at 50 tokens/s, beside the limit that the pace allows.

python -m benchmarks.pace

A step is timed from its request to its end. Its limit is when it would end if each statement or
call began the moment its last token was due, and the runtime cost nothing.
"""

import asyncio
import math
import os
import tempfile
import time
from statistics import median

from midstream import Agent, tool
from midstream.events import StepEnded, StepStarted
from tests.support.loopback import Loopback

RATE, RUNS = 50, 5
TICKERS = ["AAA", "BBB", "CCC", "DDD", "EEE", "FFF"]


@tool(read_only=True)
def price(ticker: str) -> float:
    """Latest price in dollars."""
    time.sleep(1)
    return 1.0


def due(text):
    """When the last token of this text is sent. The server sends four characters a token."""
    return math.ceil(len(text) / 4) / RATE


def filler(tokens):
    return "".join(f"value_{n:03} = {n:03}\n" for n in range(tokens // 4))


def cases():
    """Each name, reply and limit."""
    start = "```python\nrows = {'a': 1}\nrows['b']\n"
    yield "error in statement 2 of 400 tokens", start + filler(392) + "```", due(start)
    literals = "".join(f"p{n} = price({ticker!r})\n" for n, ticker in enumerate(TICKERS))
    variables = "".join(f"p{n} = price(names[{n}] + suffix)\n" for n in range(6))
    for name, code in [
        ("six 1 s calls, literal arguments", literals),
        (
            "six 1 s calls, arguments from variables",
            f"names = {TICKERS}\nsuffix = '.L'\n{variables}",
        ),
        (
            "six 1 s calls, in a comprehension",
            f"names = {TICKERS}\nps = [price(n) for n in names]\n",
        ),
    ]:
        yield name, f"```python\n{code}```", due(f"```python\n{code}") + 1
    start = "```python\nimport time\ntime.sleep(3)\n"
    whole = start + filler(3 * RATE) + "```"
    yield "a 3 s statement, then 3 s of code", whole, max(due(start) + 3, due(whole))


async def time_step(reply, workspace):
    warm_up = "```python\nfinal_answer(price('A'))\n```"
    with Loopback(warm_up, reply, "Done.", rate=RATE) as server:
        async with Agent(server.model(), tools=[price], workspace=workspace).conversation() as chat:
            async for _ in chat.send("Load the SDK, and connect."):
                pass
            events = [event async for event in chat.send("Go.")]
    began, ended = (next(e for e in events if isinstance(e, k)) for k in (StepStarted, StepEnded))
    return ended.time - began.time


async def main():
    print(f"{f'Median of {RUNS}':42}{'step, s':>9}{'limit, s':>10}{'ratio':>7}  within 10% + 0.1 s")
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as workspace:
        os.environ["MIDSTREAM_HOME"] = home
        for name, reply, limit in cases():
            took = median([await time_step(reply, workspace) for _ in range(RUNS)])
            met = "yes" if took <= 1.1 * limit + 0.1 else "NO"
            print(f"{name:42}{took:9.3f}{limit:10.3f}{took / limit:7.2f}  {met}", flush=True)


if __name__ == "__main__":
    asyncio.run(main())
