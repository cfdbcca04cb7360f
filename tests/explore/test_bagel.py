"""Exploring a constructed shop, with a scripted model and a real kernel."""

import json
import re

import pytest

from midstream import Agent, MidstreamError, tool
from midstream.envs import Choice, Environment, Observation
from midstream.explore import explore
from midstream.explore.trails import in_words
from midstream.models import ModelError, ScriptedModel
from midstream.search.skills import Skills
from tests.support.agents import python
from tests.support.command import midstream
from tests.support.loopback import Loopback

GOAL = "Buy the secret thing."
BUY_TEA = python("click(71)\nclick(73)")
BUY_RYE = python("click(72)\nclick(73)")


class Shop(Environment):
    name = "shop"

    def __init__(self):
        self.seeds, self.clicks, self.closed = [], [], 0

    async def reset(self, seed=None):
        self.seeds.append(seed)
        self.basket = []
        return GOAL

    async def observe(self):
        buttons = "[71] button 'Tea'\n[72] button 'Rye'\n\t[73] button 'Pay' focused"
        return Observation(f"{GOAL}\n{buttons}\nBasket: {self.basket}")

    async def choices(self):
        return [Choice("click", {"id": id}) for id in (71, 72, 73)]

    async def outcome(self, answer=None):
        raise AssertionError("The reward was read.")

    @tool
    def click(self, id: int) -> None:
        self.basket += {71: ["tea"], 72: ["rye"], 73: []}[id]
        self.clicks.append(id)
        self.done = id == 73

    async def close(self):
        self.closed += 1


def skills_in(folder):
    return list(Skills(folder, pytest.fail))


async def test_a_label_is_executed_afresh_and_goes_round_until_it_is_accepted(tmp_path):
    model = ScriptedModel(
        "Instruction: Buy some tea.\nThat is all.",
        BUY_RYE,
        "No, but yes to rye.",
        "- Buy some rye.",
        python("click(99)"),
        BUY_RYE,
        "**Yes**",
    )
    shop = Shop()
    report = await explore(shop, tmp_path, model=model, episodes=1, seed=7)
    assert (report.kept, report.rounds, report.mean_steps) == (("Buy some rye.",), 2, 2)
    assert (shop.seeds, shop.closed) == ([7, 7, 7], 1)
    [skill] = skills_in(tmp_path)
    assert (skill.description, skill.scope) == ("Buy some rye.", "shop")
    words, _, shown = skill.body.partition("\n\n")
    assert words == "- click the button 'Rye'\n- click the button 'Pay'"
    pairs = re.findall(r"Observation:\n\[(\w+)\] button '(\w+)'.*\n```python\nclick\((.*)\)", shown)
    assert [(name, id in code) for id, name, code in pairs] == [("Rye", True), ("Pay", True)]

    told = ["\n".join(each.text for each in request.messages) for request in model.requests]
    assert told[1].startswith("Buy some tea.\nObservation:") and "Basket: []" in told[1]
    assert "'Rye'\n- click the button 'Pay' (then: Basket: ['rye'])" in told[3]
    assert "KeyError" in told[5]
    assert not any("secret" in each for each in told)
    assert not any("72" in told[n] for n in (0, 2, 3, 6))

    later = ScriptedModel("No.")
    unjudged = type("Unjudged", (Shop,), {"outcome": Environment.outcome})()
    await Agent(later, env=unjudged, skills=tmp_path, workspace=tmp_path).arun("Buy rye for me.")
    assert skill.body in later.requests[0].messages[0].text


async def test_it_gives_up_after_five_rounds(tmp_path):
    script = [reply for n in range(5) for reply in (f"Buy {n} teas.", BUY_TEA, "no")]
    report = await explore(Shop(), tmp_path, model=ScriptedModel(*script), episodes=1)
    assert (report.rounds, report.dropped, skills_in(tmp_path)) == (5, 1, [])


async def test_doing_nothing_is_not_judged_and_a_repeated_label_is_given_up(tmp_path):
    model = ScriptedModel("Buy tea.", "I did it.", "buy TEA")
    report = await explore(Shop(), tmp_path, model=model, episodes=1)
    assert (report.rounds, report.dropped, len(model.requests)) == (1, 1, 3)


async def test_the_same_instruction_or_steps_are_kept_once(tmp_path):
    labels = ["Buy tea.", "Get a tea.", "buy tea"]
    model = ScriptedModel(*labels, BUY_TEA, BUY_TEA, BUY_RYE, "yes", "yes", "yes")
    report = await explore(Shop(), tmp_path, model=model, episodes=3, steps=0)
    assert (report.kept, report.duplicates, report.actions) == (("Buy tea.",), 2, 0)
    assert "could carry out" in model.requests[0].system
    assert len(skills_in(tmp_path)) == 1


async def test_it_resumes_after_a_fault_and_acts_on_nothing_twice(tmp_path):
    broken = ScriptedModel("Buy tea.", BUY_TEA, ModelError("The key has expired."))
    with pytest.raises(MidstreamError, match="expired"):
        await explore(first := Shop(), tmp_path, model=broken, episodes=1)
    report = await explore(shop := Shop(), tmp_path, model=ScriptedModel("yes"), episodes=1)
    assert (report.kept, shop.seeds, first.closed) == (("Buy tea.",), [], 1)


@pytest.mark.parametrize("curiosity", ["counts", "chance"])
async def test_resumed_walks_are_those_of_an_unbroken_run(tmp_path, curiosity):
    plan = {"rounds": 0, "curiosity": curiosity, "seed": 3}
    whole = await explore(unbroken := Shop(), episodes=12, **plan)
    shop = Shop()
    await explore(shop, tmp_path, episodes=5, **plan)
    assert await explore(shop, tmp_path, episodes=12, **plan) == whole
    assert shop.clicks == unbroken.clicks and whole.states > 3


async def test_a_damaged_record_is_named(tmp_path):
    await explore(Shop(), tmp_path, episodes=1, rounds=0)
    [record] = tmp_path.glob(".explored/*/0.json")
    record.write_text("{}")
    with pytest.raises(MidstreamError, match=r"0\.json is damaged"):
        await explore(Shop(), tmp_path, episodes=1, rounds=0)


async def test_a_world_that_cannot_start_is_named():
    class Shut(Shop):
        async def reset(self, seed=None):
            raise OSError("The door is locked.")

    with pytest.raises(MidstreamError, match=r"shop could not start.*door is locked"):
        await explore(Shut(), rounds=0)


async def test_approval_is_asked_in_walks_and_in_round_trips(tmp_path):
    asked = []

    def approve(request):
        asked.append(request.arguments["element"])
        return request.arguments["id"] != 73

    model, shop = ScriptedModel("Buy tea.", BUY_TEA, "It was refused.", "no"), Shop()
    plan = {"episodes": 1, "steps": 30, "rounds": 1, "curiosity": "chance"}
    await explore(shop, tmp_path, model=model, ask=["cl*"], approve=approve, **plan)
    assert set(shop.clicks) == {71, 72}
    assert asked.count("button 'Pay'") == 2 and len(asked) == len(shop.clicks) + 2


async def test_with_nobody_to_ask_a_guarded_action_is_not_tried():
    report = await explore(shop := Shop(), rounds=0, ask="click")
    assert (report.actions, shop.clicks) == (0, [])


@pytest.mark.parametrize(
    ("plan", "said"),
    [
        ({"rounds": 6}, "from 0 to 5"),
        ({"episodes": 0}, "from 1 to 10,000"),
        ({"steps": 10**6}, "from 0 to 10,000"),
        ({"rounds": 0, "curiosity": "cat"}, "no kind of curiosity"),
        ({}, "Name a folder"),
    ],
)
async def test_a_bad_plan_is_refused_before_anything_is_done(plan, said):
    with pytest.raises(MidstreamError, match=said):
        await explore(shop := Shop(), **plan)
    assert shop.seeds == []


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        (Choice("fill", {"id": 2, "text": "x"}), "fill the second textbox with 'x'"),
        (Choice("click", {"id": 3}), 'click the link "Ada\'s [1]"'),
        (Choice("click", {"id": 1, "answer": None}), "click the first textbox"),
        (Choice("click", {"id": 9}), "click the element"),
        (Choice("go", {"rooms": 1}), "go(rooms=1)"),
    ],
)
def test_an_id_becomes_what_it_stands_for(choice, words):
    assert in_words(choice, "[1] textbox\n[2] textbox value='a'\n\t[3] link \"Ada's [1]\"") == words


def test_the_command_explores_and_then_resumes_with_no_model(tmp_path):
    pytest.importorskip("gymnasium")
    flags = ["explore", "--env", "gym:FrozenLake-v1", "--skills", "kept", "--episodes", 1]
    with Loopback("Go down.", python("step(1)"), "Done.", "yes") as server:
        done = midstream(tmp_path, *flags, server=server)
    assert done.returncode == 0, done.stderr
    assert "Skills kept: 1." in done.stdout and "1/1 kept: Go down." in done.stderr
    again = midstream(tmp_path, *flags, "--rounds", 0, "--json")
    assert (json.loads(again.stdout)["kept"], again.stderr) == (["Go down."], "")


@pytest.mark.parametrize(
    ("flags", "said"),
    [([], "Name what to explore"), (["--env", "gym:x", "--tools", "t.py"], "Leave out --tools")],
)
def test_the_command_acts_only_on_what_is_named(tmp_path, flags, said):
    done = midstream(tmp_path, "explore", "--skills", "kept", *flags)
    assert done.returncode == 2 and said in done.stderr and not (tmp_path / "kept").exists()
