"""What a role saves its caller, on a constructed five-lookup task, and what sharing a frame costs.

python -m benchmarks.roles

Replies are scripted, at 50 tokens/s after 0.3 s to the first token. Routed, the planner is asked
before each lookup, and the interpreter does one lookup for each request.
"""

import tempfile
import time

from benchmarks.kernel import megabytes
from midstream import Agent, tool
from midstream.models import ScriptedModel
from tests.support.agents import python
from tests.support.loopback import Loopback

FIRST_TOKEN = 0.3
KEYS = ["start", "k1", "k2", "k3", "k4"]


@tool(read_only=True)
def follow(key: str) -> str:
    """The key that this one leads to."""
    return f"k{KEYS.index(key) + 1}"


def paced(*replies):
    return Loopback(*([FIRST_TOKEN, reply] for reply in replies), rate=50)


def lookups(workspace):
    answer = python("final_answer('k5')")
    scripts = {
        "a role's own loop": (
            [python("final_answer(scout('Follow five keys from start.'))")],
            [*(python(f"print(follow({key!r}))") for key in KEYS), answer],
        ),
        "routed by the planner": (
            [*(python(f"print(scout('Follow the key {key}.'))") for key in KEYS), answer],
            [python(f"final_answer(follow({key!r}))") for key in KEYS],
        ),
    }
    with paced("Hello.") as server:  # so that neither side pays for importing the SDK
        Agent(server.model(), tools=[follow], workspace=workspace, log=False).run("Hello.")
    print(f"{'':24}{'planner prompts':>16}{'role prompts':>14}{'seconds':>9}")
    for name, (planner_script, role_script) in scripts.items():
        with paced(*planner_script) as planner, paced(*role_script) as role:
            scout = Agent(role.model(), name="scout", tools=[follow])
            agent = Agent(planner.model(), tools=[scout], workspace=workspace, log=False)
            began = time.perf_counter()
            assert agent.run("Where do five keys lead?").answer == "k5"
            took = time.perf_counter() - began
        print(f"{name:24}{len(planner.requests):16}{len(role.requests):14}{took:9.2f}")


def big_frame(workspace):
    marks = []

    @tool
    def mark() -> None:
        marks.append((time.perf_counter(), megabytes("Pss")))

    analyst = Agent(ScriptedModel(python("final_answer(id(frame))")), name="analyst")
    code = """import numpy, pandas
frame = pandas.DataFrame(numpy.ones((2**24, 8)), copy=False)
mark()
same = analyst('Look at frame.') == id(frame)
mark()
final_answer(same)"""
    agent = Agent(
        ScriptedModel(python(code)), tools=[analyst, mark], workspace=workspace, log=False
    )
    same = agent.run("Go.").answer
    (began, before), (ended, after) = marks
    print(
        f"1 GiB frame: same object {same}, {before:.0f} MB before and {after:.0f} MB after, ",
        end="",
    )
    print(f"{(ended - began) * 1000:.0f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        lookups(folder)
        big_frame(folder)
