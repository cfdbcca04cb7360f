import errno
import os
import random
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest

from midstream.errors import MidstreamError
from midstream.store import history, scan
from midstream.store.undo import Report, Snapshot, TaskRef, originals, redo, rewind, undo


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work/d/empty").mkdir(parents=True)
    for name in ("a", "b", "d/c"):
        (tmp_path / "work" / name).write_text(name)
    return tmp_path / "work"


@contextmanager
def task(work):
    snapshot, warnings = Snapshot.take(work), []
    yield warnings
    warnings += snapshot.finish()


def state(folder):
    def content(path):
        return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

    return {path: (path.lstat().st_mode, content(path)) for path in folder.rglob("*")}


def test_every_kind_of_change_is_taken_back(work):
    (work / "link").symlink_to("a")
    (work / os.fsdecode(b"odd \xff\n")).write_text("odd")
    before = state(work)
    with task(work) as warnings:
        (work / "a").write_text("A")
        (work / "b").chmod(0o755)
        shutil.rmtree(work / "d")
        (work / "d").write_text("now a file")
        (work / "link").unlink()
        (work / "link/deep").mkdir(parents=True)
        (work / os.fsdecode(b"odd \xff\n")).rename(work / "link/deep/new")
        os.mkfifo(work / "pipe")
    report = undo(work)
    assert state(work) == before
    assert report == Report(
        restored=["a", "b", "d", "d/c", "d/empty", "link", "odd \udcff\n"],
        removed=["link/deep", "link/deep/new", "pipe"],
    )
    assert warnings == []
    assert not undo(work)


def test_the_users_later_changes_stay(work):
    with task(work):
        (work / "new").mkdir()
        for name in ("a", "b", "new/its"):
            (work / name).write_text("task")
        (work / "d/c").unlink()
    for name in ("a", "d/c", "new/mine"):
        (work / name).write_text("mine")
    assert undo(work) == Report(["b"], ["new/its"], left_alone=["a", "d/c", "new"])
    assert [(work / name).read_text() for name in ("a", "d/c", "new/mine")] == ["mine"] * 3


def test_undo_goes_back_a_task_at_a_time_past_those_that_changed_nothing(work):
    for text in ("1", "2", "2"):
        with task(work):
            (work / "a").write_text(text)
    for text in ("1", "a"):
        assert undo(work).restored == ["a"]
        assert (work / "a").read_text() == text


def test_git_environments_and_caches_are_not_touched(work):
    names = [".git/HEAD", "d/node_modules/x", "env/pyvenv.cfg", "__pycache__/a.pyc"]
    for name in names:
        (work / name).parent.mkdir()
        (work / name).write_text("old")
    with task(work) as warnings:
        for name in names:
            (work / name).write_text("new")
    assert undo(work) == Report(unscanned=[".git", "d/node_modules", "env"])
    assert ([(work / name).read_text() for name in names], warnings) == (["new"] * 4, [])


def test_no_link_is_followed(work, private_home):
    outside = work.parent / "outside"
    outside.mkdir()
    (outside / "canary").write_text("canary")
    (work / "out").symlink_to(outside)
    os.link(outside / "canary", work / "hard")
    before = state(outside)
    with task(work):
        (work / "d/c").unlink()
    shutil.rmtree(work / "d")
    (work / "d").symlink_to(outside)
    assert undo(work) == Report(left_alone=["d/c"])
    assert state(outside) == before
    assert b"canary" not in [path.read_bytes() for path in private_home.glob("undo/*/objects/*")]


def test_a_file_over_the_size_is_warned_of_when_it_changes(work, monkeypatch):
    monkeypatch.setattr(scan, "LARGEST_FILE", 5)
    for name in ("big", "idle"):
        (work / name).write_text("x" * 6)
    with task(work) as warnings:
        for name in ("a", "big", "new"):
            (work / name).write_text("y" * 7)
    assert [warning.split(".")[0] for warning in warnings] == [
        "Undo cannot take back the changes to big"
    ]
    assert undo(work) == Report(["a"], ["new"], not_covered=["big"])


@pytest.mark.parametrize(("bound", "value"), [("MOST_ENTRIES", 5), ("MOST_BYTES", 2)])
def test_what_a_bound_left_out_is_never_taken_for_new(work, monkeypatch, bound, value):
    with monkeypatch.context() as patch:
        patch.setattr(scan, bound, value)
        snapshot = Snapshot.take(work)
    (work / "a").write_text("A")
    assert "only part" in snapshot.finish()[0]
    report = undo(work)
    assert (report.restored, report.removed) == (["a"], [])
    assert (work / "d/c").exists()


def test_an_unchanged_workspace_is_not_read_again(work, monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: int((time.time() + 5) * 1e9))
    Snapshot.take(work).finish()
    monkeypatch.delattr(scan, "read_in")
    assert Snapshot.take(work).finish() == []


def test_old_tasks_and_their_copies_are_pruned(work, private_home, monkeypatch):
    monkeypatch.setattr(history, "MOST_TASKS", 2)
    (stale := private_home / "undo/stale").mkdir(parents=True)
    os.utime(stale, (0, 0))
    for text in "12345":
        with task(work):
            (work / "a").write_text(text)
    kept = {path.read_text() for path in private_home.glob("undo/*/objects/*")}
    assert (kept, stale.exists()) == ({"3", "4", "5", "b", "d/c"}, False)
    assert [bool(undo(work)) for _ in range(3)] == [True, True, False]


def test_a_damaged_copy_is_not_restored(work, private_home):
    with task(work):
        (work / "a").write_text("A")
    for path in private_home.glob("undo/*/objects/*"):
        path.write_text("")
    assert undo(work) == Report(not_covered=["a"])


@pytest.mark.parametrize("another_task_first", [False, True])
def test_a_killed_task_is_undone_up_to_its_death(work, private_home, another_task_first):
    program = "from midstream.store.undo import *; s = Snapshot.take('.'); print(); input()"
    command = [sys.executable, "-uc", program]
    with subprocess.Popen(command, cwd=work, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as host:
        host.stdout.readline()
        (work / "d/c").unlink()
        for name in ("a", "b", "its"):
            (work / name).write_text("task")
        with pytest.raises(MidstreamError, match="running"):
            undo(work)
        [heart] = private_home.glob("undo/*/tasks/*.lock")
        while heart.stat().st_mtime <= (work / "its").stat().st_ctime:
            time.sleep(0.02)
        host.kill()
    time.sleep(2 * history.HEARTBEAT)
    for name in ("b", "mine"):
        (work / name).write_text("mine")
    if another_task_first:
        Snapshot.take(work).finish()
    assert undo(work) == Report(["a", "d/c"], ["its"], left_alone=["b", "mine"])
    assert [(work / name).read_text() for name in ("a", "b", "mine")] == ["a", "mine", "mine"]


def test_every_running_task_has_a_heartbeat(work, private_home):
    for _ in range(2):  # The second time, after the thread may have ended.
        with task(work), task(work / "d"):
            first, second = private_home.glob("undo/*/tasks/*.lock")
            os.utime(first, (0, 0))
            os.utime(second, (0, 0))
            while not (first.stat().st_mtime and second.stat().st_mtime):
                time.sleep(0.01)
        time.sleep(2 * history.HEARTBEAT)


def test_files_too_big_to_copy_are_moved_back(work, monkeypatch):
    monkeypatch.setattr(scan, "LARGEST_FILE", 0)
    (work / "d/node_modules").mkdir()
    (work / "d/node_modules/x").write_text("x")
    before = state(work)
    with task(work) as warnings:
        for source, target in ("a", "spare"), ("b", "a"), ("spare", "b"), ("d", "photos"):
            (work / source).rename(work / target)
    after, report = state(work), undo(work)
    assert (state(work), warnings, report.is_complete) == (before, [], True)
    assert report.moved["d/c"] == "photos/c"
    assert redo(work).is_complete and state(work) == after


def test_a_file_stays_when_its_old_place_is_taken(work, monkeypatch):
    monkeypatch.setattr(scan, "LARGEST_FILE", 0)
    with task(work):
        (work / "a").rename(work / "d/a")
    (work / "a").write_text("mine")
    assert undo(work) == Report(left_alone=["a", "d/a"])
    assert (work / "d/a").read_text() == "a"


@pytest.mark.parametrize("same_disk", [True, False])
def test_random_tasks_are_undone_and_redone(work, monkeypatch, same_disk):
    def no_link(*_, **__):
        raise OSError(errno.EXDEV, "another disk")

    if not same_disk:
        monkeypatch.setattr(os, "link", no_link)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    chance, states = random.Random(same_disk), [state(work)]
    while len(states) < 12:
        with task(work):
            for _ in range(6):
                one, other = (work / chance.choice(["a", "b", "d", "d/c", "d/a"]) for _ in "12")
                with suppress(OSError):
                    match chance.randrange(6):
                        case 0:
                            one.write_text(str(chance.random()))
                        case 1:
                            shutil.rmtree(one) if one.is_dir() else one.unlink()
                        case 2:
                            one.mkdir()
                        case _:
                            one.rename(other)
        if state(work) != states[-1]:
            states.append(state(work))
    for reverse, expected in (undo, states[-2::-1]), (redo, states[1:]), (undo, states[-2::-1]):
        for each in expected:
            assert reverse(work).is_complete
            assert state(work) == each


def test_the_trash_keeps_what_undo_removes_for_a_time(work, monkeypatch):
    monkeypatch.setattr(scan, "LARGEST_FILE", 5)
    with task(work):
        for name in "a", "d/new":
            (work / name).write_text("too big to copy")
    [trash] = undo(work).trash
    assert [(trash / name).read_text() for name in ("a", "d/new")] == ["too big to copy"] * 2
    (work / "a").write_text("mine")
    assert redo(work) == Report(["d/new"], left_alone=["a"])
    assert (trash / "a").exists() and not redo(work)
    os.utime(trash.parent, (0, 0))
    undo(work)
    assert not trash.exists()


def test_undo_stops_at_a_task_that_changed_only_what_it_cannot_see(work):
    (work / "node_modules/deep").mkdir(parents=True)
    with task(work):
        (work / "a").write_text("A")
    with task(work):
        (work / "node_modules/deep/x").write_text("x")
    time.sleep(0.02)  # File times are coarse.
    with task(work):
        pass
    assert undo(work) == Report(unscanned=["node_modules"])
    assert (work / "a").read_text() == "A"
    assert undo(work).restored == ["a"]


def test_rewind_takes_back_one_conversations_later_tasks(work, monkeypatch):
    monkeypatch.setattr(history, "MOST_TASKS", 3)
    for conversation, sequence, name in ("x", 1, "a"), ("x", 5, "a"), ("y", 6, "b"), ("x", 9, "e"):
        snapshot = Snapshot.take(work, TaskRef(conversation, sequence))
        (work / name).write_text(str(sequence))
        snapshot.finish()
        assert snapshot.files == [name]
    assert originals(work, "x") == {"a": b"1", "e": None}  # Its first task has been dropped.
    assert rewind(work, TaskRef("x", 5)) == Report(["a"], ["e"])
    assert [(work / name).read_text() for name in "ab"] == ["1", "6"]
    assert rewind(work, TaskRef("x", 1)) == Report(too_old=True)


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
class TestGit:
    @pytest.fixture
    def sh(self, work):
        names = {f"GIT_{a}_{b}": "x" for a in ("AUTHOR", "COMMITTER") for b in ("NAME", "EMAIL")}
        env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **names}

        def sh(script):
            return subprocess.check_output(["sh", "-ec", script], cwd=work, env=env, text=True)

        sh("git init -qb main; git add .; git commit -qm one; git branch old; echo mine >> b")
        return sh

    @pytest.mark.parametrize(
        "script",
        [
            "echo A > a; git commit -qam two",
            "git branch -qD old",
            "git add b; git update-index --index-version 4",
            "git switch -qc x/y; git commit -am 2; git tag -am v v; git branch -D old; git gc -q",
        ],
    )
    def test_refs_head_and_the_index_go_back(self, work, sh, script):
        look = "git show-ref --head; git status -sb; git fsck --no-dangling --no-progress"
        before = sh(look)
        with task(work):
            sh(script)
        after = sh(f"touch d/c; {look}")
        assert undo(work).is_complete and sh(look) == before
        assert redo(work).is_complete and sh(look) == after

    def test_what_cannot_go_back_is_named(self, work, sh):
        with task(work):
            sh("git commit -qam two")
        sh("git commit -qm mine --allow-empty")
        assert undo(work) == Report(left_alone=[".git/index", ".git/refs/heads/main"])
        sh("git branch lone $(git commit-tree -m lone HEAD^{tree})")
        with task(work):
            sh("git branch -qD lone; git gc -q --prune=now")
        assert undo(work) == Report(not_covered=[".git/refs/heads/lone"])

    def test_a_ref_cannot_name_another_file(self, work, sh):
        head = sh("git rev-parse HEAD").strip()
        (work / ".git/packed-refs").write_text(f"{head} refs/heads/../../../../outside\n")
        with task(work):
            (work / ".git/packed-refs").unlink()
        assert not undo(work) and not (work.parent / "outside").exists()
