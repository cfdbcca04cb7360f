"""Saved variables, and what is built on them: a rewind and a fork."""

import pytest

from midstream import Agent, Limits, MidstreamError
from midstream import events as e
from midstream.models import ScriptedModel
from tests.support.agents import python, run


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def doing(*codes):
    return ScriptedModel(*(python(f"{code}\nfinal_answer('ok')") for code in codes))


async def ask(chat, task="Go."):
    return [event async for event in chat.send(task)]


async def value_of(chat, expression):
    _ = [event async for event in chat.execute(f"final_answer({expression})", remember=False)]
    return chat.result.answer


def saved_files(home):
    return {path.name for path in home.glob("variables/*.files/*")}


async def test_a_rewind_takes_back_history_variables_and_files_and_names_the_calls(work):
    def pay(who: str) -> None: ...

    first = "rows = list(range(200_000))\nopen('a', 'w').write('one')"
    second = "rows.clear(); late = 1\nopen('a', 'w').write('two')\nopen('b', 'w')\npay('x')"
    model = doing(first, second, "rows.append(0)", "third = len(rows)")
    agent = Agent(model, tools=[pay], workspace=work)
    async with agent.conversation() as chat:
        await ask(chat, "First.")
        before = chat.history
        await ask(chat, "Second.")
        await ask(chat, "Third.")
        rewound = await chat.rewind(2)
        assert rewound.task == "Second." and "pay('x')" in rewound.detail
        assert chat.history[:-1] == before and "pay('x')" in chat.history[-1].text
        assert list(await chat.variables()) == ["rows"]
        assert [(p.name, p.read_text()) for p in work.iterdir()] == [("a", "one")]
    async with agent.conversation(resume=chat.id) as chat:
        await ask(chat, "Instead.")
        assert await chat.get("third") == 200_000
        assert "Second." not in str(model.requests[-1].messages)
        assert (await chat.rewind(2)).task == "First."
        assert not await chat.variables() and not list(work.iterdir())
        with pytest.raises(MidstreamError, match="0 tasks"):
            await chat.rewind()


async def test_a_fork_is_independent_and_has_a_workspace_of_its_own(work, tmp_path):
    (work / "link").symlink_to(tmp_path)
    model = doing(
        "rows = [0] * 500_000\nopen('a', 'w').write('one')", "rows[0] = 9\nopen('a', 'w')"
    )
    async with Agent(model, workspace=work).conversation() as chat:
        await ask(chat)
        async with chat.fork(tmp_path / "branch") as other:
            assert other.history == chat.history and other.id != chat.id
            await ask(other)
            assert (await value_of(other, "rows[0]"), await value_of(chat, "rows[0]")) == (9, 0)
        assert (work / "a").read_text() == "one" and (tmp_path / "branch/a").read_text() == ""
        assert (tmp_path / "branch/link").is_symlink()
        with pytest.raises(MidstreamError, match="empty folder"):
            await chat.fork(tmp_path / "branch").__aenter__()
    async with Agent(model, workspace=tmp_path / "branch").conversation(resume=other.id) as again:
        assert await value_of(again, "rows[0]") == 9


COUNTED = """
class Counted:
    def __init__(self): self.data = bytes(300_000)
    def __reduce__(self):
        print('.', end='', file=open('pickled', 'a'), flush=True)
        return bytes, (self.data,)
big = Counted()
import concurrent.futures
pool = concurrent.futures.ThreadPoolExecutor()
pool.submit(int).result()
"""


async def test_a_variable_that_no_code_names_is_not_pickled_again(work):
    steps = [python(f"print({n})") for n in range(4)]
    model = ScriptedModel(
        python(COUNTED), "Made.", *steps, "Done.", python("big.data"[:3]), "Seen."
    )
    async with Agent(model, workspace=work).conversation() as chat:
        await ask(chat)
        before = (work / "pickled").read_text()
        await ask(chat)
        assert (work / "pickled").read_text() == before
        await ask(chat)
        assert (work / "pickled").read_text() != before


async def test_a_large_variable_is_written_again_only_if_it_changed(work, private_home):
    model = doing("rows = [[n] for n in range(99_999)]", "n = len(rows)", "rows[-1].append(1)")
    async with Agent(model, workspace=work).conversation() as chat:
        await ask(chat)
        first = saved_files(private_home)
        await ask(chat)
        assert len(first) == 1 and saved_files(private_home) == first
        await ask(chat)
        assert len(saved_files(private_home) - first) == 1


@pytest.mark.parametrize(
    ("setup", "change"),
    [
        ("last = rows[-1]", "last.append(1)"),
        ("def grow(): rows[-1].append(1)", "grow()"),
        ("class Grower:\n    def grow(self): rows[-1].append(1)\ng = Grower()", "g.grow()"),
        ("ends = (row for row in reversed(rows))", "next(ends).append(1)"),
        ("", "globals()['ro' + 'ws'][-1].append(1)"),
        ("import json\njson.held = rows", "json.held[-1].append(1)"),
    ],
)
async def test_a_change_by_any_route_is_saved(work, setup, change):
    agent = Agent(doing(f"rows = [[n] for n in range(99_999)]\n{setup}", change), workspace=work)
    async with agent.conversation() as chat:
        await ask(chat)
        await ask(chat)
    async with agent.conversation(resume=chat.id) as chat:
        assert await value_of(chat, "rows[-1]") == [99_998, 1]
        assert await value_of(chat, "globals().get('last', rows[-1]) is rows[-1]")


async def test_variables_over_64_mb_are_kept_and_the_person_hears_of_the_limit(work):
    code = python("big, bigger = bytes(70_000_000), bytes(90_000_000)")
    ran = await run(work, code, "Done.", limits=Limits(saved_mb=80))
    assert "bigger is not saved" in ran.of(e.Notice)[0].text
    async with Agent(ran.model, workspace=work).conversation(resume=True) as chat:
        assert await value_of(chat, "len(big)") == 70_000_000
