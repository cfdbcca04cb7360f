import asyncio
import json
import math
import signal
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from pydantic import BaseModel

from midstream import events as e
from midstream.errors import ConversationBusy, MidstreamError
from midstream.messages import Call, Image, Message, Text, Usage
from midstream.store import migrations, sqlite
from midstream.store.log import Log

contract = pytest.mark.usefixtures("any_store")
KEY = "sk-test-4f9a1c77e2b04d6a"
PRELUDE = """
import os, resource, signal, sys
from midstream.errors import ConversationBusy, MidstreamError
from midstream.events import *
from midstream.messages import *
from midstream.store.log import Log
journal = Log().create(".")
print(journal.id, flush=True)
"""


def start(program):
    command = [sys.executable, "-c", PRELUDE + program]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def logged(id):
    return [event for _, event in Log().events(id)]


def record(workspace, *events):
    with closing(Log().create(workspace)) as journal:
        for event in events:
            journal.append(event)
    return journal.id


def on_disk(home):
    """Read elsewhere, as closing a database's file here would drop this process's locks."""
    paths = [path for path in home.rglob("*") if path.is_file()]
    return subprocess.run(["cat", *paths], capture_output=True, check=True).stdout


@contract
def test_events_come_back_equal_and_numbering_goes_on(tmp_path):
    parts = (Text("é\0🌊"), Image("image/png", "AA=="), Call("c", "f", {"a": [1, False, None]}))
    events = [e.TextWritten(str(n), roles=("a",), parent="p") for n in range(450)]
    events += [e.MessageAdded(Message("assistant", parts)), e.CallProgressed("c", 0.5)]
    id = record(tmp_path, *events)
    assert list(Log().events(id)) == list(enumerate(events, 1))
    with closing(Log().open(id[:6].upper())) as journal:
        last = e.Notice("again")
        assert journal.append(last) == 453
        assert list(Log().events(id, after=452)) == [(453, last)]
    with pytest.raises(MidstreamError, match="closed"):
        journal.append(last)


@contract
def test_listing_and_searching(tmp_path):
    first = record(
        tmp_path,
        e.TaskStarted("Count the\nSTRAßE rows", "m"),
        e.TaskStarted("inner", "other", roles=("scout",)),
        e.StepEnded(1, "finished", Usage(10, 2, 1), roles=("scout",)),
        e.StepEnded(1, "output", Usage(5, 1, 0, 0.25, estimated=True)),
        e.StepEnded(2, "finished", Usage(1, 1)),
        e.TaskEnded("answered", "100%", Usage()),
    )
    second = record(tmp_path / "b", e.MessageAdded(Message("user", (Text("walrus"),))))
    record(tmp_path)
    log = Log()
    assert [each.id for each in log.conversations()] == [second, first]
    assert log.conversations(limit=1) == [log.summary(second)]
    summary = log.summary(first)
    assert (summary.title, summary.model) == ("Count the STRAßE rows", "m")
    assert (summary.status, summary.usage) == ("answered", Usage(16, 4, 1, 0.25, True))
    for search, found in {"strasse": [first], "%": [first], "WALRUS": [second], "user": []}.items():
        assert [each.id for each in log.conversations(search)] == found
    assert (log.latest(tmp_path / "b/.."), log.latest(tmp_path / "c")) == (first, None)


@contract
def test_an_id_must_name_one_conversation(tmp_path):
    initials = [record(tmp_path)[0] for _ in range(17)]
    with pytest.raises(MidstreamError, match="Several"):
        Log().open(max(initials, key=initials.count))
    for id in ("", "%", "../x", "\udcff"):
        with pytest.raises(MidstreamError, match="no conversation"):
            Log().events(id)


@contract
def test_variables_and_deleting(tmp_path, private_home):
    with closing(Log().create(tmp_path)) as journal:
        assert journal.variables() is None
        journal.append(e.TaskStarted("walrus", "m"))
        journal.save_variables(b"\nwalrus\xff", {"f": "an open file"})
        journal.append(e.Notice("later"))
    with closing(Log().open(journal.id)) as again:
        assert again.variables() == (b"\nwalrus\xff", {"f": "an open file"}, 1, {})
        with pytest.raises(ConversationBusy, match="open elsewhere"):
            Log().delete(journal.id)
    assert [path for path in private_home.iterdir() if path.stat().st_mode & 0o077] == []
    Log().delete(journal.id)
    assert Log().conversations() == []
    assert b"walrus" not in on_disk(private_home)


@pytest.mark.parametrize(
    "last",
    [
        "StatementStarted('s')",
        "CallStarted('c', 'pay', {}, False)",
        "FileEdited('a', '')",
        "TaskEnded('cut', None, Usage())",
    ],
)
@contract
def test_all_up_to_a_commitment_survives_a_kill(last):
    program = f"journal.append(TextWritten('a')); journal.append({last}); os.kill(os.getpid(), 9)"
    with start(program) as writer:
        id = writer.communicate()[0].strip()
    assert writer.returncode == -signal.SIGKILL
    assert [type(event).__name__ for event in logged(id)] == ["TextWritten", last.split("(")[0]]


@contract
def test_one_writer_at_a_time_until_it_is_killed():
    program = "journal.append(TaskStarted('t', 'm')); journal.append(TextWritten('a')); input()"
    with start(program) as writer:
        id = writer.stdout.readline().strip()
        while len(logged(id)) < 2:  # Streamed text is committed with nothing to prompt it.
            time.sleep(0.02)
        assert Log().summary(id).status == "running"
        with pytest.raises(ConversationBusy, match="open elsewhere"):
            Log().open(id)
        writer.kill()
    while Log().summary(id).status == "running":  # A database server notices a moment later.
        time.sleep(0.02)
    assert Log().summary(id).status == "interrupted"
    with closing(Log().open(id)) as journal:
        assert journal.append(e.Notice("back")) == 100_003  # past any that it showed and lost


@contract
def test_conversations_are_found_by_folder_and_tasks_by_their_events(tmp_path):
    first = [e.TaskStarted("t", "m"), e.TaskStarted("r", "m", roles=("r",)), e.TextWritten("a")]
    inside = record(tmp_path / "a" / "b", e.Notice("n"), *first, e.TaskStarted("u", "m"))
    own, _ = record(tmp_path / "a", *first), record(tmp_path / "ab", *first)
    assert {each.id for each in Log().conversations(under=tmp_path / "a")} == {inside, own}
    assert [Log().task_start(inside, number) for number in range(1, 7)] == [None, 2, 2, 2, 5, 5]


@contract
def test_processes_and_threads_write_at_once_to_a_new_log(tmp_path):
    program = "for n in range(100): journal.append(StatementStarted(str(n)))"
    writers = [start(program) for _ in range(4)]
    events = [e.StatementStarted(str(n)) for n in range(100)]
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda _: record(tmp_path, *events), range(4)))
    ids += [writer.communicate()[0].strip() for writer in writers]
    for id in ids:
        assert [event.id for event in logged(id)] == [str(n) for n in range(100)]


def test_a_full_disk_refuses_the_effect_and_loses_nothing():
    program = """
journal.append(TaskStarted("t", "m"))
_, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (1, unlimited))
journal.append(TextWritten("kept"))
for event in CallStarted("c", "pay", {}, False), FileEdited("a", ""):
    try:
        journal.append(event)
    except MidstreamError as error:
        print("Free some space" in str(error))
print(len(list(Log().events(journal.id))))
resource.setrlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
print(journal.append(StatementStarted("s")))
"""
    with start(program) as writer:
        id, *printed = writer.communicate()[0].split()
    assert printed == ["True", "True", "1", "5"]
    kinds = [e.TaskStarted, e.TextWritten, e.CallStarted, e.FileEdited, e.StatementStarted]
    assert [type(event) for event in logged(id)] == kinds


@contract
def test_odd_values_are_stored_as_strict_json(tmp_path):
    class Point(BaseModel):
        x: float

    loop = []
    loop.append(loop)
    answer = {"a\ud800": [math.nan, -math.inf], 1: Point(x=1), "loop": loop, "big": 1 << 20_000}
    id = record(tmp_path, e.CallProgressed("\udfff", math.inf), e.TaskEnded("cut", answer, Usage()))
    progress, end = logged(id)
    assert (progress.id, progress.progress) == ("\ufffd", math.inf)
    assert json.loads(json.dumps(end.answer, allow_nan=False)) == {
        "a\ufffd": ["nan", "-inf"],
        "1": {"x": 1.0},
        "loop": ["…"],
        "big": hex(1 << 20_000),
    }


def test_it_holds_no_keys(tmp_path, private_home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("DATABASE_URL", "postgres://me:hunter2-99@db/x")
    monkeypatch.setenv("OLLAMA_API_KEY", "ollama")
    said = f"Use {KEY} or {KEY}."
    id = record(
        tmp_path,
        e.TaskStarted(f"{KEY} hunter2-99 ollama", "m"),
        e.CallStarted("c", "f", {KEY: [KEY]}, False),
        *(e.TextWritten(said[at : at + 3]) for at in range(0, len(said), 3)),
    )
    task, call, *texts = logged(id)
    assert task.task == Log().summary(id).title == "[redacted] [redacted] ollama"
    assert call.arguments == {"[redacted]": ["[redacted]"]}
    assert "".join(event.text for event in texts) == "Use [redacted] or [redacted]."
    assert KEY.encode() not in on_disk(private_home)


class TestMigrations:
    @pytest.fixture
    def old(self, private_home):
        with start("journal.append(TaskStarted('t', 'm'))") as writer:
            writer.communicate()
        with closing(sqlite3.connect(private_home / "log.db")) as connection:
            yield connection

    def add(self, monkeypatch, *statements):
        monkeypatch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, statements])

    def test_an_old_log_is_brought_up_to_date(self, old, monkeypatch):
        self.add(monkeypatch, "UPDATE conversations SET title = title || '!'")
        assert [each.title for each in Log().conversations()] == ["t!"]
        assert migrations.is_current(old)

    def test_a_failed_migration_changes_nothing(self, old, monkeypatch):
        self.add(monkeypatch, "DROP TABLE events", "nonsense")
        with pytest.raises(MidstreamError):
            Log()
        assert not migrations.is_current(old)
        assert old.execute("SELECT count(*) FROM events").fetchone() == (1,)

    def test_a_newer_format_is_refused(self, old):
        old.execute("PRAGMA user_version = 99")
        with pytest.raises(MidstreamError, match=r"format 99.*Upgrade"):
            Log()


def test_a_file_that_is_no_log_is_named(tmp_path):
    (tmp_path / "log.db").write_text("not a database" * 99)
    with pytest.raises(MidstreamError, match="not a database"):
        Log(tmp_path)


@contract
def test_a_workspaces_tasks_leave_out_roles_and_code_run_by_hand(tmp_path):
    record(tmp_path, e.TaskStarted("too old", "m"))
    record(tmp_path, e.TaskStarted("one", "m"), e.TaskStarted("inner", "m", roles=("scout",)))
    record(tmp_path / "other", e.TaskStarted("elsewhere", "m"))
    record(tmp_path, e.TaskStarted("x = 1", ""), e.TaskStarted("two", "m"))
    assert Log().tasks(tmp_path, conversations=2) == ["one", "two"]


def test_a_busy_log_is_checkpointed_by_no_caller(tmp_path, private_home, monkeypatch):
    monkeypatch.setattr(sqlite, "_COMMITS_BETWEEN_CHECKPOINTS", 1)
    with closing(Log().create(tmp_path)) as journal:
        journal.append(e.TextWritten("walrus"))
        while b"walrus" not in (private_home / "log.db").read_bytes():
            time.sleep(0.01)


async def test_another_writers_lock_does_not_block_the_loop(tmp_path, private_home):
    with closing(Log().create(tmp_path)) as journal:
        with closing(sqlite3.connect(private_home / "log.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            journal.record(e.StatementStarted("a"))
            cancelled, waiting = (asyncio.create_task(journal.commit()) for _ in range(2))
            await asyncio.sleep(0.05)
            assert journal.record(e.StatementStarted("b")) == 2
            cancelled.cancel()
            assert not waiting.done()
        await waiting
        await journal.commit()
        with closing(sqlite3.connect(private_home / "log.db")) as other:
            assert other.execute("SELECT sequence FROM events").fetchall() == [(1,), (2,)]


@contract
def test_a_chosen_id_matches_only_in_full(tmp_path):
    generated = record(tmp_path)
    for id in "ticket-42", "Ticket-42", generated[:3]:
        Log().create(tmp_path, id).close()
        assert Log().resolve(id) == id
    with pytest.raises(MidstreamError, match="no conversation"):
        Log().open("ticket-4")
    with pytest.raises(MidstreamError, match="already"):
        Log().create(tmp_path, "ticket-42")
    for id in "", "../x", "a b", "a" * 129, "a\n":
        with pytest.raises(MidstreamError, match="cannot be a conversation's id"):
            Log().create(tmp_path, id)
