"""Runs seeded schedules of faults against a real kernel and log, and checks every promise.

    python -m benchmarks.faults --schedules 5000 --results faults.jsonl
    python -m benchmarks.faults --seed 17

With --results, a second run skips the seeds that passed, and tries the failed ones again. A seed
fixes the task and the faults. It does not fix the timing of processes, so a race may need --times.
"""

import argparse
import json
import sys
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.simulation.schedule import Schedule
from tests.simulation.simulator import Simulator

_NOISE = ("code_written", "text_written")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--schedules", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--results", type=Path, help="a JSON Lines file to add to and resume from")
    parser.add_argument("--seed", type=int, help="replay one schedule, and print its trace")
    parser.add_argument(
        "--times", type=int, default=1, help="replay until it fails, at most so often"
    )
    options = parser.parse_args()
    with TemporaryDirectory() as folder, closing(Simulator(Path(folder))) as simulator:
        if options.seed is not None:
            return replay(simulator, options.seed, options.times)
        seeds = range(options.first, options.first + options.schedules)
        return report(list(run_all(simulator, seeds, options.results)))


def run_all(simulator, seeds, results):
    lines = results.read_text().splitlines() if results and results.exists() else []
    earlier = {outcome["seed"]: outcome for outcome in map(json.loads, lines)}
    for seed in seeds:
        outcome = earlier.get(seed)
        if not outcome or outcome["problems"]:
            outcome = simulator.run(seed)
            if outcome["problems"]:
                print(f"Seed {seed}: {outcome['problems'][0]}", flush=True)
            else:
                del outcome["trace"]
            if results:
                with results.open("a") as file:
                    print(json.dumps(outcome), file=file)
        yield outcome


def report(outcomes):
    faults = Counter(kind for outcome in outcomes for kind in outcome["faults"])
    failed = [outcome for outcome in outcomes if outcome["problems"]]
    print(f"{len(outcomes):,} schedules, {len(failed):,} failed, {faults.total():,} faults struck:")
    print(", ".join(f"{kind} {times:,}" for kind, times in faults.most_common()))
    seeds = defaultdict(list)
    for outcome in failed:
        for kind in {problem.splitlines()[0].split(":")[0] for problem in outcome["problems"]}:
            seeds[kind].append(outcome["seed"])
    for kind, some in seeds.items():
        print(f"{kind} ({len(some)}): seeds {' '.join(map(str, some[:12]))}")
        print(f"  python -m benchmarks.faults --seed {some[0]}")
    return bool(failed)


def replay(simulator, seed, times):
    for _ in range(times):
        outcome = simulator.run(seed)
        if outcome["problems"]:
            break
    print(Schedule(seed))
    for record in outcome["trace"]:
        if event := record.get("event"):
            if event["type"] not in _NOISE:
                print(" ", describe(event))
        elif record["what"] not in ("process", "problem"):
            print(record.pop("what").upper(), record or "")
    print(*outcome["problems"] or ["Every check passed."], sep="\n")
    return bool(outcome["problems"])


def describe(event):
    if message := event.get("message") if event["type"] == "message_added" else None:
        parts = [part.get("text", part.get("arguments")) for part in message["parts"]]
        details = [message["role"], *parts]
    else:
        hidden = ("type", "roles", "parent", "time", "usage", "block")
        details = [value for name, value in event.items() if name not in hidden]
    return " ".join([*event["roles"], event["type"], *map(repr, details)])


if __name__ == "__main__":
    sys.exit(main())
