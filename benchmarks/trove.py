"""TroVE against plain sampling, with three samples a task each and the same vote.

    python -m benchmarks.trove

The tasks are constructed. They come from five families in turn, so a function written for one task
fits later ones. Each sample is one reply. The plain arm shares TroVE's skip sample, and draws two
more.
"""

import asyncio
import math
import random
import zlib
from collections import Counter
from contextlib import aclosing
from datetime import date, timedelta

from benchmarks.arms import share, shared_flags
from midstream import Agent, Limits
from midstream.evals.answers import matches
from midstream.evals.tasks import Task
from midstream.learn.candidates import MODES, vote
from midstream.learn.trove import Trove
from midstream.models import load_model
from midstream.models.default import DEFAULT_MODEL

ARMS = ("plain", "trove")


def divisors(chance):
    n = chance.randrange(200, 5000) * 3
    answer = sum(k for k in range(1, n + 1, 2) if n % k == 0)
    return f"What is the sum of the odd divisors of {n}?", answer


def digits(chance):
    n, base = chance.randrange(1000, 10**5), chance.choice([3, 5, 6, 7, 9])
    answer = sum(n // base**power % base for power in range(12))
    return f"What is the sum of the digits of {n} when it is written in base {base}?", answer


def primes(chance):
    high = (low := chance.randrange(50, 500) * 2) + chance.randrange(50, 200) * 2
    answer = sum(all(n % k for k in range(2, math.isqrt(n) + 1)) for n in range(low, high))
    return f"How many primes lie between {low} and {high}?", answer


def weekdays(chance):
    first, days = date(2021, 1, 1) + timedelta(chance.randrange(900)), chance.randrange(20, 200)
    answer = sum((first + timedelta(n)).weekday() < 5 for n in range(days + 1))
    span = f"from {first} to {first + timedelta(days)}"
    return f"How many weekdays are there {span}, both included?", answer


def zeros(chance):
    n = chance.randrange(60, 900)
    return f"How many zeros does {n}! end in?", sum(n // 5**power for power in range(1, 6))


FAMILIES = divisors, digits, primes, weekdays, zeros


def stream(count, seed):
    chance = random.Random(seed)
    for number in range(count):
        family = FAMILIES[number % len(FAMILIES)]
        text, answer = family(chance)
        yield Task(f"{number}:{family.__name__}", text, answer=answer)


class Seeded:
    """Gives each request a seed, from its words and how often they have been sent."""

    takes_guide = True

    def __init__(self, name):
        self.name, self._sent = name, Counter()

    async def stream(self, request):
        words = request.messages[-1].text
        self._sent[words] += 1
        seed = zlib.crc32(f"{self._sent[words]} {words}".encode()) >> 1
        model = load_model(self.name, temperature=0.6, top_p=0.95, seed=seed, prompt_lookup=True)
        async with aclosing(model.stream(request)) as deltas:
            async for delta in deltas:
                yield delta


def described(candidates, task, show):
    print(*(f"# {each.mode}\n{each.program}\n" for each in candidates if show), end="")
    chosen = vote(candidates)
    return {
        "right": bool(chosen) and matches(chosen[0].answer, task.answer),
        "tokens": sum(each.usage.output_tokens for each in candidates),
        "samples": [matches(each.answer, task.answer) for each in candidates],
        "imported": any(each.imported for each in candidates),
    }


async def run(options, tasks):
    limits = Limits(steps=1, reply_tokens=200, timeout=10)
    agent = Agent(Seeded(options.model), toolbox=options.out / "toolbox", limits=limits)
    trove = Trove(agent, print, samples=1, trim_every=len(tasks) + 1)
    for task in (each for each in tasks if each.id not in options.rows.of("plain")):
        plain = []
        # A run that stopped after this task's vote has none, and draws every plain sample.
        async for voted in trove.run([task]):
            own = described(voted.candidates, task, options.show)
            options.rows.add("trove", task.id, **own, kept=len(voted.solved.created))
            plain = [each for each in voted.candidates if each.mode == "skip"]
        plain += await trove.candidates(task, ["skip"] * (len(MODES) - len(plain)))
        options.rows.add("plain", task.id, **described(plain, task, options.show))


def report(rows):
    rows.compare(ARMS, "tokens")
    own = [*rows.of("trove").values()]
    for place, mode in enumerate(MODES):
        print(f"{mode} samples right: {share(sum(x['samples'][place] for x in own), len(own))}")
    for mode, key in ("create", "kept"), ("import", "imported"):
        right = [row["samples"][MODES.index(mode)] for row in own if row[key]]
        print(f"Samples that {key} a function: {len(right)}, of which {sum(right)} were right")


def main():
    parser = shared_flags("trove", __doc__, DEFAULT_MODEL)
    parser.add_argument("--tasks", type=int, default=40)
    parser.add_argument("--seed", type=int, default=3, help="lower ones were used for tuning")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    asyncio.run(run(options, [*stream(options.tasks, options.seed)]))
    report(options.rows)


if __name__ == "__main__":
    main()
