"""Do marks help a model to click an element that has no name?

    python -m benchmarks.marks

The task is MiniWoB++'s click-color, whose four boxes read alike in the tree. The model gets the
browser's own observation, with or without marks, and the page judges the click. A vision model this
small cannot write code, so it is asked for a number, which is then clicked for it.
"""

import asyncio
import re

from benchmarks.arms import episode_flags, shared_flags
from midstream.envs import load_env
from midstream.messages import Message, Text
from midstream.models import Request, load_model
from midstream.runtime.model_use import reply_text

ARMS = ("tree", "marks")
HELD_OUT = 1_000
QUESTION = "{page}\nTask: {goal}\nWhich number labels that box? Answer with the number."


async def attempt(model, env, seed, show):
    goal, seen = await env.reset(seed), await env.observe()
    question = Text(QUESTION.format(page=seen.text, goal=goal))
    request = Request("", (Message("user", (*seen.images, question)),), max_tokens=8)
    reply = await reply_text(model, request, 100)
    print(*[goal, reply] * show)
    if number := re.search(r"\b[1-4]\b", reply):
        await env.click(int(number[0]))
    return {"right": (await env.outcome()).success, "clicked": env.done}


async def run(options):
    model = load_model(options.model, dtype="float32")  # Most CPUs are far slower in 16 bits.
    seeds = range(options.first, options.first + options.episodes)
    for arm in ARMS:
        env = load_env("miniwob:click-color", marks=arm == "marks")
        try:
            for seed in (each for each in seeds if each not in options.rows.of(arm)):
                options.rows.add(arm, seed, **await attempt(model, env, seed, options.show))
        finally:
            await env.close()


def main():
    parser = shared_flags("marks", __doc__, "local:HuggingFaceTB/SmolVLM-500M-Instruct")
    episode_flags(parser, 30, HELD_OUT)
    options = parser.parse_args()
    asyncio.run(run(options))
    options.rows.compare(ARMS, "clicked")


if __name__ == "__main__":
    main()
