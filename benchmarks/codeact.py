"""Code against JSON actions (CodeAct): one model, the same tools and the same limit of turns.

    python -m benchmarks.codeact

The tasks are constructed, on invented data, and each needs two to four calls.
"""

import json
import random
import re
from contextlib import suppress

from benchmarks.arms import answered, shared_flags
from midstream import TEMPORARY, Agent, Limits, tool
from midstream.evals import Task
from midstream.models import ScriptedModel, load_model
from midstream.models.default import DEFAULT_MODEL

ARMS = ("json", "code")
LIMITS = Limits(steps=6, reply_tokens=200)
INSTRUCTIONS = "The final answer is a number alone."


class Coast:
    """Harbours, the boats in each, and their skippers."""

    def __init__(self, seed):
        self.chance = chance = random.Random(seed)
        starts, ends = (
            ["Bar", "Dol", "Fen", "Kar", "Lun", "Mor", "Nor", "Sel", "Tor", "Val"],
            ["a", "by", "en", "ik", "is", "o", "um"],
        )
        names = [start + end for start in starts for end in ends]
        chance.shuffle(names)
        self.boats = {
            names.pop(): [names.pop() for _ in range(chance.randint(2, 3))] for _ in range(8)
        }
        self.catches = {b: chance.randint(11, 99) for each in self.boats.values() for b in each}
        self.skippers = {boat: names.pop() for boat in self.catches}
        self.ages = {person: chance.randint(20, 70) for person in self.skippers.values()}

    def tools(self):
        @tool(read_only=True)
        def boats(harbour: str) -> list[str]:
            """The names of a harbour's boats."""
            return look_up(self.boats, harbour, "harbour")

        @tool(read_only=True)
        def catch(boat: str) -> int:
            """A boat's catch in kg."""
            return look_up(self.catches, boat, "boat")

        @tool(read_only=True)
        def skipper(boat: str) -> str:
            """The name of a boat's skipper."""
            return look_up(self.skippers, boat, "boat")

        @tool(read_only=True)
        def age(person: str) -> int:
            """A person's age."""
            return look_up(self.ages, person, "person")

        return [boats, catch, skipper, age]

    def chain(self):
        boat = self.chance.choice(list(self.catches))
        return f"How old is the skipper of the boat {boat}?", self.ages[self.skippers[boat]]

    def total(self):
        harbour, boats = self.chance.choice(list(self.boats.items()))
        text = f"What is the total catch of the boats of the harbour {harbour}?"
        return text, sum(self.catches[boat] for boat in boats)

    def gap(self):
        less, more = sorted(self.chance.sample(list(self.catches), 2), key=self.catches.get)
        text = f"How many kg more did the boat {more} catch than the boat {less}?"
        return text, self.catches[more] - self.catches[less]

    def least(self):
        harbour, boats = self.chance.choice(list(self.boats.items()))
        text = f"What is the smallest catch among the boats of the harbour {harbour}?"
        return text, min(self.catches[boat] for boat in boats)

    def tasks(self, count):
        kinds, found = [self.chain, self.total, self.gap, self.least], {}
        while len(found) < count:
            kind = kinds[len(found) % len(kinds)]
            text, answer = kind()
            found.setdefault(text, Task(f"{kind.__name__}-{len(found)}", text, answer=answer))
        return list(found.values())


def look_up(table, name, what):
    if name.title() not in table:
        raise LookupError(f"There is no {what} called {name!r}.")
    return table[name.title()]


class BareCalls:
    """Takes a JSON call that lacks its markup as a call, as the paper's JSON actions are read.

    Otherwise a small model's JSON would lose on its wrapping, before any task was tried.
    """

    def __init__(self, model):
        self.name, self.model = model.name, model

    async def stream(self, request):
        deltas = [delta async for delta in self.model.stream(request)]
        text = "".join(delta for delta in deltas if isinstance(delta, str))
        calls = []
        for start in re.finditer(r'\{\s*"name"', text):
            with suppress(ValueError, KeyError, TypeError):
                said = json.JSONDecoder().raw_decode(text, start.start())[0]
                calls += ScriptedModel.call(said["name"], **said["arguments"])
        for delta in [*(d for d in deltas if not (calls and isinstance(d, str))), *calls]:
            yield delta


def run(options):
    coast, model = Coast(options.seed), load_model(options.model)
    tasks = coast.tasks(options.tasks)
    shared = {"tools": coast.tools(), "instructions": INSTRUCTIONS, "limits": LIMITS}
    shared |= {"workspace": TEMPORARY, "log": False}
    agents = Agent(BareCalls(model), code=False, **shared), Agent(model, protocol="fence", **shared)
    for arm, agent in zip(ARMS, agents, strict=True):
        for task in (each for each in tasks if each.id not in options.rows.of(arm)):
            answer, costs = answered(agent, task.task, options.show)
            # The JSON arm answers in words, which may hold several numbers.
            right = re.findall(r"\d+", str(answer))[-1:] == [str(task.answer)]
            options.rows.add(arm, task.id, kind=task.id.partition("-")[0], right=right, **costs)


def main():
    parser = shared_flags("codeact", __doc__, DEFAULT_MODEL)
    parser.add_argument("--tasks", type=int, default=32, choices=range(1, 33), metavar="1-32")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    run(options)
    options.rows.compare(ARMS, "steps", "input_tokens", "output_tokens")
    for kind in dict.fromkeys(row["kind"] for row in options.rows):
        print(kind)
        options.rows.compare(ARMS, kind=kind)


if __name__ == "__main__":
    main()
