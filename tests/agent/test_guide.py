"""A real kernel guides a scripted decoder. Each script is what it writes after each restart."""

import re
from typing import Literal

import pytest

from midstream import Agent, tool
from midstream.environment import Choice, Environment, Observation
from midstream.events import StatementEnded

pytest.importorskip("pandas")
pytestmark = pytest.mark.slow
LOAD = '```python\nimport pandas as pd\ndf = pd.read_csv("t.csv")\n'


class Decoder:
    takes_guide = True

    def __init__(self, *scripts):
        self.scripts, self.asked = list(scripts), []

    async def stream(self, request):
        async for text in request.guide(self.decode):
            yield text

    async def decode(self, start, grammar, seed):
        self.asked.append((start, grammar, seed))
        for token in re.findall(r"\w+|\W", self.scripts.pop(0)):
            yield token


@pytest.fixture
def run(tmp_path):
    (tmp_path / "t.csv").write_text("Body Mass,year_2020\n3,1\n5,1\n")

    async def run(*scripts, task="Go.", **options):
        model, events = Decoder(*scripts), []
        agent = Agent(model, workspace=tmp_path, **options)
        result = await agent.arun(task, on_event=events.append)
        assert model.scripts in ([], ["```"])
        failed = [e for e in events if isinstance(e, StatementEnded) and e.status == "failed"]
        return result, model.asked, failed

    return run


@pytest.mark.parametrize(
    ("wrong", "kept", "option", "rest"),
    [
        ('x = df["body_mass"].sum()', 'x = df["', 'Body Mass\\"', 'Body Mass"].sum()'),
        ("x = f\"é{df['mass'].sum()}\"", "x = f\"é{df['", "Body Mass'", "Body Mass'].sum()}\"[1]"),
        (
            'x = df[df.year_2020 > 0]["mass"].sum()',
            'x = df[df.year_2020 > 0]["',
            "Body",
            'Body Mass"].sum()',
        ),
        ("x = df.ilock[:, 0].sum()", "x = df", '".iloc"', ".iloc[:, 0].sum()"),
        ("x = df.head(nn=2).iloc[:, 0].sum()", "x = df.head", '"(n"', "(n=2).iloc[:, 0].sum()"),
        ('x = len(open("T.csv").read(8))', 'x = len(open("', "t.csv", 't.csv").read(8))'),
    ],
)
async def test_only_real_names_can_follow(run, wrong, kept, option, rest):
    result, asked, failed = await run(f"{LOAD}{wrong}\n", f"{rest}\nfinal_answer(int(x))\n```")
    assert (result.answer, failed) == (8, [])
    assert asked[1][0] == LOAD + kept and option in asked[1][1] and "year" not in asked[1][1]
    assert wrong not in result.history[1].text


@pytest.mark.parametrize(
    "code",
    [
        'df["new"] = 1\nx = df["new"].sum()',
        'for n in "ab":\n    df[n] = 1\nx = df["a"].sum()',
        'x = df["mass"] if "mass" in df else 2',
        'open("u.csv", "w").close()\nx = 2',
        "class A:\n    def __getattr__(self, n): return 2\na = A()\nx = a.anything",
    ],
)
async def test_new_and_conditional_names_stay_free(run, code):
    result, asked, _ = await run(f"{LOAD}{code}\nfinal_answer(int(x))\n```")
    assert (result.answer, len(asked)) == (2, 1)


@pytest.mark.parametrize(
    ("name", "task"), [("year_2021", "Go."), ("Mass", "Sum Mass."), ("z", "Go.")]
)
async def test_a_name_that_is_not_there_is_never_swapped_for_another(run, name, task):
    _, asked, failed = await run(f'{LOAD}df["{name}"]\n', "No.", task=task, aids=["names"])
    assert "KeyError" in failed[0].error and asked[1][0] == ""


async def test_inspection_runs_none_of_the_models_code(run):
    code = """
seen = []
class Meta(type):
    def __getattribute__(cls, n):
        seen.append(n)
        return super().__getattribute__(n)
class A(metaclass=Meta):
    def __dir__(self): seen.append("dir")
    def __getattribute__(self, n):
        seen.append(n)
        return super().__getattribute__(n)
    @property
    def p(self): return "x"
a = A()
seen.clear()
a.p.upper()
final_answer(seen)
"""
    result, _, _ = await run(f"```python{code}```")
    assert result.answer == ["p"]


async def test_a_harmless_failure_is_taken_back_within_the_reply(run):
    bad, good = 'x = df["Body Mass"].str.len()\n', 'x = df["Body Mass"].sum()\n'
    result, asked, failed = await run(
        LOAD + bad + "never()\n", bad, good, "final_answer(int(x))\n```"
    )
    assert result.answer == 8 and len(failed) == 1 and len(result.history) == 3
    assert asked[1][0].startswith(f"{LOAD}\n# Wrong: {bad}# AttributeError")
    assert '"x ="' in asked[1][1]
    assert [seed for *_, seed in asked] == [None, None, 1, None]
    assert result.history[1].text.startswith(asked[3][0]) and asked[3][0] == f"{LOAD}\n{good}"


@pytest.mark.parametrize(
    "code",
    [
        "xs = [1]\nxs.pop() / 0",
        "df.to_csv('u.csv') + 1",
        "def f(): 1 / 0\nf()",
        "pay() / 0",
        "import os\nos.mkdir('d') + 1",
    ],
)
async def test_a_failure_that_may_have_had_an_effect_cuts_the_reply(run, code):
    @tool
    def pay() -> int:
        return 1

    result, asked, failed = await run(f"{LOAD}{code}\nnever()\n", "Stopped.", tools=[pay])
    assert len(failed) == 1 and asked[1][0] == "" and "Stopped in line" in result.history[2].text


async def test_a_reply_is_taken_back_only_twice(run):
    result, _, failed = await run(
        "```python\nx = 1 / 0\n", "x = 2 / 0\n", "x = 3 / 0\n", "```", "No."
    )
    assert len(failed) == 3 and "3 / 0" in result.history[2].text


async def test_a_task_about_a_table_opens_with_code_and_any_other_is_free(run):
    _, asked, _ = await run("```python\nprint(1)\n```\n", "Done.", task="Look at t.csv.")
    assert '"```"' in asked[0][1] and asked[1][1] is None
    assert (await run("Hello."))[1] == [("", None, None)]
    assert "%json" in (await run("3", output=int))[1][0][1]


async def test_a_block_that_just_ran_must_end_in_an_answer(run):
    block = "```python\nx = 2\nprint(x)\n```\n"
    result, asked, _ = await run(block, block, "final_answer(x)\n```")
    assert (
        result.answer == 2
        and asked[2][0] == "```python\nx = 2\n"
        and "final_answer(" in asked[2][1]
    )


async def test_a_loop_is_ended_and_the_next_reply_is_sampled(run):
    result, asked, _ = await run("```python\n" + "x = 1\ny = 2\n" * 50, "", "Done.")
    assert result.history[1].text.count("x = 1") == 3 and asked[-1] == ("", None, 1)


async def test_a_compound_statement_is_never_ended_early(run):
    body = "    x += 1\n" * 4
    result, _, _ = await run(f"```python\nx = 0\nif True:\n{body}final_answer(x)\n```")
    assert result.answer == 4


async def test_search_text_is_held_to_the_file(run, tmp_path):
    (tmp_path / "a.py").write_bytes(b"\xef\xbb\xbfdef f():\r\n    return 1\r\n")
    start, rest = "a.py\n<<<<<<< SEARCH\ndef f():\n", "=======\nf = 2\n>>>>>>> REPLACE\n"
    _, asked, _ = await run(f"{start}    return 7\n", f"    return 1\n{rest}", "Done.")
    assert asked[1][0] == start and '"    return 1\\n" | "=======\\n"' in asked[1][1]
    assert (tmp_path / "a.py").read_bytes().endswith(b"f = 2\r\n")


async def test_arguments_are_held_to_the_schema_and_the_environment(run):
    class Panel(Environment):
        lists_every_choice, pressed = True, None

        async def reset(self, seed=None):
            return ""

        async def observe(self):
            return Observation("[4] button")

        async def choices(self):
            return [Choice("press", {"id": 4})]

        @tool
        def press(self, id: int, force: Literal["soft", "hard"]) -> None:
            self.pressed, self.done = (id, force), True

    panel = Panel()
    scripts = '```python\npress(9, forse="Hard")\n', '4, forse="Hard")\n', ' force="Hard")\n'
    _, asked, failed = await run(*scripts, 'hard")\n```', env=panel)
    assert (panel.pressed, failed) == ((4, "hard"), [])
    assert [start[10:] for start, *_ in asked[1:]] == ["press(", "press(4,", 'press(4, force="']


async def test_a_game_is_played_in_code_and_a_move_that_cannot_work_ends_the_block(run):
    class Ladder(Environment):
        lists_every_choice = _choices_follow_moves = True
        at = 0

        async def reset(self, seed=None):
            return ""

        async def observe(self):
            return Observation(f"Rung {self.at}.")

        async def choices(self):
            return [Choice("climb", {"to": self.at + 1})]

        @tool
        def climb(self, to: int) -> None:
            assert to == self.at + 1
            self.at, self.done = to, to == 3

    first, second = "```python\nclimb(1)\nclimb(2)\nclimb(7)\n", "```python\nclimb(7)\n"
    result, asked, failed = await run(first, "```", second, "3)\n```", env=Ladder())
    assert (result.answer, failed) == ("Rung 3.", [])
    assert result.history[2].text == "```python\nclimb(1)\nclimb(2)\n```"
    assert '"```"' in asked[0][1] and asked[1][1] == 'start: "```"' and '"3"' in asked[3][1]


async def test_an_answer_that_lacks_its_fence_is_written_again_in_one(run):
    result, asked, _ = await run("final_answer(6 * 7)", "```python\nfinal_answer(6 * 7)\n```")
    assert (result.answer, len(result.history)) == (42, 3) and "```python" in asked[1][1]
    result, *_ = await run("final words\nare these")
    assert result.answer == "final words\nare these"


async def test_half_a_form_is_written_again_within_the_reply(run):
    half, whole = 'final_answer("<a: x>")\n', 'final_answer(f"<a: x> <b: y>")\n'
    result, asked, _ = await run(f"```python\n{half}", whole, "```", task="Say <a: x> <b: y>")
    assert result.answer == "<a: x> <b: y>" and "lacks <b:" in asked[1][0]


async def test_a_file_that_is_being_retyped_becomes_an_edit(run, tmp_path):
    (tmp_path / "a.py").write_text("x = 1\n")
    edit = "x = 1\n=======\nx = 2\n>>>>>>> REPLACE\n"
    _, asked, _ = await run("a.py\nx = 1\n", edit, "Done.", task="Fix a.py.")
    assert asked[1][0] == "a.py\n<<<<<<< SEARCH\n" and (tmp_path / "a.py").read_text() == "x = 2\n"
    result, _, _ = await run("a.py\nsets it.", task="Does a.py or b.py set x?")
    assert result.answer == "a.py\nsets it."


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_block_that_had_an_effect_is_not_sent_again(run, read_only):
    made = []

    def pay() -> int:
        made.append(1)
        return len(made)

    block, end = "```python\nprint(pay())\n```", "final_answer(1)\n```"
    last = f"```python\n{end}" if read_only else end
    await run(block, block, last, tools=[tool(pay, read_only=read_only)])
    assert len(made) == 1 + read_only
