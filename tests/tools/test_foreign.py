"""Other frameworks' real tool objects, called from code."""

import pytest

from midstream import Agent, MidstreamError, tool
from midstream.apps.tools_file import load_tools
from midstream.models import ScriptedModel
from tests.support.agents import python


def share(total: int, parts: int = 2) -> float:
    """Splits a total.

    Args:
        total: What to split.
        parts: Into how many.
    """
    return total / parts


def wrapped(framework):
    module, name = framework.split(":")
    return getattr(pytest.importorskip(module), name)(share)


def run(tmp_path, code, *tools, deps=None, **options):
    model = ScriptedModel(python(code), "Failed.")
    return Agent(model, tools=tools, workspace=tmp_path, **options).run(
        "Go.", deps=deps
    ).answer, model


@pytest.mark.parametrize(
    "framework",
    ["langchain_core.tools:tool", "pydantic_ai:Tool", "agents:function_tool", "smolagents:tool"],
)
def test_it_is_described_called_and_fails_as_our_own_would(tmp_path, framework):
    code = """got = [share(6), share(total=6, parts=3)]
for bad in ({'total': 'many'}, {'total': 1, 'parts': 0}):
    try:
        got.append(share(**bad))
    except Exception as error:
        got.append('by zero' in str(error))
final_answer(got)"""
    answer, model = run(tmp_path, code, wrapped(framework))
    assert answer == [3, 2, False, True]
    assert "share(total: int, parts: int" in model.requests[0].system
    assert "Splits a total." in model.requests[0].system
    assert tool(wrapped(framework), read_only=True).read_only


def test_their_contexts_get_the_deps_and_their_approvals_hold(tmp_path):
    import agents
    import pydantic_ai

    def one(ctx: pydantic_ai.RunContext[str]) -> str:
        return ctx.deps

    def two(ctx: agents.RunContextWrapper[str], amount: int) -> str:
        return f"{ctx.context} {amount}"

    async def is_large(ctx, arguments, call_id):
        return arguments["amount"] > 1

    asked = []
    tools = (
        pydantic_ai.Tool(one, requires_approval=True),
        agents.function_tool(two, needs_approval=is_large),
    )
    options = {"deps": "north", "approve": lambda request: asked.append(request.arguments) or True}
    answer, _ = run(tmp_path, "final_answer([one(), two(1), two(2)])", *tools, **options)
    assert (answer, asked) == (["north", "north 1", "north 2"], [{}, {"amount": 2}])
    for guarded in (
        pydantic_ai.Tool(one, prepare=print),
        agents.function_tool(two, is_enabled=False),
    ):
        with pytest.raises(MidstreamError, match="around_call"):
            Agent(tools=[guarded])


def test_a_tools_file_may_hold_them(tmp_path):
    (path := tmp_path / "tools.py").write_text(
        "from pydantic_ai import Tool\nimport midstream\n"
        "def a(): ...\ndef b(): ...\n"
        "plain, theirs = Tool(a), Tool(b)\nguarded = midstream.tool(theirs, approve=True)\n"
    )
    assert {each.name: each.approve for each in load_tools(path)} == {"a": False, "b": True}
