"""`midstream learn tools`, as a person runs it."""

import json

from midstream import events as e
from midstream import tool
from midstream.learn.runs import from_events
from tests.learn.logs import conversation, orders_of
from tests.support.agents import call, python, run
from tests.support.command import midstream

NAME = "get_user_with_order"


@tool(read_only=True)
def get_user(name: str) -> dict:
    return {"orders": [f"{name}-1", f"{name}-2"]}


@tool(read_only=True)
def get_order(id: str) -> dict:
    return {"id": id, "total": len(id)}


async def test_learn_from_our_log_then_use_it(tmp_path):
    tools = [get_user, get_order]
    for name in ("ann", "bo"):
        calls = [call("get_user", name=name), *(call("get_order", id=f"{name}-{n}") for n in "12")]
        await run(tmp_path, *calls, "Done.", tools=tools, protocol="native")
    code = "[get_order(id) for id in get_user('cy')['orders']]"
    await run(tmp_path, python(code), "Done.", tools=tools)

    learn = ("learn", "tools", "--toolbox", "box", "--hide")
    shown = midstream(tmp_path, *learn, input="n\n").stdout
    assert "Support: 3 of the 3 places where it fits, in 3 runs." in shown
    assert "saved 6 calls and 4 of 7 tool-calling steps, made 0 extra reads" in shown
    assert not (tmp_path / "box").exists()
    assert "Wrote" in midstream(tmp_path, *learn, input="y\n").stdout

    code = f"final_answer({NAME}('di')['orders'])"
    ran = await run(tmp_path, python(code), tools=tools, toolbox=tmp_path / "box")
    assert ran.result.answer == [{"id": "di-1", "total": 4}, {"id": "di-2", "total": 4}]
    assert "get_order(" not in ran.model.requests[0].system

    (tmp_path / "box" / f"{NAME}.py").write_text("# Mine now.\n")
    assert "in the toolbox already" in midstream(tmp_path, *learn, "--yes").stdout
    assert (tmp_path / "box" / f"{NAME}.py").read_text() == "# Mine now.\n"


def test_a_foreign_log_needs_to_be_told_what_only_reads(tmp_path):
    runs = [*(orders_of(n) for n in range(4)), orders_of(9)[:-1]]
    (tmp_path / "log.json").write_text(json.dumps([conversation(*turns) for turns in runs]))
    learn = ("learn", "tools", "--from", "log.json", "--toolbox", "box")
    shown = midstream(tmp_path, *learn, "--yes").stdout
    assert "always follow: get_order, get_user." in shown and "--read-only 'get_*'" in shown
    assert "No call followed" in shown

    done = midstream(tmp_path, *learn, "--read-only", "get_*,typo")
    assert "made 1 extra read and" in done.stdout and "--yes accepts" in done.stdout
    assert "typo matches none" in done.stderr

    (tmp_path / "tools.py").write_text(
        "from midstream import tool\n"
        "@tool(read_only=True)\n"
        "def get_order(id: str):\n"
        "    open('ran', 'w')\n"
    )
    assert midstream(tmp_path, *learn, "--tools", "tools.py", "--yes").returncode == 0
    assert "as_data(get_user(name=name))" in (tmp_path / "box" / f"{NAME}.py").read_text()
    assert not (tmp_path / "ran").exists()


def test_roles_are_runs_of_their_own_and_an_asked_read_is_no_read():
    events = [
        e.TaskStarted("Go.", "m"),
        e.ApprovalRequested("1", "look.up", {}),
        e.CallStarted("1", "look.up", {"from": 1}, True),
        e.CallEnded("1", "done", '{"a": \n[9 characters left out]\n 1}'),
        e.CallStarted("2", "peek", {}, True, parent="0", roles=("scout",)),
        e.CallEnded("2", "done", "[1]", parent="0", roles=("scout",)),
    ]
    runs, reads = from_events([events])
    assert [[(c.tool, c.arguments, c.failed) for c in run.calls] for run in runs] == [
        [("look_up", {"from_": 1}, True)],
        [("peek", {}, False)],
    ]
    assert reads == {"peek"}
