"""Where the time of a whole one-step task goes, beside the start of a bare interpreter.

    python -m benchmarks.phases

The model is a script that takes no time. Tasks come 0.3 s apart, so each finds a spare kernel.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from statistics import median

from midstream import Agent
from midstream.models import ScriptedModel

RUNS = 15
PHASES = {
    "task_started": "Opening the log, and taking the spare",
    "statement_started": "The standby's fork, undo's scan and the first reply",
    "last step": "The statements, and the second reply",
    "task_ended": "Flushing files, undo's second scan, and saving variables",
    "closed": "Ending the kernel and its sandbox, while the next spare starts",
}


async def one_task(workspace):
    marks = {"began": time.perf_counter()}

    def mark(event):
        is_last = event.type == "step_ended" and event.number == 2
        if is_last or event.type in PHASES:
            marks.setdefault("last step" if is_last else event.type, time.perf_counter())

    model = ScriptedModel("```python\nx = 1\nprint(x)\n```", "Done.")
    await Agent(model, workspace=workspace).arun("Go.", on_event=mark)
    return [*marks.values(), time.perf_counter()]


def bare_start():
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", "pass"], check=True)
    return time.perf_counter() - began


async def main(workspace):
    runs = []
    for _ in range(RUNS + 2):
        runs.append(await one_task(workspace))
        await asyncio.sleep(0.3)
    spans = [[end - start for start, end in pairwise(marks)] for marks in runs[2:]]
    for name, times in zip(PHASES.values(), zip(*spans, strict=True), strict=True):
        print(f"{name}: {median(times) * 1000:.1f} ms")
    whole, bare = median(map(sum, spans)), median(bare_start() for _ in range(RUNS))
    print(f"{whole * 1000:.0f} ms in all, {whole / bare:.1f}x a bare start's {bare * 1000:.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryDirectory() as folder:
        os.environ["MIDSTREAM_HOME"] = home
        asyncio.run(main(folder))
