"""The support desk example, through HTTP, beside the same app in pydantic-ai."""

import ast
import asyncio
import runpy
from decimal import Decimal
from pathlib import Path

import httpx2

from tests.support.agents import python
from tests.support.loopback import Loopback

ROOT = Path(__file__).parents[2]
OURS, THEIRS = ROOT / "examples/support_desk.py", ROOT / "benchmarks/peers/support_desk.py"
SOLVED = {"text": "Refunded.", "solved": True}


def client(desk, shop="north"):
    transport = httpx2.ASGITransport(desk["app"])
    return httpx2.AsyncClient(transport=transport, base_url="http://desk", headers={"x-shop": shop})


async def test_a_refund_waits_and_another_worker_makes_it_once(any_store, monkeypatch):
    replies = [
        python("total = orders()['A1']\nrefund('A1', total)\nprint('after')"),
        python("final_answer({'text': 'x' * 500, 'solved': True})"),
        python("final_answer({'text': f'Refunded {total}.', 'solved': True})"),
    ]
    with Loopback(*replies) as model:
        monkeypatch.setenv("MIDSTREAM_MODEL", "openai-chat:toy")
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        first, second = runpy.run_path(OURS), runpy.run_path(OURS)
        asked = (
            await client(first).post("/tickets/1?is_new=1", json={"text": "Refund A1."})
        ).json()
        assert asked["reply"] is None
        assert list(asked["pending"].values()) == [{"order": "A1", "amount": "249.90"}]
        yes = {"approvals": dict.fromkeys(asked["pending"], True)}
        assert (await client(second, "south").post("/tickets/1", json=yes)).status_code == 409
        answers = await asyncio.gather(
            *(client(second).post("/tickets/1", json=yes) for _ in "123")
        )
    assert [each.json()["reply"]["text"] for each in answers] == ["Refunded 249.90."] * 3
    assert list(second["SHOPS"]["north"].refunds.values()) == [("A1", Decimal("249.90"))]
    assert not first["SHOPS"]["north"].refunds
    assert "the shop north" in model.requests[0].body["messages"][0]["content"]


async def test_it_is_no_longer_than_the_same_app_in_pydantic_ai(tmp_path, monkeypatch):
    from pydantic_ai import ModelResponse, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def reply(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("refund", {"order": "A1", "amount": "249.90"})])
        return ModelResponse([ToolCallPart(info.output_tools[0].name, SOLVED)])

    monkeypatch.setenv("DESK_DB", str(tmp_path / "desk.db"))
    desk = runpy.run_path(THEIRS)
    desk["agent"].model = FunctionModel(reply)
    asked = (await client(desk).post("/tickets/1", json={"text": "Refund A1."})).json()
    yes = {"approvals": dict.fromkeys(asked["pending"], True)}
    assert (await client(desk).post("/tickets/1", json=yes)).json()["reply"] == SOLVED
    assert len(desk["SHOPS"]["north"].refunds) == 1
    ours, theirs = (ast.unparse(ast.parse(p.read_text()).body[1:]) for p in (OURS, THEIRS))
    assert len(ours) <= len(theirs) and ours.count("\n") <= theirs.count("\n")
