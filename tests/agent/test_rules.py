"""The rules of a step, under the fence protocol."""

import asyncio
import json
import random
import threading
from pathlib import Path

import pytest

from midstream import Limits, tool
from midstream import events as e
from midstream.models import ModelError, ScriptedModel, Truncated
from tests.support.agents import python, run

CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "cases/replies.jsonl").read_text().splitlines()
]


def never():
    return asyncio.Event().wait()


@tool(read_only=True)
def price(ticker: str) -> float:
    """Latest price in dollars."""
    return {"A": 1.5, "B": 4.0}[ticker]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
async def test_shared_replies(tmp_path, case):
    model = ScriptedModel(case["reply"], "Done.")
    model.starts_in_think = case.get("starts_in_think", False)
    ran = await run(tmp_path, model=model)
    expect = case["expect"]
    assert ran.output == expect.get("stdout", "")
    errors = [event.error for event in ran.of(e.StatementEnded) if event.status == "failed"]
    assert [expect["error"] in error for error in errors] == [True] * ("error" in expect)
    assert bool(ran.of(e.StatementStarted)) != expect.get("runs_nothing", False)


async def test_a_statement_runs_while_the_reply_is_still_being_written(tmp_path):
    done = asyncio.Event()
    ran = await run(
        tmp_path,
        ["```python\nx = 6\n", done.wait, "final_answer(x * 7)\n```"],
        on_event=lambda _, event: isinstance(event, e.StatementEnded) and done.set(),
    )
    assert (ran.result.status, ran.result.answer) == ("answered", 42)


async def test_the_first_error_closes_the_stream_and_the_fence(tmp_path):
    ran = await run(tmp_path, ["```python\nrow = {'a': 1}\nrow['b']\n", never], "Sorry.")
    assert ran.endings == ["error", "finished"]
    assert ran.reply(1).text.rstrip() == "```python\nrow = {'a': 1}\nrow['b']\n```"
    told = ran.feedback(1)
    assert "KeyError: 'b'" in told and "row: " in told and "'a'" in told
    assert "Ran line 1. Stopped in line 2; nothing after that ran." in told
    assert "midstream" not in told
    assert ran.result.usage.estimated and ran.result.usage.output_tokens > 0


async def test_a_block_that_prints_ends_the_reply_and_invented_output_is_not_shown(tmp_path):
    ran = await run(tmp_path, python("print(1 + 1)") + "Output: 3\n" + python("print(5)"), "2")
    assert (ran.output, ran.endings) == ("2\n", ["output", "finished"])
    assert "Output: 3" not in ran.reply(1).text + "".join(t.text for t in ran.of(e.TextWritten))
    assert ran.feedback(1) == "Output:\n2"


async def test_only_the_last_bare_expression_is_shown(tmp_path):
    ran = await run(tmp_path, python("1 + 1\n'a' * 2"), "Done.")
    assert ran.feedback(1) == "Output:\n'aa'"


async def test_after_a_silent_block_the_reply_goes_on(tmp_path):
    ran = await run(tmp_path, python("x = 2") + "Next.\n" + python("y = x"), python("y"), "Done.")
    assert ran.endings == ["finished", "output", "finished"]
    assert ran.feedback(1) == "Ran line 1, with no output.\nRan line 1, with no output.\ny = 2"


async def test_final_answer_cuts_even_if_it_is_caught(tmp_path):
    code = "try:\n    final_answer('x')\nexcept BaseException:\n    pass\nopen('late', 'w')"
    ran = await run(tmp_path, python(code))
    assert ran.result.answer == "x" and not (tmp_path / "late").exists()


@pytest.mark.parametrize(
    "code",
    ["def price(t):\n    return 9", "if True:\n    async def price(t): ...", "class price: ..."],
)
async def test_a_definition_may_not_replace_a_tool(tmp_path, code):
    ran = await run(tmp_path, python(code), python("final_answer(price('A'))"), tools=[price])
    assert "price is a real tool" in ran.feedback(1)
    assert ran.result.answer == 1.5


async def test_a_method_may_share_a_tools_name(tmp_path):
    code = "class Item:\n    def price(self): return 2\nfinal_answer(Item().price() + price('B'))"
    assert (await run(tmp_path, python(code), tools=[price])).result.answer == 6


async def test_tool_errors_arrive_as_exceptions_and_calls_are_reported(tmp_path):
    code = "try:\n    price('Z')\nexcept KeyError as error:\n    print('no', error)\nprice(3)"
    ran = await run(tmp_path, python(code), "Done.", tools=[price])
    assert ran.output == "no 'Z'\n"
    assert "TypeError" in ran.feedback(1) and "price(ticker: str)" in ran.feedback(1)
    assert "Tools called: price('Z')" in ran.feedback(1)


@pytest.mark.parametrize(
    ("code", "told"), [("1 / 0", "failed then too"), ("1 / 2", "final_answer")]
)
async def test_a_block_sent_again_is_called_out(tmp_path, code, told):
    ran = await run(tmp_path, python(code), python(code), "I give up.")
    assert "same code" not in ran.feedback(1) and told in ran.feedback(2)


async def test_a_missing_file_brings_the_real_files_and_the_tools(tmp_path):
    (tmp_path / "fees.csv").touch()
    ran = await run(tmp_path, python("open('prices.csv')"), "Sorry.", tools=[price])
    assert "['fees.csv']" in ran.feedback(1) and "These functions exist: price." in ran.feedback(1)


async def test_long_output_keeps_both_ends_and_the_rest_can_be_had(tmp_path):
    def fetch(request):
        expression = request.messages[-1].text.split("; ")[1].split(" has it all")[0]
        return python(f"final_answer({expression}.splitlines()[2500])")

    ran = await run(tmp_path, python("for n in range(5000): print(n)"), fetch)
    assert ran.feedback(1).startswith("Output:\n0\n1\n") and ran.feedback(1).endswith("4999")
    assert len(ran.feedback(1)) < Limits().output_chars + 200
    assert ran.result.answer == "2500"


@pytest.mark.parametrize("end", [Truncated(), ModelError("Lost.", "transient")])
async def test_a_broken_off_statement_never_runs_and_nothing_runs_twice(tmp_path, end):
    start = "```python\nseen = []\nseen.append(1)\n"
    ran = await run(
        tmp_path,
        [start + "for n in (2, 3):\n    seen.append(n)\n", end],
        start + "seen.append(4)\nfinal_answer(seen)\n```",
    )
    assert ran.result.answer == [1, 4]
    assert ran.reply(1).text.rstrip() == start + "```"
    assert "did not run" in ran.feedback(1)
    assert [status for _, status in ran.statements].count("skipped") == 2


async def test_a_dropped_answer_is_not_taken_for_the_answer(tmp_path):
    ran = await run(tmp_path, ["The depth is 1", ModelError("Lost.", "transient")], "It is 12.")
    assert ran.result.answer == "It is 12."


async def test_an_answer_cut_by_the_token_limit_is_a_limit(tmp_path):
    ran = await run(tmp_path, ["The depth is 1", Truncated()])
    assert (ran.result.status, ran.result.answer) == ("limit", "The depth is 1")


async def test_reasoning_and_norun_fences_are_text(tmp_path):
    answer = "Like so:\n```python norun\nprint(1)\n```"
    ran = await run(tmp_path, f"<think>\n{python('print(0)')}</think>\n{answer}")
    assert ran.result.answer == answer and not ran.statements


async def test_an_unfenced_final_answer_is_read_only_if_it_is_a_literal(tmp_path):
    ran = await run(tmp_path, "final_answer(open('x', 'w'))", 'final_answer("Orvik")')
    assert ran.result.answer == "Orvik" and "did not run" in ran.feedback(1)


async def test_code_that_calls_a_tool_without_its_fence_is_no_answer(tmp_path):
    ran = await run(tmp_path, "x = price('A')\nprint(x)", "Use price(ticker).", tools=[price])
    assert ran.result.answer == "Use price(ticker)." and "```python" in ran.feedback(1)


async def test_an_empty_reply_is_no_answer(tmp_path):
    assert (await run(tmp_path, " \n", "Here.")).result.answer == "Here."


async def test_what_runs_does_not_depend_on_chunking_or_timing(tmp_path):
    reply = (
        python("a = price('A')")
        + "And:\n"
        + python("print(a)\nif a:\n    b = 1\nprice('Z')\nc = 1")
    ) + python("print('never')")
    seen = set()
    for seed in range(6):
        chance = random.Random(seed)

        class Model:
            async def stream(self, request, chance=chance):
                rest = reply if len(request.messages) == 1 else "Done."
                while rest:
                    size = chance.choice([1, 3, 20, 500])
                    yield rest[:size]
                    rest = rest[size:]
                    await asyncio.sleep(chance.choice([0, 0, 0.005]))

        ran = await run(tmp_path, model=Model(), tools=[price])
        seen.add(tuple(message.text for message in ran.history))
    assert len(seen) == 1


@pytest.mark.parametrize(
    "code",
    [
        "a = meet('a')\nb = meet('b')\nc = meet('c')\nfinal_answer([a, b, c])",
        "x = 'abc'\nout = []\nfor n in x:\n    out.append(meet(f'{n}'))\nfinal_answer(out)",
        "names = list('abc')\nfinal_answer([meet(n) for n in names])",
    ],
)
async def test_read_only_calls_overlap(tmp_path, code):
    barrier = threading.Barrier(3, timeout=30)

    @tool(read_only=True)
    def meet(name: str) -> str:
        barrier.wait()
        return name.upper()

    ran = await run(tmp_path, python(code), tools=[meet])
    assert ran.result.answer == ["A", "B", "C"] and len(ran.of(e.CallStarted)) == 3


async def test_a_timeout_stops_the_statement_and_keeps_the_variables(tmp_path, clock):
    ran = await run(
        tmp_path,
        python("import time\nx = 1\nwhile True:\n    print('go'); time.sleep(1)"),
        python("final_answer(x)"),
        limits=Limits(timeout=2),
        on_event=clock.advance_at("go", 2),
    )
    assert "TimeoutError: stopped after 2 seconds" in ran.feedback(1)
    assert ran.result.answer == 1


async def test_a_figure_becomes_an_image_and_a_file(tmp_path):
    ran = await run(tmp_path, python("import matplotlib.pyplot as p\n_ = p.plot([1, 2])"), "Done.")
    [shown] = ran.of(e.ImageShown)
    assert (tmp_path / shown.path).read_bytes().startswith(b"\x89PNG")
    assert shown.path in ran.feedback(1)


def edit(search, replace):
    return (
        f"fees.py\n```python\n<<<<<<< SEARCH\n{search}\n=======\n{replace}\n>>>>>>> REPLACE\n```\n"
    )


async def test_an_edit_is_applied_and_the_reply_goes_on(tmp_path):
    (tmp_path / "fees.py").write_text("RATE = 4\n")
    ran = await run(
        tmp_path, edit("RATE = 4", "RATE = 5") + python("import fees\nfees.RATE"), "Ok."
    )
    assert ran.feedback(1) == "Edited fees.py.\nOutput:\n5"
    assert "+RATE = 5" in ran.of(e.FileEdited)[0].diff


async def test_a_search_that_cannot_match_cuts_before_the_replacement(tmp_path):
    (tmp_path / "fees.py").write_text("RATE = 4\n")
    start = edit("RATE = 44", "RATE = 5").partition("RATE = 5")[0]
    ran = await run(tmp_path, [start, never], "Ok.")
    assert ran.endings[0] == "error" and "RATE = 4\n" in ran.feedback(1)
    assert [each.cause for each in ran.of(e.CallRefused)] == ["no-match"]
