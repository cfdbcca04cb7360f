"""The life of a confinement in this process, and the ways to run without a backend."""

import asyncio
import os
import signal
import stat
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from midstream.errors import MidstreamError
from midstream.kernel.sandbox import Sandbox, backends, bubblewrap, confine, landlock, report
from midstream.kernel.sandbox.monitor import rlimits
from midstream.limits import Limits
from tests.sandbox.test_caps import DAEMON, is_locked

WORKING = [name for name, backend in backends.BY_NAME.items() if not backend.obstacle()]
SANDBOXES = {name: Sandbox(backend=name) for name in WORKING}
SANDBOXES["unconfined"] = Sandbox(unconfined=True)
if "bubblewrap" in WORKING:  # This one starts under its monitor instead of beside it.
    SANDBOXES["bubblewrap-network"] = Sandbox(backend="bubblewrap", network=True)
each_sandbox = pytest.mark.parametrize("sandbox", SANDBOXES.values(), ids=SANDBOXES)


@asynccontextmanager
async def confined(sandbox, workspace, notify=print, read=()):
    confinement = await confine(sandbox, workspace, Limits(), notify, read)
    try:
        yield confinement
    finally:
        await confinement.close()


@pytest.fixture
def no_backend(monkeypatch):
    if sys.platform != "linux":
        pytest.skip("needs Linux")
    monkeypatch.setattr(bubblewrap, "_program", lambda: None)
    monkeypatch.setattr(landlock, "abi", lambda: 0)


@each_sandbox
async def test_it_speaks_over_pipes_from_its_own_session(sandbox, workspace):
    async with confined(sandbox, workspace) as confinement:
        code = "import os, sys; print(input(), os.getcwd(), flush=True); sys.exit(input())"
        process = await confinement.spawn(["-c", code])
        process.stdin.write(b"hello\n")
        assert await process.stdout.readline() == f"hello {workspace}\n".encode()
        assert os.getsid(process.pid) != os.getsid(0)
        assert await process.communicate(b"bye\n") == (b"", b"bye\n")


@each_sandbox
async def test_a_kill_takes_everything_and_it_can_start_again(sandbox, workspace):
    (lock := workspace / "lock").touch()
    async with confined(sandbox, workspace) as confinement:
        temp = await confinement.ask("import tempfile; print(tempfile.mkstemp()[1], end='')")
        process = await confinement.spawn(["-uc", DAEMON + "print(); time.sleep(150)"])
        await process.stdout.readline()
        assert is_locked(lock)
        process.kill()
        assert await process.wait() == -signal.SIGKILL
        while is_locked(lock):
            await asyncio.sleep(0.01)
        assert await confinement.ask(f"import os; print(os.path.exists({temp!r}))") == "True\n"
    assert not os.path.exists(temp)
    with pytest.raises(MidstreamError, match="closed"):
        await confinement.spawn(["-V"])


async def test_a_kill_that_comes_as_it_starts_takes_everything_too(workspace):
    async with confined(Sandbox(unconfined=True), workspace) as confinement:
        confinement.python = "/bin/sh"  # It starts sooner than its monitor can get ready.
        process = await confinement.spawn(["-c", "sleep 150 & kill $PPID; wait"])
        await asyncio.wait_for(process.communicate(), 60)  # An orphan would hold the pipes open.
        assert process.returncode == -signal.SIGKILL


@each_sandbox
async def test_it_starts_with_no_signal_blocked(sandbox, workspace):
    async with confined(sandbox, workspace) as confinement:
        code = "import signal; print(signal.pthread_sigmask(signal.SIG_BLOCK, []))"
        assert await confinement.ask(code) == "set()\n"


@each_sandbox
async def test_close_ends_a_flood_and_one_that_has_barely_started(sandbox, workspace):
    async with confined(sandbox, workspace) as confinement:
        flood = await confinement.spawn(["-c", "for _ in range(10**4): print('x' * 999)\ninput()"])
        await flood.stdout.readline()
        fresh = await confinement.spawn(["-c", "import time; time.sleep(150)"])
    assert None not in (flood.returncode, fresh.returncode)


@each_sandbox
async def test_close_ends_one_that_is_still_starting(sandbox, workspace):
    async with confined(sandbox, workspace) as confinement:
        starting = asyncio.create_task(confinement.spawn(["-c", "import time; time.sleep(150)"]))
        await asyncio.sleep(0)
    assert (await starting).returncode is not None


async def test_a_cancelled_close_still_ends_it(workspace):
    async with confined(Sandbox(unconfined=True), workspace) as confinement:
        process = await confinement.spawn(["-c", "import time; time.sleep(150)"])
        closing = asyncio.create_task(confinement.close())
        asyncio.get_running_loop().call_soon(closing.cancel)
        assert await process.wait() < 0


@pytest.mark.parametrize("backend", WORKING)
@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_the_hosts_open_files_are_not_passed_on(backend, loop, workspace, tmp_path):
    async def use(descriptor):
        async with confined(Sandbox(backend=backend), workspace) as confinement:
            await confinement.ask(f"import os; os.write({descriptor}, b'.')")

    with (tmp_path / "log").open("w") as log:
        os.set_inheritable(log.fileno(), True)  # As uvicorn leaves its listening socket.
        with pytest.raises(MidstreamError, match="Bad file descriptor"):
            pytest.importorskip(loop).run(use(log.fileno()))


@pytest.mark.skipif("bubblewrap" not in WORKING, reason="needs bubblewrap")
async def test_bubblewrap_starts_under_condas_python_and_if_it_is_setuid(workspace, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.delattr(os, "memfd_create", raising=False)
    monkeypatch.setattr(rlimits, "set_limits", refuse)
    async with confined(Sandbox(backend="bubblewrap"), workspace) as confinement:
        assert await confinement.ask("print(1)") == "1\n"


@pytest.mark.parametrize("backend", WORKING)
async def test_paths_of_our_own_can_be_read(backend, workspace, tmp_path):
    (ours := tmp_path / "program").write_text("ours")
    async with confined(Sandbox(backend=backend), workspace, read=[ours]) as confinement:
        assert await confinement.ask(f"print(open('{ours}').read())") == "ours\n"


async def test_the_system_files_on_offer_are_all_public(workspace):
    """Root owns the secrets in /etc, so their modes would not keep root out."""
    async with confined(Sandbox(unconfined=True), workspace) as confinement:
        roots = [path for path in confinement.policy.read if "etc" in path.parts[:3]]
    offered = [path for root in roots for path in (root, *root.rglob("*"))]
    assert offered
    assert [path for path in offered if not path.lstat().st_mode & stat.S_IROTH] == []


async def test_a_missing_workspace_is_named(tmp_path):
    with pytest.raises(MidstreamError, match="absent is not a folder"):
        await confine(Sandbox(), tmp_path / "absent", Limits(), print)


@pytest.mark.skipif("landlock" not in WORKING, reason="needs Landlock")
async def test_landlock_takes_over_where_namespaces_are_forbidden(workspace, tmp_path, monkeypatch):
    (refuser := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'uid map: denied' >&2; exit 1")
    refuser.chmod(0o755)
    monkeypatch.setattr(bubblewrap, "_program", lambda: str(refuser))
    async with confined(Sandbox(), workspace) as confinement:
        assert confinement.backend == "landlock"
    with pytest.raises(MidstreamError, match=r"uid map: denied.*AppArmor"):
        await confine(Sandbox(backend="bubblewrap"), workspace, Limits(), print)


async def test_with_no_backend_it_refuses_and_names_the_mends(workspace, no_backend):
    with pytest.raises(MidstreamError, match=r"(?s)install the package.*5\.19.*--unconfined"):
        await confine(Sandbox(), workspace, Limits(), print)
    found = await report(Sandbox(), workspace, Limits())
    assert "--unconfined" in found.problem
    assert [backend.works for backend in found.backends] == [False] * 3
    async with confined(Sandbox(unconfined=True), workspace) as confinement:
        assert await confinement.ask("print(1)") == "1\n"


async def test_a_launcher_runs_the_interpreter(tmp_path, monkeypatch):
    (workspace := tmp_path / "a b; {c}").mkdir()
    monkeypatch.setenv("HOST_SECRET", "canary")
    sandbox = Sandbox(launcher="env PLACE={workspace}:/w", python=sys.executable, env="A=b")
    async with confined(sandbox, workspace) as confinement:
        code = "import os; print(*map(os.getenv, ['PLACE', 'A', 'HOST_SECRET']))"
        assert await confinement.ask(code) == f"{workspace}:/w b None\n"
        assert confinement.backend == "launcher"


@pytest.mark.parametrize(("lingers", "grace", "code"), [(0, 150, 0), (150, 0, -signal.SIGKILL)])
async def test_a_launcher_is_ended_by_its_input_or_else_by_force(
    workspace, monkeypatch, lingers, grace, code
):
    monkeypatch.setattr("midstream.kernel.sandbox.confinement._LAUNCHER_GRACE", grace)
    async with confined(Sandbox(launcher="env", python=sys.executable), workspace) as confinement:
        program = f"import sys, time; sys.stdin.read(); time.sleep({lingers})"
        process = await confinement.spawn(["-c", program])
    assert process.returncode == code


async def test_a_missing_launcher_is_named(workspace):
    with pytest.raises(MidstreamError, match="'absent-launcher' was not found"):
        await confine(Sandbox(launcher="absent-launcher run"), workspace, Limits(), print)


@each_sandbox
async def test_the_report_says_what_is_in_force(sandbox, workspace, tmp_path, monkeypatch):
    (tmp_path / "home" / "notes").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (workspace / "random.py").write_text("raise SystemExit('the workspace was imported')")
    found = await report(sandbox, workspace, Limits(processes=9))
    assert [backend.name for backend in found.backends if backend.works] == WORKING
    assert (found.backend, found.processes) == (sandbox.backend or "unconfined", 9)
    assert (Path(found.python), found.python_version) == (
        Path(sys.executable),
        sys.version.split()[0],
    )
    expected = {"write the workspace", "write a temporary folder"}
    expected |= {"use the network"} if sandbox.network else set()
    allowed = {name for name, worked in found.allowed.items() if worked}
    assert allowed == (set(found.allowed) if sandbox.unconfined else expected)
    assert len(found.allowed) == 10
