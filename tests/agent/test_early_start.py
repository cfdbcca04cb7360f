"""Spare kernels, and packages that are imported while the model thinks."""

import asyncio
import subprocess
import sys

import psutil
import pytest

from midstream import TEMPORARY, Agent, Sandbox
from midstream.guard import imports
from midstream.kernel import pool
from midstream.kernel.link import SupervisorLink
from midstream.models import ScriptedModel


async def answer(workspace, *blocks, task="Go."):
    model = ScriptedModel(*(f"```python\n{each}\n```" for each in blocks))
    return (await Agent(model, workspace=workspace).arun(task)).answer


async def spare():
    [found] = [x for kind, x in pool._spares.items() if kind.loop == id(asyncio.get_running_loop())]
    await found._ready.wait()
    return found


@pytest.fixture(autouse=True)
def starts(monkeypatch):
    """Each start of a kernel's process."""
    started, start = [], SupervisorLink.start
    monkeypatch.setattr(pool, "_seen", {})
    monkeypatch.setattr(
        SupervisorLink, "start", lambda *a, **k: started.append(a) or start(*a, **k)
    )
    return started


@pytest.mark.parametrize("temporary", [False, True])
async def test_a_spare_is_ready_and_nothing_passes_through_it(tmp_path, temporary, starts):
    code = """
import builtins, os, random
mark = os.path.expanduser("~/mark")
found = hasattr(builtins, "mark") or os.path.exists(mark) or "x" in dir()
x = builtins.mark = open(mark, "w").close()
drawn = random.random()
random.seed(1)
final_answer([found, drawn, hash("a"), os.getcwd()])"""
    workspace = TEMPORARY if temporary else tmp_path
    answers = [await answer(workspace, code) for _ in range(2)]
    for _ in range(2):
        waiting = await spare()
        confinement = waiting._confinement
        answers.append(await answer(workspace, code))
        assert confinement._closed and answers[-1][3] == str(waiting.workspace)
    found, drawn, hashes, folders = map(set, zip(*answers, strict=True))
    await spare()
    assert (found, len(drawn), len(hashes), len(starts)) == ({False}, 4, 4, 5)
    assert len(folders) == (4 if temporary else 1)


async def test_a_program_that_opens_one_conversation_starts_one_kernel(tmp_path, starts):
    await answer(tmp_path, "final_answer(1)")
    assert len(starts) == 1 and not any(kind.workspace == tmp_path for kind in pool._spares)


async def test_spares_can_be_turned_off(tmp_path, starts, monkeypatch):
    monkeypatch.setenv("MIDSTREAM_SPARE_KERNELS", "0")
    for _ in range(3):
        await answer(tmp_path, "final_answer(1)")
    assert len(starts) == 3 and asyncio.all_tasks() == {asyncio.current_task()}


@pytest.mark.parametrize("temporary", [False, True])
async def test_a_task_that_runs_no_code_starts_no_kernel(tmp_path, temporary, starts):
    for _ in range(3):
        agent = Agent(ScriptedModel("Hello."), workspace=TEMPORARY if temporary else tmp_path)
        assert (await agent.arun("Hi.")).answer == "Hello."
    assert starts == [] and asyncio.all_tasks() == {asyncio.current_task()}


async def test_conversations_that_run_no_code_hand_the_same_kernel_on(tmp_path, starts):
    for _ in range(5):
        async with Agent(ScriptedModel("Hello."), workspace=tmp_path).conversation() as chat:
            _ = [event async for event in chat.send("Hi.")]
    assert len(starts) == 2
    assert (
        await answer(tmp_path, "x = 1\nprint(x)", "import os\nos._exit(1)", "final_answer(x)") == 1
    )


async def test_a_spare_is_dropped_if_its_sandbox_is_out_of_date(tmp_path):
    for _ in range(2):
        await answer(tmp_path, "final_answer(1)")
    stale = (await spare())._confinement
    assert all(end < float("inf") for _, end in imports.periods[str(tmp_path)])
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    async with Agent(ScriptedModel(), workspace=tmp_path).conversation() as chat:
        confinement = chat._run.handle.kernel.confinement
        assert confinement is not stale and tmp_path / ".git/hooks" in confinement.policy.guarded


def test_a_spare_ends_by_itself_while_no_event_loop_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(pool, "IDLE_SECONDS", 1)
    monkeypatch.setattr(pool, "_GRACE_SECONDS", 0)

    async def leave_one():
        for _ in range(2):
            await answer(tmp_path, "final_answer(1)")
        return psutil.Process((await spare())._link._process.pid).children(recursive=True)

    with asyncio.Runner() as runner:
        processes = runner.run(leave_one())
        psutil.wait_procs(processes, timeout=30)
        assert processes and not any(x.is_running() and x.status() != "zombie" for x in processes)
        assert runner.run(answer(tmp_path, "final_answer(2)")) == 2


LOADED = "[name in vars(__import__('sys'))['modules'] for name in ('pandas', 'matplotlib.pyplot')]"


@pytest.mark.parametrize(
    ("task", "loaded"),
    [("Plot a.csv", [True, True]), ("Sum a.csv", [True, False]), ("Plot", [False, False])],
)
async def test_likely_packages_are_imported_early_and_bind_no_name(tmp_path, task, loaded):
    code = f"final_answer([{LOADED}, [name for name in dir() if name[0] != '_']])"
    assert await answer(tmp_path, code, task=task) == [loaded, []]


async def test_a_setting_made_before_an_import_still_applies(tmp_path):
    code = """import os
x = 5
os.environ["MPLBACKEND"] = "svg"
import matplotlib.pyplot as plt
final_answer([x, plt.get_backend()])"""
    assert await answer(tmp_path, code, task="Plot a.csv") == [5, "svg"]


async def test_a_workspaces_own_module_is_never_imported_early(tmp_path):
    (tmp_path / "numpy.py").write_text("open('ran', 'w').close()\nmine = 1")
    code = "import os\nran = os.path.exists('ran')\nimport numpy\nfinal_answer([ran, numpy.mine])"
    assert await answer(tmp_path, code, task="Sum a.csv") == [False, 1]


async def test_fonts_are_shared_but_code_cannot_spoil_them(tmp_path):
    find = "from pathlib import Path\n[path] = Path.home().rglob('fontlist-*.json')\n"
    spoil = f"{find}path.write_text('spoilt')\nfinal_answer(1)"
    for _ in range(2):
        await answer(tmp_path, spoil, task="Plot a.csv")
    (other := tmp_path / "other").mkdir()
    assert "DejaVu" in await answer(other, f"{find}final_answer(path.read_text())")


async def test_bytecode_is_shared_but_code_cannot_spoil_it(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    (work := tmp_path / "work").mkdir()
    watch = """import sys
compiled = []
def note(event, arguments):
    if event == "compile" and str(arguments[1]).endswith("pandas.py"):
        compiled.append(1)
sys.addaudithook(note)
"""
    (site / "watch.py").write_text(watch)
    (site / "watch.pth").write_text("import watch")
    code = """import pandas, watch, pathlib
for path in pathlib.Path.home().glob(".midstream/*"):
    path.write_text("spoilt")
final_answer([pandas.version, len(watch.compiled)])"""

    async def version_and_compilations():
        model = ScriptedModel(f"```python\n{code}\n```")
        agent = Agent(model, workspace=work, sandbox=Sandbox(python=tmp_path / "venv"))
        return (await agent.arun("Sum a.csv")).answer

    for version in 1, 2:
        (site / "pandas.py").write_text(f"version = {version}\ndef set_option(*_): pass")
        assert [await version_and_compilations() for _ in range(2)] == [[version, 1], [version, 0]]
