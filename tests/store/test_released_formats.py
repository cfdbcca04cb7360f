"""What a release stored opens, whole, in this one.

`format_1` is the data folder that the first release left after two scripted tasks. Never change it.
"""

import hashlib
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from midstream import Agent, Limits, Sandbox
from midstream.evals.setups import Setup, digest
from midstream.models import ScriptedModel
from midstream.store.log import Log
from tests.support.agents import python
from tests.support.command import midstream

STORED = Path(__file__).parent / "format_1"
PLANNED, NATIVE = "83afbea676e3be95", "92c5541938f26893"


@pytest.fixture(autouse=True)
def workspace(tmp_path, private_home):
    """The stored folder, as if its workspace had been this one."""
    (tmp_path / "notes.txt").write_text("new\n")
    shutil.copytree(STORED, private_home, dirs_exist_ok=True, ignore=lambda *_: ["undo"])
    key = hashlib.sha256(bytes(tmp_path.resolve())).hexdigest()[:32]
    shutil.copytree(STORED / "undo", private_home / "undo" / key)
    with closing(sqlite3.connect(private_home / "log.db")) as database, database:
        database.execute("UPDATE conversations SET workspace = ?", [str(tmp_path.resolve())])
    return tmp_path


def holds(now, then):
    """Whether all that was stored is still there. A later release may add fields."""
    if isinstance(then, dict):
        return all(name in now and holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_every_event_is_read_back_whole():
    address = f"{(STORED / 'log.db').as_uri()}?immutable=1"
    with closing(sqlite3.connect(address, uri=True)) as database:
        rows = database.execute("SELECT conversation, sequence, type, data FROM events").fetchall()
    read = {(id, n): event for id in (PLANNED, NATIVE) for n, event in Log().events(id)}
    assert len(read) == len(rows) == 159
    for id, number, kind, data in rows:
        assert holds(read[id, number].to_dict(), json.loads(data) | {"type": kind})


def test_the_conversations_are_listed(workspace):
    listed = midstream(workspace, "log").stdout
    assert "What do A and B cost?" in listed and "And A alone?" in listed


async def test_a_conversation_resumes_with_its_history_and_variables(workspace):
    model = ScriptedModel(python("final_answer(prices)"))
    result = await Agent(model, workspace=workspace).arun("Again.", resume=PLANNED)
    assert result.answer == {"A": 2.5, "B": 2.5}
    assert model.requests[0].messages[0].text == "What do A and B cost?"


def test_its_edit_is_undone(workspace):
    assert midstream(workspace, "undo").stdout == "Restored notes.txt\n"
    assert (workspace / "notes.txt").read_text() == "old\n"


def test_an_evaluation_of_the_first_release_still_has_the_same_settings():
    sandbox, limits = Sandbox(packages="pandas"), Limits(steps=5)
    setup = Setup(lambda: Agent(ScriptedModel(), sandbox=sandbox, limits=limits))
    assert digest(setup.fingerprint()) == "19e73833ce84dd19"
