"""Two servers on one PostgreSQL. One is killed, and then the database crashes. Linux only.

    python -m benchmarks.failover [--conversations 200] [--at-once 8] [--seed 0]

The replies are constructed. Each conversation has three tasks, and each request goes to the other
server than the last, as behind a round-robin proxy. A task calls a tool with an effect and sets a
variable. Clients send every command twice, as after a lost response. Afterwards each conversation
gets one more task, which lists its variables.
"""

import argparse
import asyncio
import json
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import httpx2
from websockets.asyncio.client import connect
from websockets.exceptions import WebSocketException

from midstream.store.log import Log
from tests.support.loopback import Loopback
from tests.support.postgres import Postgres

TASKS = 3
AUTHORIZED = {"authorization": "Bearer benchmark"}
TOOLS = '''
from midstream import tool

@tool
def pay(name: str) -> None:
    """Pays."""
    with open({ledger!r}, "a") as ledger:
        print(name, file=ledger)
'''


def reply(exchange):
    match exchange.body["messages"][-1]["content"].splitlines()[-1].split():
        case ["pay", name, number]:
            code = f"v{number} = {number}\npay('{name}.{number}')\nfinal_answer('paid')"
        case ["list"]:
            code = "final_answer([n for n in dir() if n[0] == 'v' and n[1:].isdigit()])"
        case _:
            return "Done."
    return f"```python\n{code}\n```\n"


class Cluster:
    """Real `midstream serve` processes that share a store and a workspace."""

    def __init__(self, folder, store, model_url, *flags):
        self.ledger = Path(folder, "ledger")
        self.ledger.touch()
        Path(folder, "tools.py").write_text(TOOLS.format(ledger=str(self.ledger)))
        Path(folder, "work").mkdir()
        self._folder, self._homes, self._turns = folder, count(), count()
        self._command = [sys.executable, "-m", "midstream", "serve", "--port", "0", *flags]
        self._command += ["-w", f"{folder}/work", "--tools", f"{folder}/tools.py", "--store", store]
        self._command += ["-m", "openai-chat:toy", "--base-url", model_url]
        self.servers = []

    def __enter__(self):
        self.servers = [self._start(), self._start()]
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.terminate()
            server.wait()

    def _start(self):
        own = {"MIDSTREAM_HOME": f"{self._folder}/home{next(self._homes)}"}
        env = os.environ | own | {"MIDSTREAM_TOKEN": "benchmark"}
        server = subprocess.Popen(self._command, env=env, stdout=subprocess.PIPE, text=True)
        server.address = server.stdout.readline().split("//")[1].strip()
        return server

    def kill_and_replace(self, number):
        self.servers[number].kill()
        self.servers[number].wait()
        self.servers[number] = self._start()

    def next_address(self):
        return self.servers[next(self._turns) % len(self.servers)].address


class Client:
    def __init__(self, cluster, http, name):
        self._cluster, self._http, self.name = cluster, http, name
        self.seen, self.finished = {}, []

    async def tell(self, **command):
        while True:
            url = f"http://{self._cluster.next_address()}/conversations/{self.name}/commands"
            with suppress(httpx2.TransportError):
                response = await self._http.post(url, json=command)
                if response.status_code == 202:
                    return response.json()
                assert response.status_code in (409, 429, 503), response.text
            await asyncio.sleep(0.2)

    async def until(self, kind, after):
        while True:
            url = f"ws://{self._cluster.next_address()}/conversations/{self.name}/events"
            with suppress(OSError, WebSocketException):
                options = {"additional_headers": AUTHORIZED, "proxy": None, "ping_interval": None}
                async with connect(f"{url}?after={after}", **options) as events:
                    async for event in events:
                        event = json.loads(event)
                        self.seen[after := event["sequence"]] = event["type"]
                        if event["type"] == kind:
                            return event
            await asyncio.sleep(0.2)

    async def do(self, text):
        first, again = [await self.tell(type="message", text=text, key=text) for _ in range(2)]
        assert first == again
        return await self.until("task_ended", first["sequence"] - 1)


def http_client():
    return httpx2.AsyncClient(headers=AUTHORIZED, timeout=90, trust_env=False)


async def exercise(cluster, database, conversations, at_once, seed):
    """The two faults come as seeded tasks begin, after a seeded delay."""
    chance, room, begun = random.Random(seed), asyncio.Semaphore(at_once), count()
    kill_at, crash_at = sorted(chance.sample(range(1, conversations * TASKS), 2))
    statuses, lost, one_fault = Counter(), [], asyncio.Lock()

    async def inject(*steps):
        await asyncio.sleep(chance.uniform(0, 0.3))
        async with one_fault:  # A new server cannot start while the database is down.
            for step in steps:
                await asyncio.to_thread(step)

    async def converse(client):
        async with room:
            for number in range(TASKS):
                if (place := next(begun)) == kill_at:
                    group.create_task(inject(lambda: cluster.kill_and_replace(seed % 2)))
                elif place == crash_at:
                    group.create_task(inject(database.crash, database.start))
                ended = await client.do(f"pay {client.name} {number}")
                statuses[ended["status"]] += 1
                client.finished += [number] if ended["status"] == "answered" else []

    async def go_on(client):
        async with room:
            await client.tell(type="close")
            ended = await client.do("list")
            statuses["went on"] += ended["status"] == "answered"
            lost.extend(n for n in client.finished if f"v{n}" not in (ended["answer"] or ()))

    async with http_client() as http:
        clients = [Client(cluster, http, f"c{number}") for number in range(conversations)]
        for phase in converse, go_on:
            async with asyncio.TaskGroup() as group:
                for client in clients:
                    group.create_task(phase(client))
    return clients, statuses, lost


def run(conversations, at_once, seed):
    with ExitStack() as stack:
        database, folder = (
            stack.enter_context(Postgres()),
            stack.enter_context(tempfile.TemporaryDirectory()),
        )
        store, model = (
            database.new_database(),
            stack.enter_context(Loopback(default=reply, rate=200)),
        )
        cluster = stack.enter_context(Cluster(folder, store, model.url, "--max-runs", str(at_once)))
        clients, statuses, lost = asyncio.run(
            exercise(cluster, database, conversations, at_once, seed)
        )
        paid, missing, tasks = Counter(cluster.ledger.read_text().split()), Counter(), 0
        for client in clients:
            logged = {n: event.to_dict()["type"] for n, event in Log(store).events(client.name)}
            missing.update(kind for n, kind in client.seen.items() if logged.get(n) != kind)
            tasks += list(logged.values()).count("task_started")
        return {
            "tasks": dict(statuses),
            "tasks that ran twice": tasks - conversations * (TASKS + 1),
            "effects that happened twice": sum(times > 1 for times in paid.values()),
            "finished tasks without their effect": sum(
                f"{each.name}.{n}" not in paid for each in clients for n in each.finished
            ),
            "finished tasks' variables lost": len(lost),
            "events shown": sum(len(each.seen) for each in clients),
            "events shown and not in the log": dict(missing),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--at-once", type=int, default=8)
    parser.add_argument("--seed", type=int, default=0)
    print(json.dumps(run(**vars(parser.parse_args())), indent=2))
