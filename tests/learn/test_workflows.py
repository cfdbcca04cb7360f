"""Workflow memory: from runs to skills, and back into a task."""

import json

import pytest

from midstream import Agent, tool
from midstream.environment import Environment, Observation, Outcome
from midstream.learn.episodes import Action, Episode, Recorder, as_call, logged_episodes
from midstream.learn.induction import by_rule, from_reply
from midstream.learn.message_logs import read_episodes
from midstream.learn.workflows import Memory
from midstream.models import ScriptedModel
from midstream.search.skills import Skills
from tests.apps.test_terminal import chatting
from tests.learn.logs import conversation, orders_of
from tests.support.agents import python
from tests.support.command import midstream
from tests.support.loopback import Loopback

READ = python('# Read it.\ntext = open("a.txt").read()\nwords = text.split()\nfinal_answer(2)')
WORKFLOW = python(
    '# Read it.\ntext = open("{file}").read()\nwords = text.split()\nfinal_answer({answer})'
).strip()
YES, NO = "It did.\n**Status:** Success", "Status: success would be wrong.\nStatus: failure"


def episode(task, *codes, **fields):
    return Episode(task, actions=[Action(code, ran=True) for code in codes], **fields)


def skills_in(folder):
    return list(Skills(folder / "skills", pytest.fail))


@pytest.mark.parametrize(
    ("task", "code", "description", "abstracted"),
    [
        (
            "Get the email of ann@x.test",
            'u = find(who="Ann@x.test")["email"]',
            "Get the email of {who}",
            'u = find(who="{who}")["email"]',
        ),
        (
            "Top 1 row for José in São Paulo",
            "rows = sql(\"name = 'José'\", limit=1, scale=1.5)[1]",
            "Top {limit} row for {name} in São Paulo",
            "rows = sql(\"name = '{name}'\", limit={limit}, scale=1.5)[1]",
        ),
        (
            "Put a mug away, it's Bo's",
            'take("mug 2", "shelf")',
            "Put a mug away, it's Bo's",
            'take("{value}", "shelf")',
        ),
        ('Click on "ok" in 3 s', "click(9)", 'Click on "{text}" in {number} s', "click(9)"),
        ("Sum data/a.csv.", 'load(f"{d}/data/a.csv")', "Sum {file}.", 'load(f"{d}/{file}")'),
    ],
)
def test_the_tasks_values_become_variables_and_the_rest_stay(task, code, description, abstracted):
    [workflow] = by_rule([episode(task, code, "save()", start="On the shelf is a mug 2.")])
    assert (workflow.description, workflow.steps[0].code) == (description, abstracted)


def test_what_a_tool_got_from_a_result_or_as_prose_is_the_tasks():
    look = Action("look()", ran=True, seen="PUNERT, for Anya")
    note = 'Anya\'s trip is off, and she says "please" about the refund.'
    tell = as_call("tell", {"trip": "PUNERT", "who": [{"name": "Anya"}], "note": note}, "")
    tell.ran = True
    [workflow] = by_rule([Episode("Cancel it", actions=[look, tell])])
    assert (
        workflow.steps[1].code == """tell(trip="{trip}", who=[{'name': "{name}"}], note="{note}")"""
    )
    [in_a_world] = by_rule([Episode("Cancel it", "site", actions=[look, tell])])
    assert "PUNERT" in in_a_world.body


def test_duplicates_go_by_actions_and_by_template_but_within_a_scope():
    def order(n, words="Ship order", **fields):
        return episode(f"{words} A{n} by air", f'get("A{n}")', 'ship(by="air")', **fields)

    longer = episode("Ship order A9 by air", "look()", 'get("A9")', 'ship(by="air")')
    one_step = episode("Get A1", "import os", 'print(get("A1"))', "final_answer(x)")
    runs = [longer, one_step, order(1), order(2), order(3, "Send"), order(4, scope="shop")]
    usual, other = by_rule(runs)
    assert (len(usual.episodes), usual.description) == (3, "Ship order {id} by air")
    assert (other.scope, other.description) == ("shop", "Ship order {id} by {by}")


def test_a_models_workflows_need_two_real_steps_with_reasons():
    runs = by_rule([episode("Ship A1", 'get("A1")', "pack()", "ship()")])
    sections = {
        "Pack {id}": '# Fetch\n# it.\nget("{id}")\n\n# Pack.\npack()',
        "Invented": "# a\nget()\n# b\nfly()",
        "Short": "# a\nget()\n# b\nfinal_answer(1)",
        "Unreasoned": "get()\n# b\npack()",
    }
    reply = "".join(f"## {title}\nSome words.\n{python(code)}" for title, code in sections.items())
    [kept] = from_reply(reply, runs, [])
    assert kept.description == "Pack {id}"
    assert kept.body == python('# Fetch it.\nget("{id}")\n# Pack.\npack()').strip()


async def test_later_workflows_build_on_earlier_ones(tmp_path):
    first = "## Fetch and pack {id}\n" + python('# Fetch.\nget("{id}")\n# Pack.\npack()')
    model = ScriptedModel(first, first + "## Post it\n" + python("# a\npack()\n# b\npost()"))
    memory = Memory(Agent(model, skills=tmp_path / "skills"), pytest.fail, "reward", "model")
    assert await memory.learn(episode("Ship A1", 'get("A1")', "pack()", "ship()"))
    assert len(await memory.learn(episode("Post A2", 'get("A2")', "post()"))) == 1
    assert "Fetch and pack" in model.requests[1].messages[0].text
    assert [each.name for each in skills_in(tmp_path)] == ["fetch-pack", "post"]


class Door(Environment):
    name = "door"

    async def reset(self, seed=None):
        return "Open the red door."

    async def observe(self):
        return Observation("You see key 7.")

    async def outcome(self, answer=None):
        return Outcome(self.done)

    @tool
    def take(self, key: int) -> None:
        assert key == 7

    @tool
    def unlock(self, colour: str) -> None:
        self.done = True


async def test_the_true_reward_is_labelled_and_kept_from_a_model_judge(tmp_path):
    replies = python("take(3)"), "I need the key.\n" + python('take(7)\nunlock("red")'), NO
    agent = Agent(ScriptedModel(*replies), env=Door, workspace=tmp_path, skills=tmp_path / "skills")
    await agent.arun(on_event=(recorder := Recorder()))
    [run] = recorder.episodes
    verdicts = [await Memory(agent, pytest.fail, j).succeeded(run) for j in ("person", "model")]
    assert verdicts == [None, False]
    memory = Memory(agent, pytest.fail, "reward")
    assert await memory.succeeded(run)
    await memory.learn(run)
    [skill] = skills_in(tmp_path)
    assert skill.body == python('# I need the key.\ntake({key})\nunlock("{colour}")').strip()
    assert (skill.scope, skill.origin["judged-by"]) == ("door", "the true reward")
    run.mark = False
    assert await memory.succeeded(run) is False


async def test_mark_review_and_use(tmp_path):
    (tmp_path / "a.txt").write_text("two words")
    agent = Agent(ScriptedModel(READ, "Fine."), workspace=tmp_path, skills=tmp_path / "skills")
    id = (await agent.arun("Count the words in a.txt")).conversation
    learn = ("learn", "workflows", "--skills", "skills")
    assert "Marked good: Count" in midstream(tmp_path, "log", "mark", id[:6], "GOOD").stdout
    assert "judged by the person's mark" in midstream(tmp_path, *learn, input="y\n").stdout
    file = tmp_path / "skills/count-words/SKILL.md"
    file.write_text(file.read_text().replace("Read it", "Mine"))
    assert not Memory(agent, pytest.fail, "person").worth_judging(logged_episodes(id))

    await agent.arun("How many words are in b.md?", resume=id)
    shown = WORKFLOW.format(file="example_file", answer="example_answer")
    assert shown.replace("Read it", "Mine") in agent.model.requests[-1].messages[-1].text


def test_a_foreign_log_with_rewards(tmp_path):
    turns = [*orders_of(1), ("get_order", {"id": "x"}, "Error: no such order")]
    good = conversation(*turns)
    good[2]["content"] = "I will look u1 up."
    records = [
        {"Reward": 1.0, "traj": good},
        {"success": "False", "messages": conversation(*orders_of(2, 3))},
        {"reward": 0.5, "messages": conversation(*orders_of(3, 4))},
        {"messages": conversation(*orders_of(4, 5))},
    ]
    (tmp_path / "log.json").write_text(json.dumps(records))
    assert [e.reward for e in read_episodes(tmp_path / "log.json")] == [True, False, False, None]
    learn = ("learn", "workflows", "--from", "log.json", "--skills", "skills")
    shown = midstream(tmp_path, *learn, input="n\n").stdout
    steps = 'get_user(name="{name}")\nget_order(id="{id}")\nget_order(id="{id_2}")'
    assert f"I am {{name}}.\n{python('# I will look {name} up.' + chr(10) + steps)}" in shown
    assert "Succeeded: 1. Failed: 2. Not known: 1." in shown
    assert "From 1 run, judged by the true reward." in shown and not skills_in(tmp_path)


def test_online_each_task_learns_from_those_before(tmp_path):
    rows = [
        {"task": f"Count the words in a.txt{'!' * n}", "files": {"a.txt": "b c"}, "answer": 987}
        for n in range(3)
    ]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    learn = ("learn", "workflows", "--tasks", "tasks.jsonl", "--skills", "skills")
    with Loopback(READ, NO, READ, YES, READ, YES) as server:
        shown = midstream(tmp_path, *learn, server=server).stdout
        sent = [json.dumps(each.body["messages"]) for each in server.requests]
        assert "0 of 3 tasks to do" in midstream(tmp_path, *learn, server=server).stdout
    assert ["example_file" in text for text in sent[::2]] == [False, False, True]
    assert not any("987" in text for text in sent)
    assert "0 of 3 succeeded. The judge agreed on 1." in shown
    [skill] = skills_in(tmp_path)
    assert (skill.body, skill.origin["judged-by"]) == (WORKFLOW, "a model")


def test_run_learns_when_asked(tmp_path):
    (tmp_path / "a.txt").write_text("two words")
    with Loopback(READ, YES) as server:
        run = ("run", "Count the words in a.txt", "--skills", "skills", "--learn")
        done = midstream(tmp_path, *run, server=server)
    assert done.stdout == "2\n" and "Learned" in done.stderr
    assert [each.body for each in skills_in(tmp_path)] == [WORKFLOW]


def test_run_learns_functions_with_no_other_flag(tmp_path):
    (tmp_path / "a.txt").write_text("two words, two")
    count = "```python\ntext = open('a.txt').read()\nn = text.count('{}')\nfinal_answer(n)\n```"
    replies = count.format("two"), count.format("words"), "```python\nfinal_answer(count('o'))\n```"
    with Loopback(*replies) as server:
        for word in "two", "words", "o":
            done = midstream(tmp_path, "run", f"Count {word}.", "--learn", server=server)
    assert done.stdout == "3\n" and "count.py" in done.stderr


async def test_the_chat_marks_and_learns(tmp_path):
    (tmp_path / "a.txt").write_text("two words")
    async with chatting(tmp_path, ScriptedModel(READ), skills=tmp_path / "skills") as person:
        await person.does("/good", "no task yet")
        await person.does("Count the words in a.txt", "final_answer(2)")
        await person.does("/bad", "marked bad")
        assert not skills_in(tmp_path)
        await person.does("/learn", "Learned")
        id = person.session.conversation.id
    assert [each.body for each in skills_in(tmp_path)] == [WORKFLOW]
    assert "Marked bad.\nMarked good." in midstream(tmp_path, "log", "show", id).stdout
