"""A stack of policies, on a real kernel."""

import pytest

from midstream import Limits, MidstreamError, tool
from midstream import events as e
from midstream.models import ScriptedModel
from midstream.roles import policy_stack
from tests.envs.test_interface import Corridor
from tests.support.agents import python
from tests.support.command import midstream
from tests.support.loopback import Loopback

WALK = "---\ndescription: Walks.\n---\nTake small steps.\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "walk.md").write_text(WALK)
    (tmp_path / "root.md").write_text("Hand it on.")
    return tmp_path


async def stacked(folder, *replies, **options):
    model, env, events = ScriptedModel(*map(python, replies)), Corridor(), []
    agent = policy_stack(model, policies=folder, env=lambda: env, workspace=folder, **options)
    result = await agent.arun(on_event=events.append)
    told = ["\n".join(each.text for each in request.messages) for request in model.requests]
    return result, env, events, told, [request.system for request in model.requests]


async def test_policies_are_pushed_and_popped_within_one_episode(folder):
    result, env, events, told, systems = await stacked(
        folder,
        "go(1)",
        "walk('Go on.')",
        "walk('One room.')",
        "go(1)",
        "final_answer('I said stop.')",
        "final_answer('Room two')",
        "final_answer('Enough')",
    )
    assert (result.answer, env.at, len(env.seeds), env.answers) == ("Enough", 2, 1, ["Enough"])
    stacks = [each.roles for each in events if isinstance(each, e.TaskStarted)]
    assert stacks == [(), ("walk",), ("walk", "walk")]
    assert told[2:4] == ["Go on.\nObservation:\nRoom 1.", "One room.\nObservation:\nRoom 1."]
    assert "I said stop." in told[5] and told[5].endswith("Room 2.")
    assert "Room two" in told[6] and told[6].endswith("Room 2.") and "One room" not in told[6]
    shared = systems[0].removesuffix("Hand it on.")
    assert systems[2] == f"{shared}Take small steps." and "Walks." in shared


async def test_the_end_of_the_episode_pops_them_all(folder):
    result, *_ = await stacked(folder, "walk('a')", "walk('b')", "go(3)")
    assert (result.status, result.outcome.success) == ("answered", True)


@pytest.mark.parametrize("front", ["actions: false", "Actions: No"])
async def test_a_root_without_actions_sees_the_page_and_must_push(folder, front):
    (folder / "root.md").write_text(f"---\n{front}\n---\nHand it on.", "utf-8-sig", newline="\r\n")
    result, env, _, told, systems = await stacked(folder, "go(1)", "walk('Go on.')", "go(3)")
    assert (result.outcome.success, env.at) == (True, 3)
    assert told[0].endswith("Room 0.") and "NameError" in told[1]
    assert ["go(" in each for each in systems] == [False, False, True]
    assert systems[0].endswith("Hand it on.") and "---" not in systems[0]


async def test_the_stack_is_bounded(folder):
    replies = "walk('a')", "walk('b')", "final_answer(1)", "final_answer(2)"
    result, _, _, told, _ = await stacked(folder, *replies, limits=Limits(depth=1))
    assert result.answer == 2 and "nested as deeply" in told[2]


async def test_a_policy_has_the_tools_and_the_approvals_of_the_stack(folder):
    @tool
    def ring() -> str:
        return "Ding"

    replies = "walk('a')", "print(ring())\ngo(1)", "final_answer(1)", "final_answer(2)"
    _, env, _, told, _ = await stacked(folder, *replies, tools=[ring], ask="go")
    assert env.at == 0 and "Ding" in told[2] and "did not approve go" in told[2]


def test_a_file_as_people_save_it_adds_to_the_library_or_replaces_its_namesake(tmp_path):
    for name in ("Fill Form.MD", "pay-bill.md", "README.md"):
        (tmp_path / name).write_text(WALK, encoding="utf-8-sig", newline="\r\n")
    agent = policy_stack(ScriptedModel(), policies=["web", tmp_path], env=Corridor())
    roles = {each.name: each.description for each in agent.tools}
    assert [name for name in roles if roles[name] == "Walks."] == ["fill_form", "pay_bill"]
    assert {"choose_options", "find_and_click", "search_site"} < roles.keys()


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "holds no policy"),
        ({"root.md": "Hello."}, "1 to 100 policies, not 0"),
        ({"root.md": "Café", "a.md": WALK}, r"root\.md cannot be used.*UTF-8"),
        ({"root.md": "---\nactions: few\n---\n", "a.md": WALK}, r"root\.md.*true or false"),
        ({"a.md": "Hello."}, r"a\.md cannot be used.*description"),
    ],
)
def test_a_bad_library_is_refused(tmp_path, files, said):
    for name, text in files.items():
        (tmp_path / name).write_text(text, encoding="cp1252")
    with pytest.raises(MidstreamError, match=said):
        policy_stack(policies=tmp_path, env=Corridor())


def test_a_stack_needs_an_environment_and_files_that_exist():
    with pytest.raises(MidstreamError, match="--env"):
        policy_stack()
    with pytest.raises(MidstreamError, match="wbe does not exist"):
        policy_stack(policies="wbe", env=Corridor())


def test_the_command_takes_the_library_and_a_file(folder):
    pytest.importorskip("gymnasium")
    flags = ["--env", "gym:FrozenLake-v1", "--policies", "web", "--policies", "walk.md"]
    replies = python("final_answer(walk('a') + fill_form('b'))"), "On", "ward"
    with Loopback(*replies) as server:
        done = midstream(folder, "run", "Cross.", *flags, server=server)
    assert (done.returncode, done.stdout) == (0, "Onward\n")
