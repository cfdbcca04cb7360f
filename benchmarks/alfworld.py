"""A model against random admissible commands on ALFWorld.

    python -m benchmarks.alfworld GAMES/valid_unseen

Every arm has 50 commands. `chooser` plays them all, one at a time: the model goes on with the
game's transcript, and its decoder is held to the admissible commands. `agent` has the environment's
own prompt, and writes code. It has fewer games, and three replies in each. The games take the six
types in turn.
"""

import asyncio
import json
import random
from itertools import zip_longest
from pathlib import Path

from benchmarks.arms import shared_flags
from benchmarks.episodes import KeptOpen, go_on, play
from midstream import TEMPORARY, Agent, Limits
from midstream.envs import load_env
from midstream.explore.curiosity import explorer
from midstream.explore.walk import walk
from midstream.messages import Message, Text
from midstream.models import Request, load_model
from midstream.models.default import DEFAULT_MODEL
from midstream.runtime.model_use import reply_text

ARMS = ("random", "chooser", "agent")
COMMANDS = 50
REPLIES = 3
TASK = "Your task is to: "
# The examples are constructed. A game gets the one of its own type, as in ReAct.
ROOM = "You see a cabinet 1, a desk 1, a fridge 1, a microwave 1, a shelf 1, and a sinkbasin 1."
FINDING = [
    ("go to desk 1", "On the desk 1, you see a desklamp 1, and a fork 2."),
    ("go to cabinet 1", "The cabinet 1 is closed."),
    ("open cabinet 1", "You open the cabinet 1. In it, you see a jar 2, a jar 1, and a pear 1."),
    ("take jar 2 from cabinet 1", "You pick up the jar 2 from the cabinet 1."),
]


def placing(thing, there="nothing"):
    return [
        ("go to shelf 1", f"On the shelf 1, you see {there}."),
        (f"put {thing} in/on shelf 1", f"You put the {thing} in/on the shelf 1."),
    ]


def treating(verb, place, seen):
    treated = f"{verb} jar 2 with {place}", f"You {verb} the jar 2 using the {place}."
    return [(f"go to {place}", seen), treated, *placing("jar 2")]


EXAMPLES = {
    "pick_and_place_simple": ("put some jar on shelf.", placing("jar 2")),
    "pick_clean_then_place_in_recep": (
        "put a clean jar in shelf.",
        treating("clean", "sinkbasin 1", "On the sinkbasin 1, you see nothing."),
    ),
    "pick_cool_then_place_in_recep": (
        "put a cool jar in shelf.",
        treating("cool", "fridge 1", "The fridge 1 is closed."),
    ),
    "pick_heat_then_place_in_recep": (
        "put a hot jar in shelf.",
        treating("heat", "microwave 1", "The microwave 1 is closed."),
    ),
    "look_at_obj_in_light": (
        "look at jar under the desklamp.",
        [FINDING[0], ("use desklamp 1", "You turn on the desklamp 1.")],
    ),
    "pick_two_obj_and_place": (
        "put two jar in shelf.",
        [
            *placing("jar 2"),
            ("go to cabinet 1", "In the cabinet 1, you see a jar 1, and a pear 1."),
            ("take jar 1 from cabinet 1", "You pick up the jar 1 from the cabinet 1."),
            *placing("jar 1", "a jar 2"),
        ],
    ),
}


def cue(goal):
    """Without the goal before each command, a small model walks past the thing that it needs."""
    return f"To {goal.removesuffix('.')} >"


def example(game):
    goal, turns = EXAMPLES[task_type(game)]
    played = "".join(f"{cue(goal)} {command}\n{said}\n" for command, said in [*FINDING, *turns])
    return f"{TASK}{goal}\n{ROOM}\n{played}You have won."


def task_type(game):
    return game.parent.parent.name.partition("-")[0]


def sample(folder, n):
    games = sorted(folder.rglob("game.tw-pddl"))
    random.Random(0).shuffle(games)
    types = sorted({task_type(game) for game in games})
    rounds = zip_longest(*([game for game in games if task_type(game) == each] for each in types))
    return [game for each in rounds for game in each if game][:n]


async def at_random(env, game, seed, options):
    await walk(env, explorer("chance", seed), COMMANDS)


async def by_choosing(env, game, seed, options):
    async def guide(decode):
        transcript, chance = "", random.Random(seed)
        while not env.done:
            listed = " | ".join(json.dumps(f" {each}\n") for each in await env.commands())
            # A seed makes it sample. Greedy, it would go back and forth between two places.
            texts = decode(transcript + cue(goal), f"start: {listed}", chance.randrange(1, 2**31))
            command = "".join([text async for text in texts])
            await env.do(command)
            yield (turn := f"{cue(goal)}{command}{await env.said()}\n")
            transcript += turn

    goal = (await env.reset()).removeprefix(TASK)
    task = f"{TASK}{goal}\n{(await env.observe()).text}"
    rules = env.instructions.partition("\n")[0]
    request = Request(f"{rules}\n\n{example(game)}", (Message("user", (Text(task),)),), guide=guide)
    played = await reply_text(load_model(options.model), request, 10**5)
    print(*[task, played] * options.show, sep="\n")


async def by_agent(env, game, seed, options):
    model, limits = load_model(options.model, prompt_lookup=True), Limits(reply_tokens=200)
    agent = Agent(
        model, env=KeptOpen(env), limits=limits, check=go_on, workspace=TEMPORARY, log=False
    )
    await play(agent, seed, REPLIES, options.show)


async def run(options):
    players = dict(zip(ARMS, (at_random, by_choosing, by_agent), strict=True))
    for arm in options.arms:
        count = options.agent_games if arm == "agent" else options.games
        for seed, game in enumerate(sample(options.data, count)):
            if (id := game.parent.relative_to(options.data).as_posix()) in options.rows.of(arm):
                continue
            env = load_env(f"alfworld:{game}", steps=COMMANDS)
            try:
                await players[arm](env, game, seed, options)
                outcome = await env.outcome()
                options.rows.add(arm, id, right=outcome.success, **outcome.metrics)
            finally:
                await env.close()


def main():
    parser = shared_flags("alfworld", __doc__, DEFAULT_MODEL)
    parser.add_argument("data", type=Path)
    parser.add_argument("--games", type=int, default=30)
    parser.add_argument("--agent-games", type=int, default=18)
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    options = parser.parse_args()
    asyncio.run(run(options))
    for arm in ARMS[1:]:
        options.rows.compare(["random", arm], "steps", "invalid")


if __name__ == "__main__":
    main()
