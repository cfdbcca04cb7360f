"""TroVE, with scripted samples on real kernels."""

import json

import pytest

from midstream import Agent, Limits, Sandbox, tool
from midstream.errors import MidstreamError
from midstream.evals.tasks import Task
from midstream.learn.candidates import Candidate, vote
from midstream.learn.ledger import Ledger, Solved
from midstream.learn.programs import Program
from midstream.learn.trove import Trimmed, Trove
from midstream.messages import Usage
from midstream.models import ScriptedModel
from tests.support.agents import python, run
from tests.support.command import midstream
from tests.support.loopback import HttpError, Loopback

DOUBLE = python('def double(x):\n    """Twice x."""\n    return 2 * x\nfinal_answer(double(2))')
FAILS = python("1 / 0")
AGREES = python("print(int(0 + 0 + 0 + 4))")


def trove(folder, *replies, trim_every=200, warn=pytest.fail, **options):
    model = ScriptedModel(*replies)
    agent = Agent(model, toolbox=folder / "box", limits=Limits(steps=1), **options)
    return Trove(agent, warn, samples=1, trim_every=trim_every), model


async def events_of(trove, *tasks):
    return [event async for event in trove.run(tasks)]


def test_one_vote_over_all_modes_and_then_the_simplest():
    def chosen(*samples):
        winner, votes = vote([Candidate(m, Usage(), a, depth=d) for m, a, d in samples])
        return winner.mode, winner.depth, votes

    # A vote within each mode first would give 1, 2 and 3, and the simplest of those is wrong.
    spread = [("import", 1, 1), ("import", 9, 8), ("create", 2, 2), ("create", "9", 7)]
    assert chosen(*spread, ("skip", 3, 3), ("skip", 9.0, 9)) == ("create", 7, 3)
    assert chosen(("import", 1, 5), ("skip", 0, 4), *[("create", None, 1)] * 3) == ("skip", 4, 1)
    assert vote([Candidate("skip", Usage())]) is None


@pytest.mark.parametrize(
    "code",
    [
        "n = 3\ndef f(x): return x * n\nf(1)",
        "n = 3\ndef f(x=n): return x\nf(1)",
        "from math import *\nn = 3\ndef f(x): return sqrt(n * x)\nf(1)",
        "def f(): return 3\nf()",
        "def f(x): return x",
        "def f(x): final_answer(x)\nf(1)",
        "def sum(x): return x\nsum(1)",
        "def look(x): return x\nlook(1)",
        "def _f(x): return x\n_f(1)",
        "def f(x):\n    global n\n    return n * x\nn = 2\nf(1)",
    ],
)
def test_a_function_that_cannot_be_reused_is_not_kept(code):
    assert Program([code]).functions(["look"]) == {}


def test_a_kept_function_brings_its_imports_and_helpers():
    code = "import os\nfrom math import *\nfrom functools import cache\n@cache\n"
    code += "def square(x): return x * x\ndef norm(a, b): return sqrt(square(a) + square(b))\n"
    program = Program([code, "print(norm(3, 4))"])
    [(name, text)] = program.functions([]).items()
    exec(text, namespace := {})
    assert namespace[name](6, 8) == 10 and not {"os", "square"} & namespace.keys()
    assert program.uses(["norm", "print", "other"]) == ["print"]


async def test_the_winner_grows_the_toolbox_and_only_import_sees_it(tmp_path):
    (tmp_path / "box").mkdir()
    (tmp_path / "box/mine.py").write_text("def half(x): return x / 2\n")
    triple = python("def triple(x): return 3 * x\nfinal_answer(triple(5))")
    first = [FAILS, DOUBLE, python("print(int(half(0 + 0 + 0 + 8)))")]
    second = [python("print(double(5))"), triple, python("final_answer(double(5))")]
    learner, model = trove(tmp_path, *first, *second)
    tasks = Task("a", "Twice 2?", answer="secret"), Task("b", "Twice 5?")
    one, two = await events_of(learner, *tasks)
    assert (one.solved.votes, one.solved.created) == (2, ["double"])
    assert [each.answer for each in two.candidates] == ["10", 15, None]
    assert two.solved.imported == ["double"] and learner.ledger.uses == {"double": 2}
    assert ["Twice x." in repr(each) for each in model.requests[3:]] == [True, False, False]
    assert "secret" not in repr(model.requests)
    assert await events_of(trove(tmp_path)[0], *tasks) == []
    ran = await run(tmp_path, python("final_answer(double(4))"), toolbox=tmp_path / "box")
    assert ran.result.answer == 8


async def test_a_function_is_kept_only_if_another_mode_agrees(tmp_path):
    learner, _ = trove(tmp_path, FAILS, DOUBLE, FAILS)
    [alone] = await events_of(learner, Task("a", "Twice 2?"))
    assert (alone.solved.answer, alone.solved.created, learner.ledger.uses) == (4, [], {})


async def test_candidates_share_nothing_and_have_no_effects(tmp_path):
    sent, warnings = [], []

    @tool
    def send() -> None:
        sent.append(1)

    @tool(read_only=True)
    def rate() -> int:
        return 7

    (shared := tmp_path / "shared").mkdir()
    leaves = f"x = 1\nopen('in', 'w').write('no')\nopen('left', 'w')\nopen('{shared}/left', 'w')"
    looks = "import os\nfinal_answer([os.listdir(), open('in').read(), 'x' in dir(), rate()])"
    replies = python(leaves), python("send()\nfinal_answer(1)"), python(looks)
    options = {"tools": [send, rate], "sandbox": Sandbox(write=shared), "warn": warnings.append}
    [voted] = await events_of(
        trove(tmp_path, *replies, **options)[0], Task("a", "Go", {"in": "ok"})
    )
    assert [each.answer for each in voted.candidates] == [None, None, [["in"], "ok", False, 7]]
    assert not sent and not list(shared.iterdir())
    assert len(warnings) == 1 and "refused: send." in warnings[0]


async def test_trimming_spares_what_is_the_persons_and_solves_again(tmp_path):
    box, task = tmp_path / "box", Task("a", "Twice 2?")
    await events_of(trove(tmp_path, FAILS, DOUBLE, AGREES)[0], task)
    ledger = Ledger(box, tmp_path)
    files = {name: f"def {name}(x): return x\n" for name in ("busy", "called", "edited")}
    ledger.record("other", Solved("create", created=[*files]), files)
    for number in range(18):
        ledger.record(str(number), Solved("import", imported=["busy"] * (number == 0)), {})
    (box / "edited.py").write_text("def edited(x): return -x\n")
    (box / "mine.py").write_text("def mine(x): return called(x)\n")
    [trimmed] = await events_of(trove(tmp_path, trim_every=20)[0], task)
    assert trimmed == Trimmed([], 1.0)

    Ledger(box, tmp_path).record("one more", Solved(), {})
    learner, model = trove(tmp_path, FAILS, python("final_answer(2 + 2)"), trim_every=1)
    trimmed, again = await events_of(learner, task)
    assert trimmed.dropped == ["double"] and again.again and again.solved.answer == 4
    assert [each.mode for each in again.candidates] == ["import", "skip"]
    assert "double" not in repr(model.requests)
    assert sorted(path.stem for path in box.glob("*.py")) == ["busy", "called", "edited", "mine"]


def test_the_ten_most_used_are_listed_and_names_are_not_taken_twice(tmp_path):
    ledger = Ledger(tmp_path / "box", tmp_path)
    ledger.record("a", Solved(), {f"f{n}": f"def f{n}(x): return x\n" for n in range(12)})
    ledger.record("b", Solved(imported=["f0"]), {})
    assert [each.name for each in ledger.most_used(10)][:3] == ["f0", "f11", "f10"]
    assert ledger.with_room_for({"F0": "", "g": "", "h": "x" * 300_000}) == {"g": ""}
    (tmp_path / "box/.trove.json").write_text("[]")
    with pytest.raises(MidstreamError, match="damaged"):
        Ledger(tmp_path / "box", tmp_path)


async def test_one_at_a_time_on_a_toolbox(tmp_path):
    running = trove(tmp_path, FAILS, FAILS, FAILS)[0].run([Task("a", "Go")])
    assert (await anext(running)).solved == Solved()
    with pytest.raises(MidstreamError, match="Another"):
        await events_of(trove(tmp_path)[0], Task("b", "Go on"))
    await running.aclose()


def test_the_command_resumes_after_a_fault(tmp_path):
    rows = [{"question": "Twice 2?", "answer": 4}, {"question": "Twice 5?", "answer": 11}]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    learn = ("learn", "trove", "tasks.jsonl", "--toolbox", "box", "--samples", 1, "--max-steps", 1)
    with Loopback(FAILS, DOUBLE, AGREES, HttpError(401, "No key.")) as server:
        done = midstream(tmp_path, *learn, server=server)
    assert done.returncode and "[1/2] 1: 4 (2 of 3 agree; create won, added double)" in done.stderr
    with Loopback(python("final_answer(double(5))"), FAILS, FAILS) as server:
        done = midstream(tmp_path, *learn, server=server)
    assert "double: 2 uses" in done.stdout and "1 of 2 match" in done.stdout
