"""Six constructed 1 s read-only native calls at 50 tokens/s, beside the OpenAI Agents SDK.

python -m benchmarks.native_calls PYTHON

PYTHON is an interpreter with `openai-agents` installed. Both sides run one task against the same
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
agent = Agent("openai:toy", tools=[tool(price, read_only=True)])

async def task():
    return (await agent.arun("Go.")).answer

asyncio.run(main(task))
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
    sides = {"Midstream": (sys.executable, OURS), "OpenAI Agents SDK": (peer, THEIRS)}
    with (
        Loopback(*SCRIPT * (2 * RUNS + 2), rate=50) as server,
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
            name: subprocess.Popen([os.path.abspath(python), "-c", COMMON + code], **options)
            for name, (python, code) in sides.items()
        }
        times = {name: [] for name in sides}
        for _ in range(RUNS + 1):
            for name, process in running.items():
                process.stdin.write(b"\n")
                times[name].append(float(process.stdout.readline()))
        for process in running.values():
            process.communicate()
    for name, (_, *took) in times.items():
        print(f"{name:20}{median(took):.3f} s  ({min(took):.3f} to {max(took):.3f})")
    ours, theirs = (median(each[1:]) for each in times.values())
    print(f"ratio {ours / theirs:.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
