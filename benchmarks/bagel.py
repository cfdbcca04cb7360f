"""Do the demonstrations that BAGEL finds help on MiniWoB++?

    python -m benchmarks.bagel

`zero-shot` has no example in its prompt. `bagel` adds the skills from one exploration of the same
task types, on other seeds, by that same agent. `default` is the browser's own prompt, whose one
written example is the cheap alternative to exploring.
"""

import asyncio
from dataclasses import asdict

from benchmarks.arms import episode_flags, shared_flags
from benchmarks.episodes import KeptOpen, play
from midstream import TEMPORARY, Agent, Limits
from midstream.envs import load_env
from midstream.explore import explore
from midstream.models import load_model
from midstream.models.default import DEFAULT_MODEL

TASKS = (
    "click-button",
    "click-button-sequence",
    "click-checkboxes",
    "click-dialog-2",
    "click-option",
    "click-tab",
    "choose-list",
    "enter-password",
    "enter-text",
    "login-user",
)
ARMS = ("zero-shot", "default", "bagel")
HELD_OUT = 100_000
"""The first seed that is measured. Exploring starts at 0."""
LIMITS = Limits(steps=3, reply_tokens=60)


def site(arm, **options):
    env = load_env(f"miniwob:{','.join(TASKS)}", **options)
    if arm != "default":
        env.instructions = env.instructions.partition("\nTask:")[0]
    return env


async def run(options):
    rows, model = options.rows, load_model(options.model)
    seeds = range(options.first, options.first + options.episodes)
    for arm in options.arms:
        if not (left := [seed for seed in seeds if seed not in rows.of(arm)]):
            continue
        if arm == "bagel":
            found = await explore(
                site(arm, goal=False),
                options.out,
                model=model,
                episodes=options.walks,
                steps=3,
                rounds=2,
                progress=print,
                limits=Limits(steps=2, reply_tokens=60),
            )
            print(asdict(found))
        env, skills = site(arm), options.out if arm == "bagel" else None
        agent = Agent(
            model, env=KeptOpen(env), skills=skills, limits=LIMITS, workspace=TEMPORARY, log=False
        )
        try:
            for seed in left:
                rows.add(arm, seed, **await play(agent, seed, LIMITS.steps, options.show))
        finally:
            await env.close()


def main():
    parser = shared_flags("bagel", __doc__, DEFAULT_MODEL)
    episode_flags(parser, 40, HELD_OUT)
    parser.add_argument("--walks", type=int, default=20, help="episodes of exploring")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    options = parser.parse_args()
    asyncio.run(run(options))
    options.rows.compare(ARMS, "replies", "failed", "prompt_tokens")


if __name__ == "__main__":
    main()
