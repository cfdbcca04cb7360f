"""The real `midstream acp`, driven by the protocol's own client over stdio."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import pytest_asyncio
from acp import RequestError, schema, spawn_agent_process

from midstream import Agent
from midstream.apps.acp.server import Server
from midstream.apps.acp.session import Session
from midstream.apps.settings import Settings
from midstream.models import ScriptedModel
from midstream.store.log import Log
from tests.apps.corridor import Corridor
from tests.support.agents import python
from tests.support.loopback import STALL, HttpError, Loopback, Think, call

pytestmark = pytest.mark.asyncio(loop_scope="module")

HARBOUR = Path(__file__).parents[1] / "tools" / "harbour_server.py"
COMMAND = [sys.executable, "-m", "midstream", "acp"]
PNG = "iVBORw0KGgo="
TOOLS = """
import atexit, os, subprocess, sys
from midstream import tool

os.system("echo noise at import")
atexit.register(print, "noise at exit")

@tool
def noisy() -> str:
    print("noise from print", file=sys.__stdout__, flush=True)
    os.write(1, b"noise from the descriptor")
    subprocess.run("echo noise from a child; cat", shell=True)
    return "quiet"

@tool(approve=True)
def pay(amount: int) -> str:
    return f"paid {amount}"
"""


def text(words):
    return schema.TextContentBlock(text=words)


class Editor:
    """Keeps what an editor would show."""

    def __init__(self, folder, model):
        self.folder, self.model = folder, model
        self.choices, self.asked = [], []
        self._changed = asyncio.Event()
        self.clear()

    def clear(self):
        self.updates, self.cards = [], {}

    async def session_update(self, session_id, update, **_):
        update = update.model_dump(by_alias=True, exclude_none=True)
        self.updates.append(update)
        if update["sessionUpdate"] == "tool_call":
            assert self.cards.setdefault(update["toolCallId"], dict(update)) == update
        elif update["sessionUpdate"] == "tool_call_update":
            self.cards[update["toolCallId"]].update(update)
        self._changed.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        assert tool_call.tool_call_id in self.cards
        self.asked.append(tool_call)
        self._changed.set()
        if not self.choices:
            await asyncio.Event().wait()
        kind = self.choices.pop(0)
        [id] = [option.option_id for option in options if option.kind == kind]
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=id))

    async def until(self, condition):
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def new(self, *replies, servers=()):
        self.clear()
        self.model.replies.extend(replies)
        opened = await self.agent.new_session(cwd=str(self.folder), mcp_servers=list(servers))
        self.id = opened.session_id

    async def say(self, *blocks):
        prompt = [text(each) if isinstance(each, str) else each for each in blocks]
        return (await self.agent.prompt(session_id=self.id, prompt=prompt)).stop_reason

    def words(self, kind="agent_message_chunk"):
        chunks = [each["content"] for each in self.updates if each["sessionUpdate"] == kind]
        said = "".join(chunk.get("text", "[image]") for chunk in chunks)
        return re.sub(r"```text\nPython: .*\n```\s*", "", said)  # A session opens with this.

    @property
    def statuses(self):
        return [(card["title"], card["status"]) for card in self.cards.values()]

    def content(self, title):
        [card] = [card for card in self.cards.values() if card["title"] == title]
        return card["content"]

    def shown(self, title):
        return "\n".join(each["content"].get("text", "[image]") for each in self.content(title))

    @property
    def last_told(self):
        return json.dumps(self.model.requests[-1].body["messages"][-1])


@asynccontextmanager
async def started(folder, *flags, home=None):
    """Checks that stdout held nothing but the protocol, and that the command left cleanly."""
    env = dict(os.environ, MIDSTREAM_HOME=str(home or os.environ["MIDSTREAM_HOME"]))
    with Loopback() as model:
        editor, faults = Editor(folder, model), []
        command = [*COMMAND, "-m", "openai-chat:toy", "--base-url", model.url, *map(str, flags)]
        async with spawn_agent_process(
            editor, *command, env=env, transport_kwargs={"stderr": None, "shutdown_timeout": 60}
        ) as (editor.agent, editor.process):
            # The client answers a line that is not JSON-RPC with an error that has no id.
            send = editor.agent._conn._transport.send
            editor.agent._conn._transport.send = lambda m: faults.append(m) or send(m)
            editor.hello = await editor.agent.initialize(protocol_version=1)
            yield editor
        assert not [each for each in faults if each.get("id", 0) is None]
        assert editor.process.returncode == 0
        rest = (await editor.process.stdout.read()).splitlines()
        assert all(json.loads(line)["method"] == "session/update" for line in rest)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(tmp_path_factory):
    """Starting takes seconds, so most tests are sessions of one process."""
    root = tmp_path_factory.mktemp("acp")
    (root / "tools.py").write_text(TOOLS)
    flags = "--tools", root / "tools.py", "--max-steps", "6"
    async with started(root, *flags, home=root / "home") as editor:
        editor.log = Log(root / "home")
        yield editor


@pytest.fixture
def editor(shared, tmp_path):
    shared.folder, shared.choices, shared.asked = tmp_path, [], []
    yield shared
    assert not shared.model.replies
    assert all(status in ("completed", "failed") for _, status in shared.statuses)


async def test_text_reasoning_and_statements_stream(editor):
    assert editor.hello.protocol_version == 1 and editor.hello.agent_capabilities.load_session
    (editor.folder / "n.txt").write_text("21")
    code = "n = int(open('n.txt').read())\nfor i in range(2):\n    print('```', i)\nn * 2\n# done"
    await editor.new([Think("Hm."), "Looking.\n", python(code)], python("n / 0\nn = 0"), "42.")
    assert await editor.say("Double it.") == "end_turn"
    assert editor.words("agent_thought_chunk") == "Hm."
    assert editor.words().split() == ["Looking.", "42."]
    assert editor.statuses[:4] == [
        ("n = int(open('n.txt').read())", "completed"),
        ("for i in range(2): …", "completed"),
        ("n * 2", "completed"),
        ("n / 0", "failed"),
    ]
    assert "````text\n``` 0\n``` 1\n````" in editor.shown("for i in range(2): …")
    assert "42" in editor.shown("n * 2") and "ZeroDivisionError" in editor.shown("n / 0")
    assert editor.log.summary(editor.id).title == "Double it."


async def test_a_cancel_cuts_and_the_next_prompt_corrects(editor):
    code = "import time\nn = 7\nprint('go'); time.sleep(99)\nn = 0\nfor x in y:\n    z"
    await editor.new([f"```python\n{code}", STALL], python("final_answer(n)"))
    turn = asyncio.create_task(editor.say("Wait."))
    slow = "print('go'); time.sleep(99)"
    await editor.until(lambda: (slow, "in_progress") in editor.statuses and editor.shown(slow))
    await editor.until(lambda: ("for x in y: …", "pending") in editor.statuses)
    await editor.agent.cancel(session_id=editor.id)
    assert await turn == "cancelled"
    assert editor.model.requests[-1].wait().hung_up
    assert "stopped" in editor.shown(slow)
    assert "did not run" in editor.shown("n = 0") and "did not run" in editor.shown("for x in y: …")
    assert await editor.say("Just give n.") == "end_turn"
    assert editor.words() == "7" and "Just give n." in editor.last_told


async def test_a_cancel_on_the_heels_of_its_prompt_is_not_lost(editor):
    await editor.new(python("n = 1\nfinal_answer(n)"))
    await editor.say("Set n.")  # its variables are still being saved when the next one comes
    editor.model.replies.append(STALL)
    stop, _ = await asyncio.gather(editor.say("Go."), editor.agent.cancel(session_id=editor.id))
    assert stop == "cancelled"
    editor.model.replies.clear()


async def test_nothing_that_a_tool_prints_reaches_the_protocol(editor):
    await editor.new(python("print(noisy(), '\\x1b[2J\\ud83d' + 'x' * 10**6)"), "Done.")
    assert await editor.say("Go.") == "end_turn"
    [(title, _)] = editor.statuses
    shown = editor.shown(title)
    assert "→ noisy()" in shown and "quiet \\x1b[2J" in shown and "characters left out" in shown
    assert len(shown) < 20_000


async def test_permission_is_asked_once_always_or_refused(editor):
    await editor.new(python("pay(1)\npay(2)"), python("pay(3)\npay(4)"), "Done.")
    editor.choices = ["allow_once", "reject_once", "allow_always"]
    await editor.say("Pay.")
    assert [each.title for each in editor.asked] == [f"pay(amount={n})" for n in (1, 2, 3)]
    assert [editor.shown(f"pay(amount={n})").count("paid") for n in (1, 2, 3)] == [1, 0, 1]
    assert "paid 4" in editor.last_told


async def test_a_cancel_needs_no_answer_to_a_permission_request(editor):
    await editor.new(python("pay(1)"))
    turn = asyncio.create_task(editor.say("Pay."))
    await editor.until(lambda: editor.asked)
    await editor.agent.cancel(session_id=editor.id)
    assert await turn == "cancelled"
    assert "Not made" in editor.shown("pay(amount=1)")


def edit(path, search, replace):
    return f"{path}\n```\n<<<<<<< SEARCH\n{search}=======\n{replace}>>>>>>> REPLACE\n```\n"


async def test_a_session_is_listed_replayed_and_resumed(editor):
    old = "".join(f"line {n}\n" for n in range(30))
    (editor.folder / "a.txt").write_text(old)
    effect = python("n = 5\n_ = open('ran', 'a').write('x')")
    await editor.new(edit("a.txt", "line 20\n", "twenty\n") + effect, "Done.")
    await editor.say("Edit.", schema.ImageContentBlock(data=PNG, mime_type="image/png"))
    [diff] = editor.content("Edit a.txt")
    assert diff["path"] == str(editor.folder / "a.txt")
    assert (diff["oldText"], diff["newText"]) == (old, old.replace("line 20", "twenty"))
    live, where = editor.statuses, {"cwd": str(editor.folder), "session_id": editor.id}
    await editor.agent.close_session(session_id=editor.id)
    [listed] = (await editor.agent.list_sessions(cwd=str(editor.folder))).sessions
    assert (listed.session_id, listed.title) == (editor.id, "Edit. [image 1]")

    editor.clear()
    await editor.agent.load_session(**where, mcp_servers=[])
    assert editor.words("user_message_chunk") == "Edit. [image 1][image]"
    assert editor.statuses == live and editor.content("Edit a.txt") == [diff]
    assert editor.words().strip().endswith("Done.") and (editor.folder / "ran").read_text() == "x"

    editor.clear()
    await editor.agent.resume_session(**where)
    editor.model.replies.append(python("final_answer(n)"))
    await editor.say("And n?")
    assert editor.words() == "5"
    with pytest.raises(RequestError, match="Open that folder"):
        await editor.agent.load_session(cwd="/", session_id=editor.id, mcp_servers=[])


async def test_prompts_carry_images_files_and_links(editor):
    await editor.new("Seen.")
    unsaved = schema.TextResourceContents(uri=(editor.folder / "a.py").as_uri(), text="x = 1")
    await editor.say(
        "Compare",
        schema.EmbeddedResourceContentBlock(resource=unsaved),
        " with ",
        schema.ResourceContentBlock(uri=(editor.folder / "my é.py").as_uri() + "#L2", name="b"),
        ", and",
        schema.ImageContentBlock(data=PNG, mime_type="image/png"),
    )
    words, image = editor.model.requests[-1].body["messages"][-1]["content"]
    assert words["text"].startswith("Compare `a.py` with `my é.py` (L2), and [image 1]\n")
    assert "x = 1" in words["text"] and image["image_url"]["url"].endswith(PNG)


async def test_the_editors_mcp_servers_become_functions(editor):
    harbour = schema.McpServerStdio(name="h", command=sys.executable, args=[str(HARBOUR)], env=[])
    missing = schema.McpServerStdio(name="gone", command="/no/such/program", args=[], env=[])
    code = "chart()\nfinal_answer(tide_height('Oban')['metres'])"
    await editor.new(python(code), servers=[harbour, missing])
    await editor.say("The tide?")
    assert "'gone' did not start" in editor.words() and editor.words().endswith("\n\n2.5")
    assert editor.content("chart()")[-1]["content"]["type"] == "image"


async def test_errors_name_their_mend_and_lose_nothing(editor):
    agent = editor.agent
    await editor.new(HttpError(401, "Bad key."), *[python(f"print({n})") for n in range(6)])
    sound = schema.AudioContentBlock(data=PNG, mime_type="audio/wav")
    for request, message in [
        (agent.new_session(cwd="here", mcp_servers=[]), "absolute path"),
        (agent.new_session(cwd=str(editor.folder / "no"), mcp_servers=[]), "is not a folder"),
        (agent.load_session(cwd="/", session_id="xyz", mcp_servers=[]), "no conversation 'xyz'"),
        (agent.prompt(session_id="xyz", prompt=[text("Hi.")]), "not open"),
        (agent.list_sessions(cursor="xyz"), "cursor is unknown"),
        (editor.say(" "), "empty"),
        (editor.say(sound), "no audio"),
        (editor.say(schema.ImageContentBlock(data=PNG, mime_type="image/tiff")), "Send PNG"),
        (editor.say("Hi."), "Bad key|OPENAI_API_KEY"),
    ]:
        with pytest.raises(RequestError, match=message):
            await request
    assert await editor.say("Loop.") == "max_turn_requests"
    assert "The limit of 6 steps" in editor.words()


async def test_native_calls_plans_roles_and_a_signal(tmp_path):
    (tmp_path / "a.txt").write_text("one\ntwo\n")
    async with started(tmp_path, "--protocol", "native", "--plan", "--ask", "edit_file") as editor:
        await editor.new(
            call("update_plan", steps=["Look", "Edit", "Tell"], done=1),
            call("interpreter", task="Add."),
            call("run_code", code="print(1 + 1)"),
            "It is 2.",
            call("edit_file", path="a.txt", search="two\n", replace="2\n"),
            ["Editing is done", STALL],
        )
        editor.choices = ["allow_once"]
        turn = asyncio.create_task(editor.say("Go."))
        await editor.until(lambda: "Editing is done" in editor.words())
        [plan] = [each["entries"] for each in editor.updates if each["sessionUpdate"] == "plan"]
        assert [each["status"] for each in plan] == ["completed", "in_progress", "pending"]
        assert "2" in editor.shown("interpreter: print(1 + 1)")
        assert editor.words("agent_thought_chunk") == "It is 2."
        [preview] = editor.asked[0].content
        assert (preview.old_text, preview.new_text) == ("one\ntwo\n", "one\n2\n")
        assert editor.content("Edit a.txt")[0]["newText"] == "one\n2\n"
        editor.process.send_signal(signal.SIGTERM)
        await editor.process.wait()
        with pytest.raises(ConnectionError):
            await turn
    assert Log().summary(editor.id).status == "cut"


async def test_a_worlds_observations_and_score_are_shown(tmp_path):
    editor = Editor(tmp_path, None)
    agent = Agent(ScriptedModel(python("go(3)")), env=Corridor, workspace=tmp_path)
    session = Session(editor, agent, tmp_path, resume="")
    await session.open()
    try:
        assert await session.prompt("Go.", []) == "end_turn"
    finally:
        await session.close()
    assert [title for title, _ in editor.statuses] == ["Observation", "go(3)", "Observation"]
    words, picture = (each["content"] for each in next(iter(editor.cards.values()))["content"])
    assert "You are in room 0." in words["text"] and picture["data"] == PNG
    assert "Succeeded in corridor." in editor.words()


async def test_a_config_file_that_turns_the_log_off_offers_no_past_sessions(tmp_path):
    (tmp_path / "quiet.toml").write_text("log = false")
    hello = await Server(Settings(config=tmp_path / "quiet.toml")).initialize()
    assert not hello.agent_capabilities.load_session


async def test_a_person_who_runs_it_by_hand_is_told_what_it_is_for():
    ran = subprocess.run(COMMAND, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (2, "") and "docs/editors.md" in ran.stderr
