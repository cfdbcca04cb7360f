"""Distinct states that each explorer reaches on Touchdown's street graph. No model is used.

    python -m benchmarks.curiosity TOUCHDOWN

An explorer sees only the observation's text and the choices. States, each a place and a heading,
are counted from the environment's true state. Both sources of noise are constructed: `screen` adds
an action that shows random colours, and `clock` adds a fresh number to every observation.
`habit` is a control that learns nothing, and goes forward nine times in ten.
"""

import argparse
import asyncio
import random
from itertools import product
from pathlib import Path
from statistics import fmean

from benchmarks.arms import episode_flags, rows_flag
from midstream import tool
from midstream.envs import Choice, Observation
from midstream.envs.streets.city import find_city
from midstream.envs.streets.navigation import Streets
from midstream.evals.statistics import paired
from midstream.explore.curiosity import KINDS, explorer
from midstream.explore.curiosity.base import Chance
from midstream.explore.walk import walk

ARMS = (*KINDS, "habit")
NOISES = ("none", "screen", "clock")
COLOURS = ("red", "green", "blue", "black", "white", "grey")


class Noisy(Streets):
    def __init__(self, city, steps, noise, seed):
        super().__init__(city, list(city.routes.values()), steps + 1)
        self.noise, self.chance, self.screen = noise, random.Random(f"noise {seed}"), ""
        self.states = set()

    @tool
    async def watch(self) -> None:
        """Look at a screen."""
        self.screen = f"\nScreen: {' '.join(self.chance.choices(COLOURS, k=8))}."

    async def observe(self):
        self.states.add(self.stance)
        text, self.screen = (await super().observe()).text + self.screen, ""
        clock = f"\nTime: {self.chance.getrandbits(32)}." if self.noise == "clock" else ""
        return Observation(text + clock)

    async def choices(self):
        return [*await super().choices(), *[Choice("watch")] * (self.noise == "screen")]


class Habit(Chance):
    def choose(self, observation, choices):
        keeps_on = self._random.random() < 0.9
        return choices[0] if keeps_on else super().choose(observation, choices[1:])


async def measure(city, steps, noise, arm, seed):
    env = Noisy(city, steps, noise, seed)
    walked = await walk(env, Habit(seed) if arm == "habit" else explorer(arm, seed), steps, seed)
    return {
        "states": len(env.states),
        "places": len({node for node, _ in env.states}),
        "watched": fmean(step.choice.action == "watch" for step in walked.steps),
    }


def report(rows):
    print("| Noise | Explorer | Seeds | States | Over chance (95%) | Places | Watching |")
    print("|---|---|---|---|---|---|---|")
    runs = {arm: rows.of(arm) for arm in ARMS}
    for noise in NOISES:
        ids = [id for id in runs["chance"] if id.startswith(noise)]
        ids = [id for id in ids if all(id in each for each in runs.values())]
        chance = [runs["chance"][id]["states"] for id in ids]
        for arm in ARMS if ids else ():
            states, places, watched = (
                [runs[arm][id][key] for id in ids] for key in ("states", "places", "watched")
            )
            gain = paired(chance, states)
            print(
                f"| {noise} | {arm} | {len(ids)} | {fmean(states):.0f} "
                f"| {gain.difference:+.0f} ({gain.low:+.0f} to {gain.high:+.0f}) "
                f"| {fmean(places):.0f} | {fmean(watched):.0%} |"
            )


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    rows_flag(parser, "curiosity")
    episode_flags(parser, 20, 0)
    parser.add_argument("--steps", type=int, default=500)
    options = parser.parse_args()
    city, seeds = find_city(options.data), range(options.first, options.first + options.episodes)
    for seed, noise, arm in product(seeds, NOISES, ARMS):
        if (id := f"{noise}:{seed}") not in options.rows.of(arm):
            options.rows.add(arm, id, **await measure(city, options.steps, noise, arm, seed))
    report(options.rows)


if __name__ == "__main__":
    asyncio.run(main())
