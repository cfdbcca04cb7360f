"""How many of eight small, constructed tasks a real model solves. One greedy run each.

python -m benchmarks.small_tasks MODEL [--tasks N] [--show]
"""

import argparse
import json
import math
import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import TypedDict

from midstream import Agent, Limits, tool
from midstream.apps.progress import Progress
from midstream.models import load_model


class Loan(TypedDict):
    title: str
    days_late: int


@tool(read_only=True)
def loans(member: str) -> list[Loan]:
    """The books that a library member has borrowed."""
    late = {"m17": [3, 0, 11], "m4": [1]}[member.lower()]
    return [{"title": f"Book {n}", "days_late": days} for n, days in enumerate(late)]


@tool(read_only=True)
def depth(harbour: str) -> float:
    """A harbour's depth in metres."""
    return {"orvik": 7.5, "selna": 12.25, "tarn": 9.0}[harbour.lower()]


FILES = {
    "catch.csv": "boat,landing_port,kg\nA,Orvik,120\nB,Selna,340\nC,Orvik,260\nD,Tarn,90\n",
    "crew.csv": "nm,job_title,pay_eur\nx,cook,2100\ny,pilot,4000\nz,pilot,4600\nw,cook,2300\n",
    "pump.log": "".join(f"{'WARN' if n % 7 == 3 else 'INFO'} tick {n}\n" for n in range(90)),
    "site.json": json.dumps({"units": {"crane": {"limits": {"max_load": 4750}}, "gate": {}}}),
}
TASKS = [
    ("In catch.csv, which port landed the most fish by weight?", "Orvik", []),
    ("In crew.csv, what is the average pay of pilots?", 4300, []),
    ("How many lines of pump.log start with WARN?", 13, []),
    ("What is the crane's maximum load, according to site.json?", 4750, []),
    ("What is the sum of the numbers from 1 to 400 that are divisible by 6 but not 9?", 8712, []),
    ("A crate holds 48 jars at 1.35 each. What do 17 crates cost after 10% off?", 991.44, []),
    ("Which is the deepest of the harbours Orvik, Selna and Tarn?", "Selna", [depth]),
    ("By how many days in all are the loans of member m17 late?", 14, [loans]),
]


def is_right(answer, expected):
    if isinstance(expected, str):
        return re.findall("Orvik|Selna|Tarn", str(answer))[:1] == [expected]
    numbers = re.findall(r"\d+(?:\.\d+)?", str(answer).replace(",", ""))
    return any(math.isclose(float(number), expected, abs_tol=0.01) for number in numbers)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--show", action="store_true", help="show each step")
    parser.add_argument("--tasks", type=int, metavar="N", help="only the first N")
    options = parser.parse_args()
    hosted = {} if options.model.startswith("local:") else {"temperature": 0}
    model, solved, began = load_model(options.model, **hosted), 0, time.monotonic()
    for task, expected, tools in TASKS[: options.tasks]:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            for name, text in FILES.items():
                Path(folder, name).write_text(text)
            limits = Limits(steps=4, reply_tokens=200)
            agent = Agent(model, tools=tools, workspace=folder, limits=limits, log=False)
            show = stack.enter_context(Progress()).show if options.show else None
            result = agent.run(task, on_event=show)
        solved += (right := result.status == "answered" and is_right(result.answer, expected))
        print("right" if right else "WRONG", task, repr(result.answer)[:80], flush=True)
    print(f"{options.model}: {solved} solved, in {time.monotonic() - began:.0f} s")


if __name__ == "__main__":
    main()
