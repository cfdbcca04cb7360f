"""The CPU time for each streamed token: our transport and splitter, against httpx2's own.

    python -m benchmarks.streams

A second process sends 20 constructed streams at once, at 200 tokens a second each.
"""

import asyncio
import multiprocessing
import ssl
import time

import httpx2

from midstream.models.sse import EventSplitter
from midstream.models.transport import Transport
from tests.support.loopback import Loopback

STREAMS, TOKENS = 20, 600
BODY = {"model": "toy", "stream": True, "messages": [{"role": "user", "content": "Go."}]}


def play(pipe):
    with Loopback(default="word" * TOKENS, rate=200) as model:
        pipe.send(model.url)
        pipe.recv()


async def our_reader(response):
    splitter = EventSplitter()
    return sum([len(splitter.feed(chunk)) async for chunk in response.aiter_bytes()])


async def their_reader(response):
    return len([event async for event in httpx2.EventSource(response)])


async def measure(url, transport, reader):
    async def read():
        async with client.stream("POST", f"{url}/chat/completions", json=BODY) as response:
            assert await reader(response) >= TOKENS

    async with httpx2.AsyncClient(transport=transport, trust_env=False) as client:
        began = time.process_time()
        await asyncio.gather(*(read() for _ in range(STREAMS)))
        return (time.process_time() - began) / STREAMS / TOKENS * 1e6


if __name__ == "__main__":
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.Process(target=play, args=[theirs], daemon=True).start()
    address, floor = ours.recv(), 0
    for name, is_ours, reader in [
        ("Ours", True, our_reader),
        ("httpx2's SSE reader", True, their_reader),
        ("httpx2's transport too", False, their_reader),
    ]:
        transport = Transport(ssl.create_default_context(), 5) if is_ours else None
        spent = asyncio.run(measure(address, transport, reader))
        floor = floor or spent
        print(f"{name}: {spent:.0f} µs a token, {spent / floor:.2f}x")
