"""A planner, a researcher and an analyst on one kernel. The harbours are made up.

python examples/team.py ollama:smollm3
"""

import sys
import tempfile

from midstream import Agent, Limits, events, tool
from midstream.roles import planner

TONNES = {"Orvik": [410, 385, 530], "Selna": [220, 260, 240]}


@tool(read_only=True)
def landings(harbour: str) -> list[int]:
    """The tonnes of fish landed at a harbour in each of the last three years."""
    return TONNES[harbour]


researcher = Agent(
    name="researcher",
    description="Returns fish landings.",
    instructions="Only fetch. Keep the list in a variable, data, and call final_answer(data).",
    tools=[landings],
    limits=Limits(steps=4),
)
analyst = Agent(
    name="analyst",
    description="Does statistics on numbers.",
    instructions="There are no files. The numbers are in the task, or in the variable data.",
    limits=Limits(steps=4),
)


def show(event: events.Event) -> None:
    who = " > ".join(("planner", *event.roles))
    match event:
        case events.PlanUpdated(steps, done):
            print(f"{who}: {done} of {len(steps)} done: {'; '.join(steps)}")
        case events.StatementQueued(source=source):
            print(f"{who}: {source}")
        case events.TaskEnded(status, answer):
            print(f"{who} {status}: {answer}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as workspace:
        model = sys.argv[1] if len(sys.argv) > 1 else None
        team = planner(
            model,
            tools=[researcher, analyst],
            instructions="Get data from researcher(), and put it in the task for analyst().",
            workspace=workspace,
            limits=Limits(steps=8),
        )
        team.run("Find the fish landings at Orvik, and then their median.", on_event=show)
