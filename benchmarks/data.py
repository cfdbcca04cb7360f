"""Tables, saved variables, forks and fan-out, each beside its floor in the same run.

    python -m benchmarks.data [tables] [saving] [fork] [lookahead] [fanout] [peers]

All cases are constructed. Times are the best of three, but for those of 10M rows and the fork.
"""

import asyncio
import io
import json
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa

from midstream import Agent, tool
from midstream.models import ScriptedModel

GIGABYTE = """import numpy as np, pandas as pd
df = pd.DataFrame(np.random.default_rng(0).normal(size=(16_000_000, 8))).sort_values(0)"""


def frame(rows):
    n = np.arange(rows)
    town = pd.Categorical.from_codes(n % 3, ["a", "b", "c"])
    return pd.DataFrame({"id": n, "x": n / 7, "town": town, "at": pd.to_datetime(n, unit="s")})


def best(work, times=3):
    def once():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return min(once() for _ in range(times))


async def timed(chat, code, times=3):
    """The seconds that a whole task of this code takes, saving included."""
    spent = []
    for _ in range(times):
        began = time.perf_counter()
        _ = [event async for event in chat.execute(code)]
        await chat.variables() if "# and save" in code else None
        spent.append(time.perf_counter() - began)
        assert chat.result.status == "answered", chat.result
    return min(spent)


def memory_mb():
    return (
        sum(each.memory_full_info().pss for each in psutil.Process().children(recursive=True))
        / 2**20
    )


async def watch(stalls):
    while True:
        began = time.perf_counter()
        await asyncio.sleep(0.002)
        stalls.append(time.perf_counter() - began)


async def tables(folder):
    def through_arrow():
        table, file = pa.Table.from_pandas(data), io.BytesIO()
        with pa.ipc.new_stream(file, table.schema) as writer:
            writer.write(table)
        pa.ipc.open_stream(file.getbuffer()).read_all().to_pandas()

    def query() -> pd.DataFrame:
        return data

    async with Agent(ScriptedModel(), tools=[query], workspace=folder).conversation() as chat:
        data = frame(9)
        await timed(chat, "assert len(query())")
        for rows, times in (10**6, 3), (10**7, 1):
            data, stalls = frame(rows), []
            floor, watching = best(through_arrow), asyncio.create_task(watch(stalls))
            ours = await timed(chat, f"assert len(query()) == {rows}", times)
            watching.cancel()
            print(
                f"{rows:,} rows: {ours:.3f} s, {ours / floor:.1f}x Arrow; "
                f"the loop's worst stall {max(stalls) * 1000:.0f} ms"
            )


async def saving(folder):
    pool = "import concurrent.futures as f\npool = f.ThreadPoolExecutor()\n_ = pool.submit(int)"
    async with Agent(ScriptedModel(), workspace=folder).conversation() as chat:
        await timed(chat, pool, 1)
        empty = await timed(chat, "n = 1  # and save")
        for count in 200_000, 1_000_000:
            make = f"[{{'id': n, 'name': str(n)}} for n in range({count})]"
            rows = eval(make)
            floor = best(lambda rows=rows: pickle.dumps(rows, 5))
            await timed(chat, f"rows = {make}  # and save", 1)
            idle = await timed(chat, "n = 1  # and save")
            touched = await timed(chat, "rows[0]['id'] += 1  # and save")
            print(
                f"{count:,} dicts: a step that leaves them {idle * 1000:.0f} ms, "
                f"{idle / empty:.1f}x one with none;",
                end=" ",
            )
            print(f"one that changes them {touched:.2f} s, {touched / floor:.1f}x pickle")


async def fork(folder):
    async with Agent(ScriptedModel(), workspace=folder).conversation() as chat:
        began = time.perf_counter()
        await timed(chat, GIGABYTE, 1)
        again, _ = time.perf_counter() - began, await chat.variables()
        before, began = memory_mb(), time.perf_counter()
        async with chat.fork() as other:
            took, extra = time.perf_counter() - began, memory_mb() - before
            assert "df" in await other.variables()
    print(f"A fork with 1 GB: {took:.1f} s and {extra:,.0f} MB more; its task took {again:.1f} s")


async def lookahead(folder):
    async def price(n: int) -> int:
        return n

    for count in 400, 1000:
        code, spent = "\n".join(f"v{n % 9} = price({n})" for n in range(count)), []
        for read_only in True, False:
            agent = Agent(
                ScriptedModel(), tools=[tool(price, read_only=read_only)], workspace=folder
            )
            async with agent.conversation() as chat:
                spent.append(await timed(chat, code))
        print(
            f"{count} one-line calls: {spent[0]:.2f} s, "
            f"{spent[0] / spent[1]:.1f}x with no look-ahead"
        )


async def fanout(folder):
    model = ScriptedModel(*[[lambda: asyncio.sleep(1), "no"]] * 64)
    judge = Agent(model, name="judge", code=False, read_only=True)
    async with Agent(ScriptedModel(), tools=[judge], workspace=folder).conversation() as chat:
        took = await timed(chat, "found = [judge('Spam?', mail=str(n)) for n in range(64)]", 1)
    print(f"64 role calls of 1 s: {took:.2f} s, {took / 4:.2f}x the limit at 16 at once")


async def peers(_):
    """The same comprehension, with a 1 s judge. It needs `pydantic-ai-harness[codemode]`."""
    import pydantic_ai
    from pydantic_ai.models.function import DeltaToolCall, FunctionModel
    from pydantic_ai_harness import CodeMode
    from smolagents import LocalPythonExecutor

    def judge(task: str, mail: str) -> str:
        time.sleep(1)
        return "no"

    async def reply(messages, _):
        call = DeltaToolCall("run_code", json.dumps({"code": code}))
        yield {0: call} if len(messages) == 1 else "Done."

    async def drain(_, events):
        async for _ in events:
            pass

    async def in_pydantic_ai():
        mode = CodeMode(eager=True, speculate=["judge"], max_tool_calls=99)
        agent = pydantic_ai.Agent(
            FunctionModel(stream_function=reply), tools=[judge], capabilities=[mode]
        )
        await agent.run("Go.", event_stream_handler=drain)

    async def report(name, work):
        began = time.perf_counter()
        await work
        print(f"{name}: {(time.perf_counter() - began) / 4:.1f}x the limit at 16 at once")

    code = "found = [await judge(task='Spam?', mail=str(n)) for n in range(64)]"
    (executor := LocalPythonExecutor([], timeout_seconds=None)).send_tools({"judge": judge})
    plain = asyncio.to_thread(executor, code.replace("await ", ""))
    await asyncio.gather(report("pydantic-ai", in_pydantic_ai()), report("smolagents", plain))


if __name__ == "__main__":
    for name in sys.argv[1:] or ["tables", "saving", "fork", "lookahead", "fanout"]:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["MIDSTREAM_HOME"] = f"{scratch}/home"
            Path(scratch, "work").mkdir()
            asyncio.run(globals()[name](Path(scratch, "work")))
