"""Midstream beside its peers, against one paced loopback server. `make bench` runs this.

python -m benchmarks.peers [--replies FILE] [--cells FILE] [--runs N] [--only TEXT] [--report]

Times are taken at the server, from a step's request to the next one, which carries its feedback.
Results are saved as they come, and a second run adds what is missing. The peers run the data's
code with no sandbox, so give it only files that you trust.
"""

import argparse
import contextlib
import json
import math
import sys
import tempfile
import time
from itertools import takewhile
from pathlib import Path

from benchmarks.peers import report
from benchmarks.peers.script import answer, paced, render
from benchmarks.peers.sides import BARE, OURS, PEERS, ROOT, WAITING, Driver, install
from benchmarks.peers.workloads import workloads
from tests.support.loopback import Loopback

UNPACED_STEPS = 30
SHORT_RUNS = 5
PAUSE = 0.3
"""Between tasks, as there is between a person's or a client's."""
FIRST_DRAWING = "A first block that imports and draws"
DRAWING = """import pandas as pd
import matplotlib.pyplot as plt
df = pd.read_csv("points.csv")
plt.plot(df["x"], df["y"])
plt.savefig("points.png")
plt.close()
print("drawn")
"""


class Bench:
    def __init__(self, server, folder, workspace, home, races):
        self._server, self._races = server, races
        self._start = lambda side: Driver(side, folder, server.url, workspace, home)
        self._drivers = {}

    def close(self):
        for driver in self._drivers.values():
            driver.close()

    def race(self, workload):
        """Each side's time for the whole workload in each run, and its steps that went wrong."""
        replies = workload.make()
        warm_up = _unpaced(f"{workload.prepare}\nprint(0)")
        sides = [side for side in (OURS, WAITING, *PEERS) if workload.needs in side.can.split()]
        times, wrong = {side.name: [] for side in sides}, {}
        # A paced step's time hardly varies, so more runs would only make the benchmark long.
        for side in self._in_turn(sides, self._races):
            arrivals, told = self._task(self._warm(side), [warm_up, *replies], workload.needs)
            times[side.name].append(arrivals[-1] - arrivals[1])
            pairs = zip(replies, told[2:], strict=True)
            wrong[side.name] = sum(reply.expected not in text for reply, text in pairs)
        limit = sum(reply.limit for reply in replies)
        return {"steps": len(replies), "limit": limit, "times": times, "wrong": wrong}

    def costs(self):
        """What each side costs where the model takes no time."""
        sides, found = [OURS, *PEERS, BARE], {}
        steps = [_unpaced(f"x = {n}\nprint(x)") for n in range(UNPACED_STEPS + 1)]
        for side in self._in_turn(sides):
            began = time.perf_counter()
            with contextlib.closing(self._start(side)) as driver:
                cold = self._task(driver, steps[:1])[0][1] - began
                self._task(driver, steps)
                time.sleep(PAUSE)
                began = time.perf_counter()
                self._task(driver, steps[:1])
                whole = time.perf_counter() - began
                time.sleep(PAUSE)
                began, cpu = time.perf_counter(), []
                arrivals, _ = self._task(driver, steps)
                probes = {1: lambda d=driver, c=cpu: c.append(_usage(d))}
                self._task(driver, steps, probes=probes | {len(steps): probes[1]})
            for name, value in {
                "start": cold,
                "task": (arrivals[1] - began) * 1000,
                "whole": whole * 1000,
                "step": (arrivals[-1] - arrivals[1]) / UNPACED_STEPS * 1000,
                "cpu": (cpu[1][0] - cpu[0][0]) / UNPACED_STEPS * 1000,
                "memory": cpu[1][1] / 1e6,
            }.items():
                found.setdefault(name, {}).setdefault(side.name, []).append(value)
        return found

    def drawing(self):
        """A new process's first block, which imports and draws, after 1 s to the first token."""
        Path("points.csv").write_text("x,y\n1,2\n2,4\n")
        reply = paced(DRAWING)
        reply.code = [(at + 1, line) for at, line in reply.code]
        reply.opens, reply.closes = reply.opens + 1, reply.closes + 1
        sides = [side for side in (OURS, *PEERS) if "packages" in side.can]
        times, wrong = {side.name: [] for side in sides}, {}
        for side in self._in_turn(sides):
            with contextlib.closing(self._start(side)) as driver:
                arrivals, told = self._task(driver, [reply], "Plot points.csv.")
            times[side.name].append(arrivals[1] - arrivals[0])
            wrong[side.name] = "drawn" not in told[1]
        exec(DRAWING, {})
        began = time.perf_counter()
        exec(DRAWING, {})
        limit = reply.closes + time.perf_counter() - began
        Path("points.csv").unlink()
        return {"steps": 1, "limit": limit, "times": times, "wrong": wrong}

    def _in_turn(self, sides, runs=SHORT_RUNS):
        """Each run starts with a different side."""
        for run in range(runs):
            first = run % len(sides)
            yield from sides[first:] + sides[:first]

    def _warm(self, side):
        if side not in self._drivers:
            self._drivers[side] = self._start(side)
            self._task(self._drivers[side], [_unpaced("print(0)")])
        return self._drivers[side]

    def _task(self, driver, replies, kind="code", probes=None):
        """When each request came, and the feedback in it. `probes` are called at those requests."""
        side, arrivals, bodies = driver.side, [], []
        dialect = "call" if kind == "calls" else side.dialect
        script = [*(render(reply, dialect) for reply in replies), answer(side.last_reply)]

        def play(exchange):
            arrivals.append(time.perf_counter())
            bodies.append(exchange.body)
            (probes or {}).get(len(arrivals) - 1, lambda: None)()
            return script[len(arrivals) - 1]

        self._server.replies.extend([play] * len(script))
        driver.do_task(kind)
        assert len(arrivals) == len(script), f"{side.name} stopped at step {len(arrivals)}."
        self._server.requests.clear()
        return arrivals, [_feedback(body) for body in bodies]


def _unpaced(code):
    return paced(code, rate=math.inf)


def _feedback(body):
    last = takewhile(lambda message: message["role"] != "assistant", reversed(body["messages"]))
    return json.dumps([message["content"] for message in last])


def _usage(driver):
    """The CPU seconds and the memory (PSS) of all of its processes, as Linux counts them."""
    processes = driver.processes()
    return (
        sum(sum(each.cpu_times()[:4]) for each in processes),
        sum(each.memory_full_info().pss for each in processes if each.status() != "zombie"),
    )


def measure(options, results, save):
    results["sizes"] = results.get("sizes") or install(options.out)
    sys.path.append(str(options.out / "packages"))
    with (
        Loopback() as server,
        tempfile.TemporaryDirectory() as home,
        tempfile.TemporaryDirectory() as workspace,
        contextlib.chdir(workspace),
        contextlib.closing(Bench(server, options.out, workspace, home, options.runs)) as bench,
    ):
        if "costs" not in results and options.only in "costs":
            results["costs"] = bench.costs()
            save()
        races = results.setdefault("races", {})
        if FIRST_DRAWING not in races and options.only in FIRST_DRAWING:
            races[FIRST_DRAWING] = bench.drawing()
            save()
        for workload in workloads(options.replies, options.cells):
            if workload.name not in races and options.only in workload.name:
                print(f"{workload.name}...", flush=True)
                races[workload.name] = bench.race(workload)
                save()


def main():
    def path(text):
        return Path(text).resolve()

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replies", type=path, help="Timed replies: `chunks` of [seconds, text]")
    parser.add_argument("--cells", type=path, help="MINT's cells, as gzipped JSON Lines")
    parser.add_argument("--runs", type=int, default=1, help="Of each paced workload")
    parser.add_argument("--only", default="", help="Part of a workload's name, or `costs`")
    parser.add_argument("--out", type=path, default=ROOT / ".venv" / "peers")
    parser.add_argument("--report", action="store_true", help="Only report what is saved")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    file = options.out / "results.json"
    results = json.loads(file.read_text()) if file.exists() else {}
    if not options.report:
        measure(options, results, lambda: file.write_text(json.dumps(results, indent=1)))
    print(report.tables(results))
    report.chart(results, options.out / "peers.png")


if __name__ == "__main__":
    main()
