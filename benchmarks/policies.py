"""Does a stack of policies (SteP) beat one flat prompt, on tasks of several parts?

    python -m benchmarks.policies

A task is constructed: three MiniWoB++ pages in a row, each shown once the one before is done. The
stack's root has no page actions. The flat prompt holds every policy's text and example. Both have
the same number of replies in all, and are told to go on if they stop early.
"""

import asyncio
import random
import re

from benchmarks.arms import episode_flags, shared_flags
from benchmarks.episodes import KeptOpen, go_on, play
from midstream import TEMPORARY, Agent, Limits
from midstream.environment import Outcome
from midstream.envs.miniwob import MiniWob
from midstream.models import load_model
from midstream.models.default import DEFAULT_MODEL
from midstream.roles import policy_stack
from midstream.search.policies import read_policies

TASKS = [
    "click-button",
    "click-checkboxes",
    "click-option",
    "choose-list",
    "enter-text",
    "login-user",
]
ARMS = ("flat", "stack")
PARTS = 3
HELD_OUT = 2_000
LIMITS = Limits(steps=7, reply_tokens=120, answers=7, depth=2)
ROOT = """---
actions: false
---
Task: 1. Sign in as "ada" with the password "k9" and press Enter. 2. Select tea and rye and click \
Send. 3. Click on the link "Fees".
```python
fill_form('Sign in as "ada" with the password "k9" and press Enter.')
choose_options('Select tea and rye and click Send.')
find_and_click('Click on the link "Fees".')
```"""
IN_TURN = "Each numbered part of the task has a page, which appears once the part before is done."


class Chain(MiniWob):
    async def reset(self, seed=None):
        chance = random.Random(seed)
        kinds = chance.sample(range(len(TASKS)), PARTS)
        self._seeds = [chance.randrange(10**6) * len(TASKS) + kind for kind in kinds]
        self._parts_done = 0
        # The first page is opened last, and so stays open.
        goals = [await MiniWob.reset(self, each) for each in reversed(self._seeds)]
        return " ".join(f"{number}. {goal}" for number, goal in enumerate(reversed(goals), 1))

    async def after_action(self):
        was_done = self.done
        await super().after_action()
        if self.done and not was_done and self._reward >= 1:
            self._parts_done += 1
            if self._parts_done < PARTS:
                ids = self._ids  # As on one site, no id is given twice.
                await super().reset(self._seeds[self._parts_done])
                self._ids = ids

    async def outcome(self, answer=None):
        return Outcome(self._parts_done == PARTS, {"parts": self._parts_done})


async def run(options):
    env = Chain(",".join(TASKS))
    options.out.mkdir(parents=True, exist_ok=True)
    (root := options.out / "root.md").write_text(ROOT)
    # In one prompt, the answer with which a policy returns would end the whole task.
    bodies = (re.sub(r"final_answer.*\n", "", x.body) for x in read_policies(["web"]).policies)
    model = load_model(options.model, prompt_lookup=True)
    shared = {"env": KeptOpen(env), "limits": LIMITS, "check": go_on}
    shared |= {"workspace": TEMPORARY, "log": False}
    agents = (
        Agent(model, instructions="\n\n".join([*bodies, IN_TURN]), **shared),
        policy_stack(model, policies=["web", root], **shared),
    )
    try:
        for seed in range(options.first, options.first + options.episodes):
            for arm, agent in zip(ARMS, agents, strict=True):
                if seed not in options.rows.of(arm):
                    outcome = await play(agent, seed, LIMITS.steps, options.show)
                    options.rows.add(arm, seed, **outcome)
    finally:
        await env.close()


def main():
    parser = shared_flags("policies", __doc__, DEFAULT_MODEL)
    episode_flags(parser, 20, HELD_OUT)
    options = parser.parse_args()
    asyncio.run(run(options))
    options.rows.compare(ARMS, "parts", "replies", "pushes", "failed", "prompt_tokens")


if __name__ == "__main__":
    main()
