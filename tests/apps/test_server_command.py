"""`midstream serve` as a process: its start, its shutdown, and a restart after a kill."""

import asyncio
import re
import signal
import socket
import sys
from contextlib import asynccontextmanager, suppress

import pytest
from typer.testing import CliRunner

from midstream.apps.cli import app
from midstream.errors import MidstreamError
from tests.apps.test_server import TOKEN, Client, answer, say, until
from tests.apps.test_server_agui import asking, conforming, frames
from tests.support.loopback import STALL, Loopback


@asynccontextmanager
async def process(workspace, model):
    command = [sys.executable, "-m", "midstream", "serve", "--port", "0", "-w", workspace]
    command += ["-m", "openai-chat:toy", "--base-url", model.url]
    server = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        yield server, (await server.stdout.readline()).decode().split()[-1]
    finally:
        with suppress(ProcessLookupError):
            server.kill()
        await server.wait()


@pytest.mark.timeout(400)  # three starts
async def test_a_killed_server_ends_the_run_and_a_stopped_one_saves_its_work(tmp_path, monkeypatch):
    monkeypatch.setenv("MIDSTREAM_TOKEN", TOKEN)
    replies = ["Half", STALL], ["```python\nx = 41\n", STALL], answer("x + 1")
    with Loopback(*replies) as model:
        async with process(tmp_path, model) as (server, url), Client(url) as client:
            assert TOKEN not in url
            seen = await frames(client, body := asking(), stop=lambda line: "Half" in line)

        async with process(tmp_path, model) as (server, url), Client(url) as client:
            seen += await frames(client, body, seen[-1][0])
            last = seen[-1][1]
            assert last["type"] == "RUN_ERROR" and "killed" in last["message"]
            assert len({id for id, _ in seen}) == len(seen)
            conforming([event for _, event in seen], body)
            async with client.socket("t", after=seen[-1][0].partition(".")[0]) as events:
                await say(events, type="message", text="Again.")
                await until(events, "statement_ended")
                server.send_signal(signal.SIGTERM)
                assert (await until(events, "task_ended"))[-1]["status"] == "failed"
            assert await server.wait() == 0

        monkeypatch.delenv("MIDSTREAM_TOKEN")
        async with process(tmp_path, model) as (server, link):
            url, made = re.fullmatch(r"(http://127.0.0.1:\d+)/#token=(.{43})", link).groups()
            async with Client(url) as client:
                assert (await client.get("/conversations")).status_code == 401
                client.headers["authorization"] = f"Bearer {made}"
                assert (await frames(client, asking()))[-1][1]["result"] == 42


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--no-log", "Leave out --no-log"),
        ("--allow-origin *", "takes one site"),
        ("--allow-host *", "takes one name"),
        ("--port {taken}", "Choose another --port"),
        ("--workspace missing", "Name a folder that exists"),
        ("--allow-read .", "would see each other's files"),
        ("--skills .", "would see each other's files"),
    ],
)
def test_a_bad_set_up_is_refused_at_the_start(tmp_path, monkeypatch, flags, reason):
    monkeypatch.chdir(tmp_path)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        words = f"serve -m ollama:toy --port 0 {flags}".format(taken=taken.getsockname()[1])
        with pytest.raises(MidstreamError, match=reason):
            CliRunner().invoke(app, words.split(), catch_exceptions=False)
