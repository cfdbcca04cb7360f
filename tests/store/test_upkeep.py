"""Pruning and copying a log, and what PostgreSQL does when it fails."""

import subprocess
import sys
import time
from contextlib import closing

import pytest

from midstream import TEMPORARY, Agent, MidstreamError
from midstream import events as e
from midstream.errors import ConversationBusy
from midstream.models import ScriptedModel
from midstream.store.log import Log
from midstream.store.postgres import PostgresDatabase
from midstream.store.writer import Write
from tests.support.agents import python
from tests.support.command import midstream


def aged(tmp_path, id, days):
    with closing(Log().create(tmp_path, id)) as journal:
        journal.append(e.TaskStarted("x" * 100_000, "m"))
    update = Write(
        "UPDATE conversations SET updated = ? WHERE id = ?", [time.time() - days * 86_400, id]
    )
    Log().database.commit([update])


def test_prune_spares_the_recent_and_the_open(any_store, tmp_path):
    for id, days in {"old": 40, "open": 40, "new": 2}.items():
        aged(tmp_path, id, days)
    with closing(Log().open("open")):
        assert midstream(tmp_path, "log", "prune", "--older-than", "30d").returncode == 0
    assert {each.id for each in Log().conversations()} == {"open", "new"}


FULL_DISK = """
mount -t tmpfs -o size=2m none "$1/disk" && export MIDSTREAM_HOME="$1/disk" || exit 77
"$0" -c '
from midstream.events import TaskStarted
from midstream.store.log import Log
for _ in range(5):
    journal = Log().create(".")
    journal.append(TaskStarted("x " * 50_000, "m"))
    journal.close()
Log().database.checkpoint("TRUNCATE")'
cat /dev/zero >"$1/disk/filler" 2>/dev/null
"$0" -m midstream log prune --older-than 0d && head -c 300000 /dev/zero >"$1/disk/room"
"""


def test_prune_makes_room_on_a_full_disk(tmp_path):
    (tmp_path / "disk").mkdir()
    command = ["unshare", "-rm", "sh", "-c", FULL_DISK, sys.executable, tmp_path]
    if sys.platform != "linux" or subprocess.run([*command[:2], "true"]).returncode:
        pytest.skip("This needs a mount namespace.")
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("This needs a small file system.")
    assert done.returncode == 0 and "5 conversations" in done.stdout, done.stderr


def test_a_copied_conversation_goes_on_with_its_variables(tmp_path, postgres):
    model = ScriptedModel(
        python("big = 'x' * 9_000_000\nfinal_answer(1)"), python("final_answer(len(big))")
    )
    agent, store = Agent(model, workspace=TEMPORARY), postgres.new_database()
    agent.run("Make.", id="a")
    for _ in range(2):
        assert midstream(tmp_path, "log", "copy", "--to", store).returncode == 0
    assert list(Log(store).events("a")) == list(Log().events("a"))
    assert agent.replace(store=store).run("Use.", resume="a").answer == 9_000_000


def test_a_writer_outlives_a_restart_and_cannot_write_once_replaced(tmp_path, postgres):
    log = Log(store := postgres.new_database())
    other = PostgresDatabase(store)
    journal = log.create(tmp_path, "a")
    postgres.crash()
    postgres.start()
    assert other.lock("a") is None
    journal.append(e.StatementStarted("after the restart"))
    other.commit([Write("DELETE FROM writers", [])])
    with closing(other.lock("a")), pytest.raises(ConversationBusy, match="taken"):
        journal.append(e.StatementStarted("too late"))
    assert [event.id for _, event in log.events("a")] == ["after the restart"]


@pytest.mark.parametrize("rest", ["127.0.0.1:{}/missing", "127.0.0.1:{}/a?nonsense", "[bad:{}"])
def test_a_store_that_cannot_open_keeps_its_password_to_itself(postgres, rest):
    with pytest.raises(MidstreamError, match="PostgreSQL") as error:
        Log("postgresql://test:walrus@" + rest.format(postgres.port))
    assert "walrus" not in str(error.value)
