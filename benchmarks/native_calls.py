"""Six constructed 1 s read-only native calls at 50 tokens/s, beside the OpenAI Agents SDK.

python -m benchmarks.native_calls PYTHON

PYTHON is an interpreter with `openai-agents` installed. All sides run one task against the same
kind of loopback server, in turn, in processes that have already done one such task.
"""

import os
import subprocess
import sys
import tempfile
from statistics import median

from tests.support.loopback import Loopback, call

RUNS = 7
SCRIPT = [[call("price", ticker=letter * 3) for letter in "ABCDEF"], "Done."]

COMMON = '''
import asyncio, sys, time

async def price(ticker: str) -> float:
    """Latest price in dollars."""
    await asyncio.sleep(1)
    return 1.0

async def main(task):
    while await asyncio.to_thread(sys.stdin.readline):
        began = time.perf_counter()
        assert await task() == "Done."
        print(time.perf_counter() - began, flush=True)
'''
OURS = """
from midstream import Agent, tool
agent = Agent("openai:toy", tools=[tool(price, read_only=True)], code=sys.argv[1] != "tools")

async def task():
    return (await agent.arun("Go.")).answer

async def converse():
    async with agent.conversation() as chat:
        async def send():
            return [event async for event in chat.send("Go.")][-1].answer
        await main(send)

asyncio.run(converse() if sys.argv[1] == "open" else main(task))
"""
THEIRS = """
from agents import Agent, Runner, function_tool, set_tracing_disabled
set_tracing_disabled(True)
agent = Agent(name="peer", model="toy", tools=[function_tool(price)])

async def task():
    result = Runner.run_streamed(agent, "Go.")
    async for _ in result.stream_events():
        pass
    return result.final_output

asyncio.run(main(task))
"""


def main(peer):
    sides = {
        "OpenAI Agents SDK": (peer, THEIRS, ""),
        "Midstream, in an open conversation": (sys.executable, OURS, "open"),
        "Midstream, arun() with code=False": (sys.executable, OURS, "tools"),
        "Midstream, arun() with a new kernel": (sys.executable, OURS, "kernel"),
    }
    with (
        Loopback(*SCRIPT * len(sides) * (RUNS + 1), rate=50) as server,
        tempfile.TemporaryDirectory() as home,
        tempfile.TemporaryDirectory() as workspace,
    ):
        env = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none", "MIDSTREAM_HOME": home}
        options = {
            "stdin": -1,
            "stdout": -1,
            "bufsize": 0,
            "cwd": workspace,
            "env": os.environ | env,
        }
        running = {
            name: subprocess.Popen([os.path.abspath(python), "-c", COMMON + code, mode], **options)
            for name, (python, code, mode) in sides.items()
        }
        times = {name: [] for name in sides}
        for _ in range(RUNS + 1):
            for name, process in running.items():
                process.stdin.write(b"\n")
                times[name].append(float(process.stdout.readline()))
        for process in running.values():
            process.communicate()
    theirs = median(times["OpenAI Agents SDK"][1:])
    for name, (_, *took) in times.items():
        spread = f"({min(took):.3f} to {max(took):.3f})"
        print(f"{name:38}{median(took):.3f} s  {spread}  ratio {median(took) / theirs:.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
