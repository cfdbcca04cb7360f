"""What the code leaves open or running: at a task's end, at the exit, and after a rollback."""

import gzip
import sqlite3
import sys
import zipfile
from contextlib import closing

import pytest

from midstream.kernel import client
from tests.kernel.driver import Run, failure, shown

linux = pytest.mark.skipif(sys.platform != "linux", reason="Only Linux keeps a standby.")


async def crash(kernel, code):
    outcome = (await Run(kernel)(f"{code}\nimport os; os._exit(1)")).outcome
    assert outcome.status == "died"
    return outcome.recovery


async def test_the_kernel_exits_as_cpython_does(kernel, tmp_path):
    code = """
        import atexit, gzip, pathlib, threading, time, zipfile
        packed = gzip.open("rows.gz", "wt"); packed.write("row")
        archive = zipfile.ZipFile("all.zip", "w"); archive.writestr("a", "zipped")
        log = open("log", "w")
        class Last:
            def __del__(self): log.write("del")
        last = Last()
        atexit.register(log.write, "atexit ")
        def work():
            threading.main_thread().join()
            log.write("thread ")
        threading.Thread(target=work).start()
    """
    await shown(kernel, code)
    await kernel.close()
    assert (tmp_path / "log").read_text() == "thread atexit del"
    assert gzip.decompress((tmp_path / "rows.gz").read_bytes()) == b"row"
    assert zipfile.Path(tmp_path / "all.zip", "a").read_text() == "zipped"


async def test_the_exit_is_bounded_and_flushes_first(kernel, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "EXIT_SECONDS", 1)
    await shown(kernel, "import atexit, time\natexit.register(time.sleep, 1000)")
    await shown(kernel, "file = open('a', 'w'); file.write('kept')")
    await kernel.close()
    assert (tmp_path / "a").read_text() == "kept"


async def test_a_flush_that_fails_says_so(kernel):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (2, 2))
        file = open("a.txt", "w"); file.write("too long")
    """
    await shown(kernel, code)
    assert await kernel.flush() == "a.txt could not be written: File too large."


@linux
@pytest.mark.parametrize("mode", ["wal", "delete"])
async def test_a_rollback_keeps_what_was_committed(kernel, tmp_path, mode):
    setup = f"""
        import sqlite3
        db, other = sqlite3.connect("a.db"), sqlite3.connect("b.db")
        db.executescript("pragma journal_mode = {mode}; pragma cache_size = 5; create table t(x)")
        other.executescript("pragma journal_mode = {mode}; create table t(x)")
        def add(db, n): db.executemany("insert into t values (?)", [["x" * 99]] * n)
        add(db, 1000); add(other, 5)
    """
    await shown(kernel, setup)
    told = await crash(kernel, "add(db, 9000); db.commit(); db.execute('update t set x = 1')")
    assert "Open them again: a.db (db)." in told
    assert "closed database" in (await failure(kernel, "add(db, 1)")).error
    await shown(kernel, "db = sqlite3.connect('a.db'); add(db, 1); db.commit(); other.commit()")
    for name, rows in (("a.db", 10_001), ("b.db", 5)):
        with closing(sqlite3.connect(tmp_path / name)) as db:
            assert db.execute("select count(*) from t where x != 1").fetchall() == [(rows,)]
            assert db.execute("pragma integrity_check").fetchall() == [("ok",)]


@linux
async def test_a_rollback_writes_nothing_twice_and_skips_no_row(kernel, tmp_path):
    (tmp_path / "rows").write_text("row\n" * 100_000)
    setup = """
        import fcntl, tempfile
        moved, idle, rows = open("moved", "a"), open("idle", "w"), open("rows")
        nameless = tempfile.TemporaryFile(buffering=0); nameless.write(b"abc"); nameless.seek(1)
        moved.write("once"); idle.write("once"); next(rows); fcntl.flock(idle, fcntl.LOCK_EX)
    """
    await shown(kernel, setup)
    told = await crash(kernel, "moved.flush(); rows.read(); nameless.read()")
    assert "Open them again: moved (moved)." in told
    code = "moved.closed, len(list(rows)), nameless.read()"
    assert await shown(kernel, code) == "(True, 99999, b'bc')\n"
    code = "fcntl.flock(open('idle'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    assert "BlockingIOError" in (await failure(kernel, code)).error
    await kernel.close()
    assert (tmp_path / "moved").read_text() == (tmp_path / "idle").read_text() == "once"


@linux
async def test_the_standby_holds_nothing_that_the_code_has_closed(kernel):
    setup = """
        import fcntl, os, subprocess
        locked = open("lock", "w"); fcntl.flock(locked, fcntl.LOCK_EX)
        script = open("run", "w"); script.write("#!/bin/sh\\necho ran"); os.chmod("run", 0o755)
    """
    await shown(kernel, setup)
    code = """
        locked.close(); fcntl.flock(open("lock"), fcntl.LOCK_EX | fcntl.LOCK_NB)
        script.close(); subprocess.run("./run");
    """
    assert await shown(kernel, code) == "ran\n"


JOBS = """
    import concurrent.futures as cf, multiprocessing.pool, threading, time
    open("ticks", "w").close()  # A job may be stopped before its first tick.
    def job(n):
        print("go")
        while True:
            with open("ticks", "a") as file: file.write(".")
            time.sleep(0.01)
    def ticking():
        time.sleep(0.1); before = len(open("ticks").read()); time.sleep(0.1)
        return len(open("ticks").read()) > before
"""


async def test_an_interrupt_stops_the_jobs_of_pools_and_threads(kernel):
    await shown(kernel, JOBS)
    for code in (
        "with cf.ThreadPoolExecutor(2) as pool: list(map(pool.submit, [job] * 9, range(9)))",
        "pool = cf.ThreadPoolExecutor(2); list(pool.map(job, range(9)))",
        "thread = threading.Thread(target=job, args=[1]); thread.start(); thread.join()",
        "multiprocessing.pool.ThreadPool(2).map(job, range(9))",
    ):
        outcome = (await Run(kernel).interrupting(code)).outcome
        assert (outcome.status, "stopped too" in outcome.recovery) == ("interrupted", True), code
        assert await shown(kernel, "ticking()") == "False\n", code
    assert await shown(kernel, "pool.submit(abs, -1).result()") == "1\n"


async def test_a_stopped_task_stops_its_own_threads_only(kernel):
    await shown(kernel, JOBS)
    await shown(kernel, "def serve():\n    while True: time.sleep(0.01)")
    await shown(kernel, "server = threading.Thread(target=serve, daemon=True); server.start()")
    assert await kernel.flush() == ""
    code = "pool = cf.ThreadPoolExecutor(1); jobs = [pool.submit(job, n) for n in range(3)]"
    await shown(kernel, f"{code}\nwhile not jobs[0].running(): time.sleep(0.01)\ntime.sleep(0.05)")
    assert "(1 running, 2 queued)" in await kernel.flush(stop=True)
    assert await shown(kernel, "ticking(), server.is_alive()") == "(False, True)\n"
