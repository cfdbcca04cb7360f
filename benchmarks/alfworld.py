"""A model against random admissible commands on ALFWorld, with the planner as the ceiling.

    python -m benchmarks.alfworld GAMES/valid_unseen

Every arm has 50 commands, and an invalid one counts. The model has the environment's own prompt
and guidance, and is told to go on if it stops early. To save time it has few replies, which can
only count against it. The games take the six types in turn.
"""

import asyncio
import random
from itertools import zip_longest
from pathlib import Path

from benchmarks.arms import shared_flags
from benchmarks.episodes import KeptOpen, go_on, play
from midstream import TEMPORARY, Agent, Limits
from midstream.envs import load_env
from midstream.explore.curiosity import explorer
from midstream.explore.walk import walk
from midstream.models import load_model
from midstream.models.default import DEFAULT_MODEL

ARMS = ("random", "model", "planner")
COMMANDS = 50
LIMITS = Limits(steps=COMMANDS, answers=COMMANDS, reply_tokens=200)


def task_type(game):
    return game.parent.parent.name.partition("-")[0]


def sample(folder, n):
    games = sorted(folder.rglob("game.tw-pddl"))
    random.Random(0).shuffle(games)
    types = sorted({task_type(game) for game in games})
    rounds = zip_longest(*([game for game in games if task_type(game) == each] for each in types))
    return [game for each in rounds for game in each if game][:n]


async def attempt(arm, env, model, seed, options):
    if arm == "model":
        agent = Agent(
            model, env=KeptOpen(env), limits=LIMITS, check=go_on, workspace=TEMPORARY, log=False
        )
        return await play(agent, seed, options.replies, options.show)
    if arm == "random":
        await walk(env, explorer("chance", seed), COMMANDS)
    else:
        await env.reset()
        for command in (await env.solution())[:COMMANDS]:
            await env.do(command)
    outcome = await env.outcome()
    return {"right": outcome.success, **outcome.metrics}


async def run(options):
    model = load_model(options.model, prompt_lookup=True)
    for seed, game in enumerate(sample(options.data, options.games)):
        id = game.parent.relative_to(options.data).as_posix()
        env = load_env(f"alfworld:{game}", steps=COMMANDS)
        try:
            for arm in (each for each in options.arms if id not in options.rows.of(each)):
                options.rows.add(arm, id, **await attempt(arm, env, model, seed, options))
        finally:
            await env.close()


def main():
    parser = shared_flags("alfworld", __doc__, DEFAULT_MODEL)
    parser.add_argument("data", type=Path)
    parser.add_argument("--games", type=int, default=30)
    parser.add_argument("--replies", type=int, default=3)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    options = parser.parse_args()
    asyncio.run(run(options))
    options.rows.compare(ARMS, "steps", "invalid")
    played = options.rows.of("model")
    for kind in sorted({id.partition("-")[0] for id in played}):
        wins = [row["right"] for id, row in played.items() if id.startswith(f"{kind}-")]
        print(f"{kind}: the model won {sum(wins)} of {len(wins)}")


if __name__ == "__main__":
    main()
