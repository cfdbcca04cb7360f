"""Mines tools on half of tau-bench's airline tasks, and replays them on the other half.

Run as `python -m benchmarks.mining PATH`, where PATH is historical_trajectories/gpt-4o-airline.json
of github.com/sierra-research/tau-bench (MIT; Yao, Shinn, Razavi and Narasimhan), or its folder.

The halves are the even and the odd task ids. Mining has its default settings, and is told only
which tools read. In the replay, which runs in the sandbox, a function takes the place of every
recorded call like its first, whether or not that turns out to help. A later recorded call is saved
if the function made the very same one, with no call with effects in between. A step is a reply
that calls a tool, and is saved if all of its calls are. A use that fails costs a step.
"""

import argparse
import asyncio
import json
import random
import tempfile
import time
from copy import copy
from pathlib import Path

from midstream import Limits, Sandbox
from midstream.learn.message_logs import read_runs
from midstream.learn.mining import mine
from midstream.learn.replay import replay, tool_steps
from midstream.learn.source import write
from midstream.learn.tape import Recording

READS = ("get_", "search_", "list_", "calculate", "think")
SUPPORT = 3
MANY = 10_000


def saved_as_file(records, folder):
    path = Path(folder, "runs.jsonl")
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps({"messages": each["traj"]}) + "\n" for each in records)
    return path


def recording_of(path):
    runs = read_runs(path)
    return Recording(runs, {c.tool for run in runs for c in run.calls if c.tool.startswith(READS)})


def learn(recording):
    return write(mine(recording, SUPPORT), recording.reads, recording.stand_ins)


def within_its_turn(tape):
    """The same use, credited with nothing that came after the person's next message."""
    calls, strict = tape.run.calls, copy(tape)
    strict.matched = [at for at in tape.matched if calls[at].turn == calls[tape.start].turn]
    return strict


def held_out(title, mined, other):
    tallies = asyncio.run(replay(learn(mined), other, Sandbox(), Limits()))
    uses = [tape for tally in tallies for tape in tally.uses]
    failures = sum(len(tally.failures) for tally in tallies)
    before = tool_steps(other.runs)
    print(f"{title}: {len(other.runs)} runs, {before} tool-calling steps")
    for tally in tallies:
        print(f"  {tally.function.name}: used {len(tally.uses)} times, helped in {tally.support}")
    for label, credited in (("all", uses), ("within a turn", [*map(within_its_turn, uses)])):
        saved = before - tool_steps(other.runs, credited) - failures
        print(f"  steps saved, {label}: {saved} ({saved / before:.1%})")
    print(f"  extra reads: {sum(tally.extra_reads for tally in tallies)}")
    print(f"  extra calls with effects: {sum(tally.extra_effects for tally in tallies)}")
    print(f"  failed uses: {failures}")


def at_scale(records, folder):
    path = saved_as_file(random.Random(0).choices(records, k=MANY), folder)
    times, cpu = [time.perf_counter()], time.process_time()
    recording = recording_of(path)
    times.append(time.perf_counter())
    functions = learn(recording)
    times.append(time.perf_counter())
    tallies = asyncio.run(replay(functions, recording, Sandbox(), Limits()))
    times.append(time.perf_counter())
    calls = sum(len(run.calls) for run in recording.runs)
    print(
        f"{len(recording.runs):,} resampled runs ({calls:,} calls, {path.stat().st_size >> 20} MiB)"
        f": read in {times[1] - times[0]:.1f} s, mined in {times[2] - times[1]:.1f} s, "
        f"{sum(len(each.uses) for each in tallies):,} uses of {len(functions)} functions replayed "
        f"in {times[3] - times[2]:.1f} s; {times[3] - times[0]:.1f} s in all, "
        f"with {time.process_time() - cpu:.1f} s of the host's CPU"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    records = json.loads((path / "gpt-4o-airline.json" if path.is_dir() else path).read_bytes())
    with tempfile.TemporaryDirectory() as folder:
        even, odd = (
            recording_of(saved_as_file([r for r in records if r["task_id"] % 2 == half], folder))
            for half in (0, 1)
        )
        held_out("Mined on even ids, replayed on odd", even, odd)
        held_out("Mined on odd ids, replayed on even", odd, even)
        at_scale(records, folder)


if __name__ == "__main__":
    main()
