"""A quick run of the fault simulator, and proof that its checks can fail."""

import subprocess
import sys
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from midstream import events as e
from midstream.messages import Message, Text
from tests.simulation.checks import problems
from tests.simulation.schedule import Schedule
from tests.simulation.simulator import play


@pytest.mark.timeout(400)
def test_every_promise_holds_under_seeded_faults():
    command = [sys.executable, "-m", "benchmarks.faults", "--schedules", "40"]
    ran = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "40 schedules, 0 failed" in ran.stdout


def is_plain(schedule):
    kinds = {action.kind for action in schedule.actions.values()}
    return not schedule.faults and {"pay", "append"} <= kinds <= {"pay", "append", "print", "post"}


def test_the_checks_notice_a_broken_promise(tmp_path):
    run = play(next(seed for seed in count() if is_plain(Schedule(seed))), tmp_path)
    assert problems(run) == []

    def without(kind):
        return [event for event in run.events if not isinstance(event, kind)]

    lie = e.MessageAdded(Message("user", (Text("Tools called: pay(999)"),)))
    for change, complaint in [
        ({"trace": run.trace + run.records("began")}, "A tool ran twice"),
        ({"trace": run.trace + run.records("took effect")}, "after its CallEnded"),
        ({"trace": [x for x in run.trace if x["what"] != "took effect"]}, "reported as made"),
        ({"events": without(e.CallStarted)}, "no CallStarted"),
        ({"events": without(e.MessageAdded)}, "never told"),
        ({"events": [*run.events, lie]}, "was not made"),
        ({"events": run.events + run.of(e.TaskEnded)}, "start and end once"),
        ({"files": {}}, "differs from plain Python"),
    ]:
        assert complaint in "\n".join(problems(replace(run, **change)))
