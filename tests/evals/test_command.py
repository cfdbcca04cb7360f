"""`midstream eval`, as a shell sees it."""

import asyncio
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

from midstream import MidstreamError
from midstream.apps.evaluate import plan
from midstream.apps.settings import Settings
from midstream.evals import read_tasks
from tests.support.agents import python
from tests.support.command import command, midstream
from tests.support.loopback import STALL, HttpError, Loopback

WHERE = '''
import os, pathlib
from midstream import tool

@tool
def mark(n: int) -> int:
    """Notes which process makes the attempt."""
    print("marking")
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    pathlib.Path(__file__).with_name(f"pid-{n}").write_text(str(os.getpid()))
    return n
'''


@pytest.fixture
def folder(tmp_path):
    tasks = [{"id": f"t{n}\x1b[2J", "task": f"Say {n}", "answer": n} for n in range(3)]
    (tmp_path / "tasks.jsonl").write_text("\n".join(map(json.dumps, tasks)))
    return tmp_path


def asked(exchange):
    return int(exchange.body["messages"][1]["content"][-1])


@pytest.mark.timeout(450)
def test_a_killed_comparison_resumes_and_then_refuses_another_setup(folder):
    (folder / "other.toml").write_text('setting = ["temperature=1"]')
    flags = ["eval", "tasks.jsonl", "--against", "other.toml", "--out", "out", "--no-code"]
    flags += ["--setting", "temperature=0", "--setting", "seed=4"]
    stalled = threading.Event()

    def reply(exchange):
        assert exchange.body["seed"] == 4
        if len(server.requests) == 4:
            return stalled.set() or STALL
        if len(server.requests) == 7:
            return HttpError(401)
        return str(asked(exchange)) if exchange.body["temperature"] else "0"

    with Loopback(default=reply) as server:
        with subprocess.Popen(command(server, *flags), cwd=folder) as first:
            reached = stalled.wait(100)
            first.kill()
        assert reached
        second = midstream(folder, *flags, server=server)
        third = midstream(folder, *flags, "--json", "--quiet", server=server)
        other = midstream(folder, *flags, "--max-steps", "2", server=server)
    assert [asked(each) for each in server.requests] == [0, 0, 1, 1, 1, 2, 2, 2]
    assert second.returncode == 1 and "3 of 6 attempts to make" in second.stderr
    assert "4/6 a ✗ t1\\x1b[2J" in second.stderr and "to a valid key" in second.stderr
    assert "33.3% (6.1% to 79.2%)" in second.stdout and "2 paired" in second.stdout
    report = json.loads(third.stdout)
    assert (third.returncode, third.stderr, report["missing"]) == (0, "", 0)
    assert report["comparison"]["measures"]["success"]["difference"] == pytest.approx(2 / 3)
    assert report == json.loads((folder / "out/report.json").read_text())
    assert other.returncode == 2 and "differs in limits" in other.stderr


def test_another_provider_is_not_sent_to_the_first_ones_server(folder):
    (folder / "other.toml").write_text('model = "anthropic:toy"\n[roles.scout]')
    flags = Settings(model="openai-chat:toy", base_url="http://127.0.0.1:9/v1", max_steps=2)
    a, b = plan(flags, folder / "tasks.jsonl", folder / "other.toml", 1, 1).setups.values()
    assert (a.agent.model._base_url, b.agent.model._base_url) == (flags.base_url, None)
    assert (a.agent.tools, b.agent.tools[0].name, b.agent.limits.steps) == ([], "scout", 2)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"continue_": True}, "--out"),
        ({"workspace": "."}, "fresh workspace"),
        ({"env_option": ["a=1"]}, "--env"),
    ],
)
def test_flags_that_make_no_sense_here_are_refused(folder, flags, message):
    with pytest.raises(MidstreamError, match=message):
        plan(Settings(model="ollama:toy", **flags), folder / "tasks.jsonl", None, None, 1)


def test_an_environment_alone_gives_its_episodes_or_seeds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (town := tmp_path / "town").mkdir()
    (town / "nodes.txt").write_text("".join(f"{name},0,40.7,-73.9\n" for name in "abc"))
    (town / "links.txt").write_text("a,0,b\nb,180,a\nb,0,c\nc,180,b\n")
    routes = [
        {"route_id": id, "navigation_text": "Go.", "route_panoids": [*way], "start_heading": 0}
        for id, way in [(10, "ab"), (11, "abc")]
    ]
    (town / "routes.jsonl").write_text("\n".join(map(json.dumps, routes)))
    with Loopback(default=python("final_answer('Here.')")) as server:
        flags = Settings(model="openai-chat:toy", base_url=server.url, env="streets:town")
        evaluation = plan(flags, None, None, None, 1)
        asyncio.run(evaluation.run(1, None))
    report = evaluation.report()
    assert [(each.task, each.success) for each in report.attempts] == [("10", True), ("11", False)]
    assert sorted(report.a.metrics.values()) == [0.25, 0.5, 1.5]  # SED, TC and SPD
    seeded = plan(replace(flags, env="browser:http://127.0.0.1:9"), None, None, 2, 1)
    assert [each.task for each in seeded.planned] == ["seed 0", "seed 1"]


ON_A_WORKER = """
import asyncio, contextlib, pickle, sys
from midstream.evals.cluster import _on_a_worker
with contextlib.suppress(ImportError):  # as Ray's workers do
    import uvloop
    asyncio.set_event_loop_policy(uvloop.EventLoopPolicy())
for job in pickle.load(sys.stdin.buffer):
    attempt = _on_a_worker("a", *job)
    assert attempt.success, attempt
"""


def test_a_setup_travels_to_another_process_and_serves_several_attempts(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "tools.py").write_text(WHERE)
    tasks = read_tasks("tasks.jsonl")
    with Loopback(default=lambda sent: python(f"final_answer(mark({asked(sent)}))")) as server:
        flags = Settings(model="openai-chat:toy", base_url=server.url, tools=[Path("tools.py")])
        evaluation = plan(flags, Path("tasks.jsonl"), None, 2, 1)
        jobs = [(replace(evaluation.setups["a"]), tasks[n], evaluation.planned[n]) for n in (0, 1)]
        monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        worker = [sys.executable, "-c", ON_A_WORKER]
        subprocess.run(worker, input=pickle.dumps(jobs), cwd="/", timeout=100, check=True)
    assert (folder / "pid-1").exists()


def survey(processes):
    """The addresses that they listen on, and their command lines."""
    addresses, commands = set(), ""
    for each in processes:
        with suppress(psutil.Error):
            addresses |= {c.laddr.ip for c in each.net_connections() if c.status == "LISTEN"}
            commands += " ".join(each.cmdline())
    return addresses, commands


# Ray would otherwise take a slow worker or node for a dead one, and kill to free others' memory.
PATIENT = {
    "RAY_agent_register_timeout_ms": "300000",
    "RAY_gcs_server_port_wait_time_s": "120",
    "RAY_health_check_failure_threshold": "100",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_worker_register_timeout_seconds": "300",
}


def started_on_ray(words, folder, under_way, capfd):
    """Ray allows its own processes a fixed 15 s to start, which a busy machine can miss."""
    for _ in range(3):
        run = psutil.Popen(words, cwd=folder, stdout=subprocess.PIPE)
        while run.poll() is None:
            if under_way.wait(1):
                return run
        run.communicate()
        said = capfd.readouterr().err
        assert re.search(r"(?is)cannot be used.*(timed out|timeout|start GCS)", said), said
    pytest.fail("Ray timed out while starting, three times: the machine is too busy")


@pytest.mark.skipif(not find_spec("ray"), reason="needs the extra 'ray'")
@pytest.mark.timeout(900)
def test_a_ray_cluster_stays_on_loopback_and_outlives_a_killed_worker(folder, monkeypatch, capfd):
    monkeypatch.setenv("HOME", str(folder))  # where Ray keeps its token
    for name, value in PATIENT.items():
        monkeypatch.setenv(name, value)
    (folder / "tools.py").write_text(WHERE)
    stalled = threading.Event()

    def reply(exchange):
        if len(exchange.body["messages"]) == 2:
            return python(f"mark({asked(exchange)})")
        if asked(exchange) == 1 and not stalled.is_set():
            return stalled.set() or STALL
        return str(asked(exchange))

    flags = ["eval", "--ray", "tasks.jsonl", "--tools", "tools.py", "--workers", "1", "--json"]
    with Loopback(default=reply) as server:
        run = started_on_ray(command(server, *flags), folder, stalled, capfd)
        try:
            family = run.children(recursive=True)
            addresses, commands = survey([run, *family])
            (worker,) = [p for p in family if p.pid == int((folder / "pid-1").read_text())]
            os.kill(worker.pid, signal.SIGKILL)
            report = json.loads(run.communicate(timeout=400)[0])
        finally:
            with suppress(psutil.Error):
                run.kill()
    assert (run.returncode, report["a"]["success"], report["a"]["attempts"]) == (0, 1, 3)
    assert int((folder / "pid-1").read_text()) not in (worker.pid, run.pid)
    assert addresses and all(ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses)
    assert "raylet" in commands and "UsageStatsHead" not in commands
