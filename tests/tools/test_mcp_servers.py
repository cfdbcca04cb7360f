"""MCP servers as they come: odd schemas, lost sessions, sign-ins and tools that change."""

import json
from urllib.request import urlopen

import pytest

from midstream import MidstreamError
from midstream import events as e
from midstream.tools import McpServer
from midstream.tools.mcp import read_mcp_config
from tests.support.agents import call, python, run
from tests.support.raw_mcp import serving, spec


def text(words):
    return {"type": "text", "text": words}


async def use(workspace, desk, *replies, protocol=None, **options):
    server = McpServer("desk", url=desk.url, **options)
    return await run(workspace, *replies, "Done.", tools=[server], protocol=protocol)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"type": "integer", "minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"type": "number", "maximum": 100, "exclusiveMaximum": True}, 40, 100),
        ({"type": "number", "maximum": 100, "exclusiveMaximum": False}, 100, 101),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"type": "array", "items": [{"type": "string"}], "additionalItems": False}, ["a"], [1]),
        ({"type": "object", "dependencies": {"a": ["b"]}}, {"a": 1, "b": 2}, {"a": 1}),
        ({"type": "string", "required": True}, "a", [1]),
    ],
)
async def test_each_dialect_takes_what_it_allows_and_no_more(tmp_path, schema, good, bad):
    with serving(spec("put", value=schema)) as desk:
        ran = await use(tmp_path, desk, python(f"print(put({good!r}))\nput({bad!r})"))
    assert json.loads(ran.output) == {"value": good} and desk.calls == ["put"]


async def test_odd_tools_take_no_other_away(tmp_path):
    odd = [{"name": "ping", "inputSchema": {}}, {"name": "bare"}, {"inputSchema": {}}]
    odd += [spec("tags", output={"type": "array"}), spec("flag", on=True)]
    with serving(*odd, spec("greet", who={"type": "string"})) as desk:
        await use(tmp_path, desk, python("ping(); bare(); tags(); flag(1); greet('a')"))
    assert desk.calls == ["ping", "bare", "tags", "flag", "greet"]


@pytest.mark.parametrize("reply", [python("hits = count()['hits']"), call("count")])
async def test_text_beside_structured_content_reaches_the_model_unless_it_repeats(tmp_path, reply):
    content = [text('{"hits":  50}'), text("Only the first page was searched.")]
    result = {"content": content, "structuredContent": {"hits": 50}}
    with serving(spec("count"), results={"count": result}) as desk:
        ran = await use(
            tmp_path, desk, reply, protocol="fence" if isinstance(reply, str) else "native"
        )
    assert "first page" in ran.feedback(1) and '"hits":  50' not in ran.feedback(1)


async def test_an_expired_session_is_renewed_and_the_call_is_made_once(tmp_path):
    def expire(state):
        state.session += 1
        return {"content": []}

    with serving(spec("expire"), spec("pay"), results={"expire": expire}) as desk:
        ran = await use(tmp_path, desk, python("expire()\npay()\nexpire()\npay()"))
    assert desk.calls == ["expire", "pay"] * 2 and not ran.of(e.Notice)


async def test_a_changed_list_of_tools_is_taken_in_at_the_next_step(tmp_path):
    def unlock(state):
        state.tools, state.announce = [*state.tools, spec("secret")], True
        return {"content": []}

    with serving(spec("unlock"), results={"unlock": unlock}) as desk:
        ran = await use(tmp_path, desk, python("unlock()"), python("secret()"))
    assert desk.calls == ["unlock", "secret"] and "secret(" in ran.model.requests[1].system


async def test_tools_are_filtered_and_the_servers_instructions_are_passed_on(tmp_path):
    tools = map(spec, ["get-a", "get-key", "drop"])
    with serving(*tools, instructions="Dates are in UTC.") as desk:
        ran = await use(tmp_path, desk, tools=["get_*"], exclude=["*-key"])
    system = ran.model.requests[0].system
    assert "get_a(" in system and "get_key" not in system and "drop(" not in system
    assert "Dates are in UTC." in system


async def test_a_refused_server_is_named_to_both_or_is_an_error_if_required(tmp_path):
    with serving(oauth=True) as desk:
        ran = await use(tmp_path, desk)
        assert "401" in ran.of(e.Notice)[0].text
        assert "'desk' did not start" in ran.model.requests[0].system
        with pytest.raises(MidstreamError, match="HTTP 401"):
            await use(tmp_path, desk, required=True)


async def test_oauth_signs_in_once_and_keeps_the_token(tmp_path, monkeypatch):
    monkeypatch.setattr("webbrowser.open", lambda url: urlopen(url).close())
    with serving(spec("pay"), oauth=True) as desk:
        for _ in range(2):
            await use(tmp_path, desk, python("pay()"), oauth=True)
    assert desk.calls == ["pay", "pay"] and desk.sign_ins == 1


def test_an_entry_that_needs_an_editor_costs_only_itself(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("\ufeffTOKEN='a b'\r\n# A note.\r\n")
    servers = {
        "asks": {"command": "x", "env": {"KEY": "${input:api-key}"}},
        "reads": {"command": "x", "envFile": "${workspaceFolder}/.env", "excludeTools": ["rm"]},
    }
    (file := tmp_path / "mcp.json").write_text(json.dumps({"servers": servers}))
    [reads] = read_mcp_config(file, (said := []).append)
    assert (reads.env, reads.exclude) == ({"TOKEN": "a b"}, ("rm",)) and "API_KEY" in said[0]
    monkeypatch.setenv("API_KEY", "k")
    assert read_mcp_config(file)[0].env == {"KEY": "k"}
