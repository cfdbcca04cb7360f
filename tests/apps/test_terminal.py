"""The chat, driven by Textual's pilot, on a real kernel."""

import asyncio
import base64
from contextlib import asynccontextmanager

import pytest
from textual import events

from midstream import Agent, tool
from midstream.apps.setup import Setup
from midstream.apps.terminal.app import ChatApp
from midstream.apps.terminal.session import RETRY, Session
from midstream.messages import Image, Usage
from midstream.models import ModelError, ScriptedModel
from midstream.store.log import Log
from tests.apps.corridor import Corridor
from tests.support.agents import python
from tests.support.loopback import Loopback

EDIT = "a.txt\n```\n<<<<<<< SEARCH\n{}\n=======\nnew\n>>>>>>> REPLACE\n```\n"


def never():
    return asyncio.Event().wait()


class Person:
    def __init__(self, pilot):
        self.pilot, self.app, self.session = pilot, pilot.app, pilot.app.session

    @property
    def screen(self):
        return "\n".join(row.text.rstrip() for row in self.app.screen._compositor.render_strips())

    def press(self, *keys):
        """Not `pilot.press`, which waits for the process to fall idle after each key."""
        for key in keys:
            self.app.post_message(events.Key(key, key if len(key) == 1 else None))

    def say(self, text):
        self.press(*text, "enter")

    async def until(self, condition):
        for _ in range(3000):
            if condition():
                return
            await asyncio.sleep(0.02)
        pytest.fail(f"It never happened. The screen:\n{self.screen}")

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.screen for text in texts))

    async def does(self, text, *results):
        self.say(text)
        await self.sees(*results)
        await self.until(lambda: not self.session.busy)


@asynccontextmanager
async def chatting(workspace, model, *, resume=False, size=(100, 50), **options):
    app = ChatApp(Session(Setup(Agent(model, workspace=workspace, **options), resume)))
    async with app.run_test(size=size) as pilot:
        person = Person(pilot)
        await person.sees("/help")
        yield person


def told(model, request=-1):
    return "\n".join(message.text for message in model.requests[request].messages)


async def test_escape_cuts_and_the_correction_goes_on_with_state_intact(tmp_path):
    code = "```python\nimport time\nx = 41\ntime.sleep(600)\nopen('late', 'w')\ny = "
    model = ScriptedModel(
        [code, never], [python("print(x + 1)")], ["It is **42**.", Usage(1200, 30, cost=0.5)]
    )
    async with chatting(tmp_path, model) as person:
        person.say("Go")
        await person.sees("✓ │ x = 41", "▶ │ time.sleep(600)", "○ │ open(", "Esc cut")
        person.say("Add one")
        await person.sees("queued: Add one")
        person.press("escape")
        await person.sees("■ │ time.sleep(600)", "open('late', 'w')  (skipped)", "y =   (skipped)")
        await person.sees("Cut.", "❯ Add one")
        assert len(model.requests) == 1
        await person.does(" to x", "┆ 42", "It is 42.", "$0.5000", person.session.chat.backend)
    assert model.requests[1].messages[-1].text == "Add one to x"
    assert not (tmp_path / "late").exists()


async def test_queued_text_follows_and_one_key_retries(tmp_path):
    release = asyncio.Event()
    model = ScriptedModel(
        ["One.", release.wait], ModelError("No key."), ["Thr", never], "Four.", "Five."
    )
    async with chatting(tmp_path, model, code=False) as person:
        person.say("first")
        await person.sees("One.")
        person.say("second")
        person.say("third")
        await person.sees("queued: second", "queued: third")
        release.set()
        await person.sees("✗ No key.", "Ctrl+R retry")
        assert person.app.prompt.text == "third"
        person.press("ctrl+r")
        await person.sees("Thr")
        person.press("ctrl+r")
        await person.sees("Cut.", "Four.")
    assert [r.messages[-1].text for r in model.requests] == ["first", "second", RETRY, RETRY]


async def test_approvals_take_one_key_but_never_one_meant_for_a_draft(tmp_path):
    sent, release = [], asyncio.Event()

    @tool(approve=True)
    def mail(to: str) -> None:
        """Send a mail."""
        sent.append(to)

    model = ScriptedModel(
        [release.wait, python("mail('a')\nmail('b')")], python("mail('c')\nmail('d')"), "Sent."
    )
    async with chatting(tmp_path, model, tools=[mail]) as person:
        person.say("Go")
        person.press(*"sa")
        await person.sees("❯ sa")
        release.set()
        await person.sees("Call mail?", 'to: "a"', "Tab answer")
        person.press("y")
        await person.sees("❯ say")
        assert not sent
        person.press("tab")
        await person.sees("y yes")
        for key, following in [("y", 'to: "b"'), ("n", 'to: "c"'), ("a", "Sent.")]:
            await person.until(lambda: person.session.questions)
            person.app.set_focus(person.app.approval)
            person.press(key)
            await person.sees(following)
        assert sent == ["a", "c", "d"] and "Not made." in person.screen


async def test_stepping_asks_before_each_statement_but_not_before_ones_own(tmp_path):
    model = ScriptedModel(python("a = 1\nb = 2\nc = 3"), python("d = 4\ne = 5"), "Done.")
    async with chatting(tmp_path, model) as person:
        await person.does("/step", "Step-through is on")
        await person.does("> mine = 6 * 7; mine", "┆ 42")
        await person.does("!echo from $((1 + 1)) shells", "┆ from 2 shells")
        person.say("Go")
        await person.sees("? │ a = 1", "Run this?", "y yes")
        person.press("y")
        await person.sees("✓ │ a = 1", "? │ b = 2", "y yes")
        person.press("escape")
        await person.sees("b = 2  (skipped)", "Cut.")
        await person.does("/variables", "mine  int")
        assert list(await person.session.chat.variables()) == ["mine", "a"]
        person.say("On")
        await person.sees("? │ d = 4", "y yes")
        person.press("a")
        await person.sees("✓ │ e = 5", "Done.")
        assert not person.session.stepping
    assert "mine = 6 * 7" in told(model, 0)


async def test_edits_show_as_diffs_and_undo_tells_the_model(tmp_path):
    (tmp_path / "a.txt").write_text("old\n")
    model = ScriptedModel(EDIT.format("absent"), EDIT.format("old"), "Edited.", "Noted.")
    async with chatting(tmp_path, model, ask=["edit_file"]) as person:
        person.say("Go")
        await person.sees("This edit was not made.", "Edit a.txt?", "│ - old", "y yes")
        person.press("y")
        await person.sees("a.txt  +1 -1", "  - old", "  + new", "Edited.")
        await person.does("/undo", "Restored a.txt")
        await person.does("And?", "Noted.")
    assert (tmp_path / "a.txt").read_text() == "old\n"
    assert "Restored a.txt" in told(model)


async def test_roles_nest_and_a_model_can_be_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    inner = ScriptedModel(python("final_answer(6 * 7)"))
    scout = Agent(inner, name="scout", description="Finds things.")
    model = ScriptedModel(python("x = scout('Look')"), "Found.")
    async with chatting(tmp_path, model, tools=[scout]) as person:
        await person.does("Go", "✓ scout", "┃ ❯ Look", "┃ ✓ │ final_answer(6 * 7)", "┃ ● 42")
        await person.does("/tools", "scout  Finds things.")
        await person.does("/model nonsense", "names no provider")
        with Loopback(python("final_answer(x + 1)")) as server:
            await person.does(f"/model openai-chat:toy {server.url}", "is now openai-chat:toy")
            await person.does("Add one", "● 43")


async def test_a_past_conversation_comes_back_with_its_transcript_and_prompts(tmp_path):
    async with chatting(tmp_path, ScriptedModel(python("x = 7"), "Kept.")) as person:
        await person.does("Keep seven", "Kept.")
    async with chatting(tmp_path, ScriptedModel()) as person:
        await person.does("/resume zzz", "There is no conversation 'zzz'")
        await person.does("/resume", "Keep seven", Log().latest(tmp_path)[:8])
        person.press("enter")
        await person.sees("❯ Keep seven", "✓ │ x = 7", "Kept.")
        await person.does("> x * 6", "┆ 42")
        assert person.app.prompt.earlier[0] == "Keep seven"


async def test_another_workspaces_conversation_is_not_resumed_here(tmp_path):
    (there := tmp_path / "there").mkdir()
    id = (await Agent(ScriptedModel("Hi."), workspace=there, code=False).arun("Hi")).conversation
    async with chatting(tmp_path, ScriptedModel(), code=False, size=(250, 30)) as person:
        await person.does(f"/resume {id[:8]}", f"Its files are in {there}")
        assert person.session.chat.id != id


async def test_a_world_is_shown_and_a_new_conversation_gets_its_own(tmp_path):
    model = ScriptedModel(python("go(3)"))
    async with chatting(tmp_path, model, env=Corridor) as person:
        await person.does("Go", "Reach room 3.", "You are in room 0.", "Succeeded in corridor.")
        await person.does("/new", "A new conversation")
        await person.does("/tools", "Walk on.")


async def test_a_conversation_that_cannot_open_ends_the_chat_with_the_reason(tmp_path):
    app = ChatApp(Session(Setup(Agent(ScriptedModel(), workspace=tmp_path), True)))
    await app.run_async(headless=True)
    assert "no conversation to continue" in str(app.failure)


async def test_the_prompt_has_lines_history_and_mentions(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/my birds.csv").write_bytes(b"\xef\xbb\xbfname\r\nskua\r\n")
    (tmp_path / "plot.png").write_bytes(b"\x89PNG")
    model = ScriptedModel("First.", "Second.")
    async with chatting(tmp_path, model, code=False) as person:
        person.press(*"onx", "backspace", "e", "ctrl+j", *"two\\", "enter")
        await person.does("three", "First.")
        person.press(*"draft", "up")
        await person.until(lambda: person.app.prompt.text == "one\ntwo\nthree")
        person.press("down", *" @BIR")
        await person.sees('@"data/my birds.csv"')
        person.press("tab")
        await person.does("@plot.png, @gone.txt @me", "Second.", "@gone.txt was not attached")
        assert "skua" not in person.screen and "@me was" not in person.screen
        await person.does("/undoo", "Did you mean '/undo'?")
        await person.until(lambda: person.app.prompt.text == "/undoo")
    text, image = model.requests[1].messages[-1].parts
    assert '<file path="data/my birds.csv">\nname\nskua\n</file>' in text.text
    assert image == Image("image/png", base64.b64encode(b"\x89PNG").decode())


async def test_scrolling_holds_its_place_in_a_narrow_window_and_a_drag_copies(tmp_path):
    release = asyncio.Event()
    lines = [f"line {n}.\n" for n in range(200)]
    model = ScriptedModel([*lines[:100], release.wait, *lines[100:]])
    async with chatting(tmp_path, model, code=False, size=(30, 16)) as person:
        person.say("Go")
        await person.sees("line 99.")
        person.press("pageup")
        await person.sees("PgDn more below")
        held = person.screen.split("\n")[:9]
        release.set()
        await person.until(lambda: not person.session.busy)
        await person.pilot.pause()
        assert person.screen.split("\n")[:9] == held
        person.press("ctrl+home")
        await person.sees("❯ Go", "line 0.")
        await person.pilot.mouse_down(person.app.view, (2, 2))
        await person.pilot.hover(person.app.view, (5, 3))
        await person.pilot.mouse_up(person.app.view, (5, 3))
        await person.until(lambda: person.app.clipboard == "line 0.\n  line")
        await person.does("/copy", "line 199.")
        await person.until(lambda: person.app.clipboard == "".join(lines).strip())


async def test_escape_twice_goes_back_to_a_message_with_its_variables(tmp_path):
    codes = "x = 1\nfinal_answer('one')", "x = 2\nfinal_answer('two')", "final_answer(x + 40)"
    model = ScriptedModel(*map(python, codes))
    async with chatting(tmp_path, model) as person:
        await person.does("First.", "one")
        await person.does("Second.", "two")
        person.press("escape", "escape")
        await person.sees("1  Second.", "2  First.")
        person.press("enter")
        await person.until(lambda: person.app.prompt.text.strip() == "Second.")
        await person.does("", "Went back to before: Second.", "41")
    assert "x = 2" not in told(model)


async def test_ask_leaves_the_workspace_alone_and_grants_can_be_taken_back(tmp_path):
    (work := tmp_path / "work").mkdir()
    (data := tmp_path / "data").mkdir()
    model = ScriptedModel(python("open('made', 'w')"), "I could not.", "A summary.")
    async with chatting(work, model, size=(160, 70)) as person:
        await person.does("/ask How would I make it?", "I could not.")
        assert "read-only" in told(model) and not (work / "made").exists()
        await person.does(f"/allow {data}", str(data))
        await person.does("/permissions", "in this conversation")
        await person.does("/permissions revoke 2", "lists no number 2")
        person.app.prompt.clear()
        await person.does("/permissions revoke 1")
        await person.until(lambda: not person.session.conversation.permissions.grants)
        await person.does("/compact", "summarised")
        await person.does("/clear", "A new conversation")


async def test_a_line_typed_meanwhile_reaches_the_next_step(tmp_path):
    typed = asyncio.Event()
    model = ScriptedModel(["```python\n", typed.wait, "print(1)\n```"], "Noted.")
    async with chatting(tmp_path, model) as person:
        person.say("Go.")
        await person.until(lambda: model.requests)
        person.say("In metres.")
        await person.sees("queued: In metres.")
        typed.set()
        await person.sees("Noted.")
    assert "In metres." in told(model, 1) and len(model.requests) == 2
