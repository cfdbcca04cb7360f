"""With `learn=`, repeated work becomes functions. The replies are scripted."""

import asyncio
import json
import re

import pytest

from midstream import LATER, Agent, Sandbox, tool
from midstream.errors import MidstreamError
from midstream.events import ApprovalRequested, Notice
from midstream.models import ScriptedModel
from midstream.reuse import learner

pytestmark = pytest.mark.slow
USERS = {"ann": 71, "bob": 82, "cy": 93, "di": 104}


def code(text):
    return f"```python\n{text}\n```"


def one_block(name):
    return [
        code(f"""import math
user = find_user("{name}")
unused = [0]
ids = list_orders(user["id"])
print(ids)"""),
        code('final_answer(math.floor(sum(get_order(id)["total"] for id in ids)))'),
    ]


def copying(name, last):
    """As a small model works: it prints each result, and copies from it."""
    id = USERS[name]
    steps = f'print(find_user("{name}"))', f"print(list_orders({id}))", last.format(f"R{id}b")
    return [code(each) for each in steps]


def cancelling(name):
    return [*copying(name, 'cancel("{}")'), "It is cancelled."]


class Shop:
    def __init__(self, folder):
        self.workspace, self.learned = folder / "work", folder / "learned"
        self.workspace.mkdir()
        self.cancelled, self.calls = [], 0

    def agent(self, *replies, **options):
        @tool(read_only=True)
        def find_user(name: str) -> dict:
            self.calls += 1
            return {"id": USERS[name]}

        @tool(read_only=True)
        def list_orders(user_id: int) -> list[str]:
            return [f"R{user_id}a", f"R{user_id}b"]

        @tool(read_only=True)
        def get_order(order_id: str) -> dict:
            return {"total": int(order_id[1:-1]) + len(order_id), "item": f"{order_id}-mug"}

        def cancel(order_id: str) -> str:
            self.cancelled.append(order_id)
            return "ok"

        settings = {"workspace": self.workspace, "learn": self.learned} | options
        tools = settings.pop("tools", [find_user, list_orders, get_order, cancel])
        return Agent(ScriptedModel(*replies), tools=tools, **settings)

    async def do(self, task, replies=("Done.",), good=None, **options):
        """Returns the task as the model got it."""
        self.events = []
        async with self.agent(*replies, **options).conversation() as chat:
            self.events = [event async for event in chat.send(task)]
            await chat.mark(good) if good is not None else None
        self.result = chat.result
        return chat.result.history[0].text

    async def total_twice(self, **options):
        for name in "ann", "bob":
            await self.do(f"What has {name} spent in total?", one_block(name), **options)

    async def cancel_twice(self):
        for name in "ann", "bob":
            await self.do(f"Cancel the last order of {name}.", cancelling(name))

    @property
    def files(self):
        return sorted(path.name for path in self.learned.glob("*.py"))

    @property
    def notices(self):
        return " ".join(each.text for each in self.events if isinstance(each, Notice))


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


async def test_a_program_that_worked_twice_becomes_a_function(shop):
    await shop.total_twice()
    calls, use = shop.calls, [code("final_answer(spent_total('cy'))")]
    told = await shop.do("How much has cy spent, in total?", use)
    assert "`name` spent in total?\n```python\nfinal_answer(spent_total(name=...))" in told
    assert (shop.result.answer, shop.calls) == (194, calls + 1)
    text = (shop.learned / "spent_total.py").read_text()
    assert "import math" in text and not re.search("unused|print|ann|bob", text)
    assert "Learned" in shop.notices
    assert await shop.do("Is it raining?") == "Is it raining?"


async def test_the_system_prompt_stays_the_same_and_a_conversation_learns_as_it_goes(shop):
    use = code("final_answer(spent_total('cy'))")
    agent = shop.agent(*one_block("ann"), *one_block("bob"), use, use)
    async with agent.conversation() as chat:
        for name in "ann", "bob", "cy", "cy":
            _ = [event async for event in chat.send(f"What has {name} spent in total?")]
    assert chat.result.answer == 194 and len({x.system for x in agent.model.requests}) == 1
    assert sum("from earlier tasks" in each.text for each in chat.result.history) == 1


async def test_copied_values_become_paths_and_effects_need_a_yes(shop):
    await shop.cancel_twice()
    task, use = "Please cancel cy's last order.", [code("final_answer(cancel_last_order('cy'))")]
    assert await shop.do(task) == task and shop.files == ["_cancel_last_order.py"]
    for approve in LATER, lambda _: LATER:
        assert await shop.do(task, approve=approve) == task and not shop.result.pending
    await shop.do("Is it raining?", approve=lambda _: pytest.fail("It does not suit this task."))
    await shop.do("Which is cy's last order?", approve=lambda _: pytest.fail("It only asks."))
    await shop.do(task, use, approve=lambda _: True)
    [asked] = [each for each in shop.events if isinstance(each, ApprovalRequested)]
    assert asked.arguments["code"] == (shop.learned / "cancel_last_order.py").read_text()
    assert shop.cancelled == ["R71b", "R82b", "R93b"] and shop.files == ["cancel_last_order.py"]
    await shop.do(task, [*use, "No."], ask=["cancel"], approve=lambda _: False)
    assert len(shop.cancelled) == 3


async def test_renaming_is_a_yes_and_a_no_is_remembered(shop):
    await shop.cancel_twice()
    await shop.do("Hello.")
    waiting, accepted = (shop.learned / f"{x}cancel_last_order.py" for x in ("_", ""))
    waiting.rename(accepted)
    assert "cancel_last_order(" in await shop.do("Cancel the last order of cy.")
    accepted.rename(waiting)
    await shop.do("Cancel the last order of cy.", approve=lambda _: False)
    await shop.cancel_twice()
    await shop.do("Hello.")
    assert shop.files == []


async def test_direct_calls_are_learned_too(shop):
    for name, id in ("ann", 71), ("bob", 82):
        replies = [
            ScriptedModel.call("find_user", name=name),
            ScriptedModel.call("list_orders", user_id=id),
            ScriptedModel.call("cancel", order_id=f"R{id}a"),
            "Done.",
        ]
        await shop.do(f"Cancel the first order of {name}.", replies, protocol="native")
    use = [code("final_answer(cancel_first_order('cy'))")]
    await shop.do("Cancel the first order of cy.", use, approve=lambda _: True)
    assert shop.cancelled[-1] == "R93a"


async def test_two_kinds_of_task_leave_the_part_that_they_share(shop):
    await shop.do("Cancel the last order of ann.", cancelling("ann"))
    last = 'final_answer(get_order("{}")["item"])'
    await shop.do("What is in the last order of bob?", copying("bob", last))
    use = [code("final_answer(list_orders_by_name('cy'))")]
    assert "print(list_orders_by_name(name=...))" in await shop.do("Show cy's last order.", use)
    assert shop.result.answer == ["R93a", "R93b"]


@pytest.mark.parametrize(
    ("second", "good"),
    [
        (cancelling("bob"), False),
        ([*copying("bob", 'cancel("R82a")'), "Done."], None),
        ([*copying("bob", 'cancel("{}"); cancel("R1b")'), "Done."], None),
        ([code('cancel("R82b")'), "Done."], None),
    ],
)
async def test_nothing_is_kept_that_a_second_good_run_does_not_bear_out(shop, second, good):
    await shop.do("Cancel the last order of ann.", cancelling("ann"))
    await shop.do("Cancel the last order of bob.", second, good)
    made = len(shop.cancelled)
    await shop.do("Hello.")
    assert (shop.files, len(shop.cancelled)) == ([], made)


async def test_a_proof_reads_the_workspace_and_changes_nothing(shop, tmp_path):
    (shop.workspace / "t.txt").write_text("ann ann bob cy")
    (outside := tmp_path / "outside").mkdir()
    count = "text = open('t.txt').read()\nwords = text.split()\nfinal_answer(words.count('{}'))"
    write = "name = '{}'\nwith open({!r}, 'a') as f:\n    f.write(name)\nfinal_answer(name)"
    for name in "ann", "bob":
        await shop.do(f"Count {name}.", [code(count.format(name))])
        for path in "w", str(outside / "w"):
            replies = [code(write.format(name, path))]
            await shop.do(f"Write {name}.", replies, sandbox=Sandbox(write=outside))
    await shop.do("Count cy.", [code("final_answer(count('cy'))")], sandbox=Sandbox(write=outside))
    assert (shop.result.answer, shop.files) == (1, ["count.py"])
    assert {(each / "w").read_text() for each in (shop.workspace, outside)} == {"annbob"}


async def test_a_task_that_a_function_could_have_done_teaches_it_the_wording(shop):
    await shop.total_twice()
    assert await shop.do("Add up the bills of cy.", one_block("cy")) == "Add up the bills of cy."
    assert "spent_total(" in await shop.do("Add up the bills of di.")
    assert shop.files == ["spent_total.py"]


@pytest.mark.parametrize("edited", [False, True])
@pytest.mark.parametrize(("name", "good"), [("nobody", None), ("cy", False)])
async def test_one_that_keeps_failing_is_retired_unless_it_was_edited(shop, name, good, edited):
    await shop.total_twice()
    for _ in range(2):
        await shop.do("Total spent?", [code(f"print(spent_total('{name}'))"), "Hm."], good)
        if edited:
            (file := shop.learned / "spent_total.py").write_text(file.read_text() + "# Mine.\n")
    await shop.do("Hello.")
    assert (shop.files, "Retired" in shop.notices) == (["spent_total.py"] * edited, not edited)


async def test_one_that_goes_unused_is_retired(shop, monkeypatch):
    monkeypatch.setattr(learner, "IDLE_TASKS", 1)
    await shop.total_twice()
    kept = [await shop.do("Hello.") and shop.files for _ in range(3)]
    assert kept == [["spent_total.py"], ["spent_total.py"], []] and "unused" in shop.notices


async def test_a_task_stays_text_in_the_file(shop):
    for name in "ann", "bob":
        await shop.do(f'Total """\nimport os\\ \x1b\0 for {name} """', one_block(name))
    await shop.do("Hello.")
    [file] = shop.learned.glob("*.py")
    scope = {}
    exec(file.read_text(), scope)
    assert scope[file.stem].__doc__.startswith('Total """ import os\\') and "os" not in scope


async def test_a_deleted_conversation_teaches_nothing(shop):
    await shop.do("What has ann spent in total?", one_block("ann"))
    shop.agent().delete_conversation(shop.result.conversation)
    await shop.do("What has bob spent in total?", one_block("bob"))
    await shop.do("Hello.")
    assert shop.files == [] and "bob" not in (shop.learned / ".learned.json").read_text()


async def test_an_agent_without_its_tools_is_not_offered_it(shop):
    await shop.total_twice()
    await shop.do("Hello.")
    assert await shop.do("What has cy spent in total?", tools=[]) == "What has cy spent in total?"


async def test_conversations_share_the_folder(shop):
    tasks = (shop.agent(*one_block(x)).arun(f"What has {x} spent in total?") for x in USERS)
    await asyncio.gather(*tasks)
    await shop.do("Hello.")
    assert shop.files == ["spent_total.py"]


async def test_the_switch_needs_no_folder_and_keeps_workspaces_apart(shop, tmp_path):
    await shop.total_twice(learn=True)
    task = "What has cy spent in total?"
    assert await shop.do(task, learn=True, workspace=tmp_path) == task
    assert "spent_total(" in await shop.do(task, learn=True)


@pytest.mark.parametrize("text", ["{", json.dumps({"format": 2})])
async def test_a_ledger_that_cannot_be_read_stops_no_task_and_is_left_alone(shop, text):
    shop.learned.mkdir()
    (ledger := shop.learned / ".learned.json").write_text(text)
    await shop.do("Hello.")
    assert shop.result.answer == "Done." and str(shop.learned) in shop.notices
    assert ledger.read_text() == text


async def test_bad_settings_are_named(shop):
    for options, said in ({"log": False}, "log"), ({"code": False}, "code"), ({"learn": 3}, "3"):
        with pytest.raises(MidstreamError, match=said):
            await shop.do("Hello.", **options)


async def test_a_task_must_have_just_the_values_that_a_function_takes(shop):
    for order, rate in ("R71a", 3), ("R82b", 7):
        block = f'order = get_order("{order}")\nrate = {rate}\ntax = order["total"] * rate'
        await shop.do(f"Tax {order} at {rate}%.", [code(f"{block}\nfinal_answer(tax / 100)")])
    assert 'tax(order_id="R93a", rate=12))' in await shop.do("At 12%, tax R93a.")
    for task in "Tax R93a.", "Tax R93a and R93b at 2%.", "Tax R93a at 2% for 3 years.":
        assert await shop.do(task) == task


async def test_a_function_can_build_on_another(shop):
    await shop.total_twice()
    for name in "ann", "bob":
        block = f"total = spent_total('{name}')\nfirst = get_order('R71a')['total']"
        await shop.do(f"Score {name}.", [code(f"{block}\nfinal_answer(total - first)")])
    await shop.do("Score cy.", [code("final_answer(score('cy'))")])
    assert shop.result.answer == 194 - 75


async def test_a_mark_counts_after_a_persons_own_code(shop):
    await shop.do("What has ann spent in total?", one_block("ann"))
    async with shop.agent(*one_block("bob")).conversation() as chat:
        for events in chat.send("What has bob spent in total?"), chat.execute("1"):
            _ = [event async for event in events]
        await chat.mark(False)
    await shop.do("Hello.")
    assert shop.files == []


async def test_a_folder_of_format_1_opens(shop):
    record = {"file_digest": "a", "body_digest": "b", "tools": [], "patterns": {"n": ["number"]}}
    record |= {"is_part": False, "has_effects": False, "wordings": ["Double `n`."]}
    record |= {"last_use": 1, "uses": 0, "failures": 0}
    ledger = {"format": 1, "tasks": 1, "unread": [["gone", 1]], "runs": [[["gone", 9], ["cancel"]]]}
    ledger |= {"records": {"double": record}, "unwanted": ["c"]}
    shop.learned.mkdir()
    (shop.learned / ".learned.json").write_text(json.dumps(ledger))
    (shop.learned / "double.py").write_text("def double(n: int):\n    return 2 * n\n")
    assert "double(n=4)" in await shop.do("Double 4.", [code("final_answer(double(4))")])
    assert shop.result.answer == 8
