"""The server's own routes and WebSocket, on real sockets and kernels."""

import asyncio
import json
import os
import socket
from contextlib import asynccontextmanager
from dataclasses import replace

import httpx2
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from midstream import Agent, tool
from midstream.apps.server import courier, hosted
from midstream.apps.server.serving import Options, Server
from midstream.events import TaskStarted
from midstream.messages import Text
from midstream.models import ScriptedModel
from midstream.store.log import Log
from tests.support.agents import python

TOKEN = "a-token-for-tests"
AUTHORIZED = {"authorization": f"Bearer {TOKEN}"}
NO_CODE = {"code": False}
OPTIONS = Options(
    host="127.0.0.1", port=0, hosts=(), origins=(), max_runs=8, max_body_mb=1, idle_seconds=600
)


@tool(approve=True)
def pay(amount: int) -> str:
    """Pays."""
    return f"paid {amount}"


class Client(httpx2.AsyncClient):
    def __init__(self, url):
        super().__init__(base_url=url, headers=AUTHORIZED, timeout=None, trust_env=False)
        self.url = url

    def socket(self, id, after=0, **options):
        url = f"ws{self.url.removeprefix('http')}/conversations/{id}/events?after={after}"
        patient = {"proxy": None, "open_timeout": None, "ping_interval": None}
        return connect(url, **{"additional_headers": AUTHORIZED, **patient, **options})

    async def tell(self, id, /, **command):
        return await self.post(f"/conversations/{id}/commands", json=command)

    async def do(self, id, text="Go."):
        """Gives a task, and returns its events."""
        start = (await self.tell(id, type="message", text=text)).json()["sequence"]
        async with self.socket(id, start - 1) as events:
            return await until(events, "task_ended")

    async def logged(self, id):
        found = []
        while True:
            after = found[-1]["sequence"] if found else 0
            page = (await self.get(f"/conversations/{id}/events?after={after}")).json()["events"]
            if not page:
                return found
            found += page


@asynccontextmanager
async def serving(workspace, *replies, agent=None, **changes):
    model = ScriptedModel(*replies)
    built = Agent(model, workspace=workspace, **(agent or {}))
    server = Server(built, replace(OPTIONS, **changes), TOKEN)
    running = asyncio.create_task(server.serve([server.listener]))
    try:
        async with Client(server.url) as client:
            client.server, client.model = server, model
            yield client
    finally:
        server.should_exit = True
        await running


async def until(events, kind):
    seen = [json.loads(await events.recv())]
    while seen[-1]["type"] != kind or seen[-1].get("roles"):
        seen.append(json.loads(await events.recv()))
    return seen


async def eventually(condition):
    while not condition():
        await asyncio.sleep(0.01)


def say(events, **command):
    return events.send(json.dumps(command))


def answer(code):
    return python(f"final_answer({code})")


def is_awake(client, id):
    return any(each.owner and each.folder.name == id for each in client.server.hub.awake)


async def test_a_reconnecting_client_gets_what_it_missed_once(tmp_path):
    gone = asyncio.Event()
    async with serving(tmp_path, ["Before. ", gone.wait, "After."], agent=NO_CODE) as client:
        async with client.socket("a") as events:
            await say(events, type="message", text="Go.")
            seen = await until(events, "text_written")
        gone.set()
        async with client.socket("a", after=seen[-1]["sequence"]) as events:
            seen += await until(events, "task_ended")
        assert seen == await client.logged("a")
    assert [each["sequence"] for each in seen] == list(range(1, len(seen) + 1))
    assert seen[-1]["answer"] == "Before. After."


async def test_a_client_that_does_not_read_holds_nobody_up_and_loses_nothing(tmp_path):
    replies = [[Text("word " * 500)] * 300] * 5  # more than a socket's buffers hold
    async with serving(tmp_path, *replies, agent=NO_CODE) as client:
        client.server.config.ws_ping_interval = None  # which it would not answer
        slow_socket = socket.socket()
        slow_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        slow_socket.connect(client.server.listener.getsockname())
        async with (
            client.socket("a", sock=slow_socket, max_queue=1, max_size=None) as slow,
            client.socket("a", max_size=None) as quick,
        ):
            seen = []
            for _ in replies:
                await say(quick, type="message", text="Go.")
                seen += await until(quick, "task_ended")
            assert any(each.behind for each in (await client.server.hub.get("a")).feed._readers)
            assert [each for _ in replies for each in await until(slow, "task_ended")] == seen
    assert [each["sequence"] for each in seen] == list(range(1, len(seen) + 1))


async def test_corrections_approvals_and_cuts_come_in_over_the_socket(tmp_path):
    forever = asyncio.Event().wait
    replies = [["Wrong way", forever], python("pay(1)"), python("print(pay(2))"), ["So", forever]]
    async with (
        serving(tmp_path, *replies, agent={"tools": [pay]}) as client,
        client.socket("a") as events,
    ):
        await say(events, type="message", text="Go.")
        await until(events, "text_written")
        await say(events, type="cut", note="Pay instead.")
        request = (await until(events, "approval_requested"))[-1]
        await say(events, type="approval", id=request["id"], approved=False, note="Too little.")
        request = (await until(events, "approval_requested"))[-1]
        await say(events, type="approval", id=request["id"], approved=True)
        assert (await until(events, "output_written"))[-1]["text"].strip() == "paid 2"
        await until(events, "text_written")
        await say(events, type="cut")
        assert (await until(events, "task_ended"))[-1]["status"] == "cut"
    told = [request.messages[-1].text for request in client.model.requests]
    assert told[1] == "Pay instead." and "Too little." in told[2]


async def test_an_abandoned_approval_can_be_given_later(tmp_path, monkeypatch):
    monkeypatch.setattr(hosted, "APPROVAL_SECONDS", 0)
    agent = {"code": False, "tools": [pay]}
    async with serving(tmp_path, ScriptedModel.call("pay", amount=1), agent=agent) as client:
        seen = await client.do("a")
    assert seen[-1]["status"] == "waiting" and "call_started" not in [each["type"] for each in seen]
    [asked] = [each["id"] for each in seen if each["type"] == "approval_requested"]
    async with serving(tmp_path, "Paid.", agent=agent) as restarted:
        told = await restarted.tell("a", type="approval", id=asked, approved=True)
        async with restarted.socket("a", told.json()["sequence"] - 1) as events:
            seen = await until(events, "task_ended")
    assert [each["arguments"] for each in seen if each["type"] == "call_started"] == [{"amount": 1}]
    assert seen[-1]["answer"] == "Paid."


async def test_a_bad_command_is_refused_and_the_socket_stays_open(tmp_path):
    cases = {
        "{": "Invalid JSON",
        '{"type": "shout"}': "'message', 'cut', 'approval'",
        '{"type": "message"}': "text: Field required",
        '{"type": "message", "text": " "}': "empty",
        '{"type": "approval", "id": "x", "approved": "no"}': "boolean",
        '{"type": "approval", "id": "x", "approved": true}': "No call is waiting",
        '{"type": "cut", "note": "Not so."}': "No task is running",
        "[" * 5_000: "Invalid JSON",
    }
    async with serving(tmp_path, "Hi.", agent=NO_CODE) as client, client.socket("a") as events:
        for command, reason in cases.items():
            await events.send(command)
            assert reason in (await until(events, "command_refused"))[-1]["error"]
        await events.send('\ufeff{"type": "message", "text": "Go."}\r\n')
        assert (await until(events, "task_ended"))[-1]["answer"] == "Hi."


async def test_conversations_share_neither_variables_nor_files(tmp_path):
    peek = "import os\nfinal_answer(['x' in dir(), os.listdir(), not os.system('cat ../a/mine')])"
    async with serving(tmp_path, answer("x := open('mine', 'w').write('1')"), python(peek)) as web:
        assert (await web.do("a"))[-1]["answer"] == 1
        assert (await web.do("b"))[-1]["answer"] == [False, [], False]
    assert (tmp_path / "conversations/a/mine").read_text() == "1"


async def test_an_idle_kernel_is_stopped_and_comes_back_with_its_variables(tmp_path):
    async with serving(tmp_path, answer("x := 41"), answer("x + 1"), idle_seconds=0) as client:
        await client.do("a")
        await eventually(lambda: not is_awake(client, "a"))
        assert (await client.do("a"))[-1]["answer"] == 42
    assert "restored: x" in "".join(each.text for each in client.model.requests[1].messages)


async def test_runs_are_limited_and_idle_kernels_make_way(tmp_path):
    release = asyncio.Event()
    async with serving(tmp_path, [release.wait, "A."], "B.", agent=NO_CODE, max_runs=1) as client:
        async with client.socket("a") as events:
            assert (await client.tell("a", type="message", text="Go.")).status_code == 202
            assert (await client.tell("a", type="message", text="Go.")).status_code == 409
            refused = await client.tell("b", type="message", text="Go.")
            assert refused.status_code == 429 and "limit of 1" in refused.json()["error"]
            release.set()
            await until(events, "task_ended")
        assert (await client.do("b"))[-1]["answer"] == "B."
        await eventually(lambda: not is_awake(client, "a"))


async def test_a_conversation_that_cannot_open_says_why_and_can_be_tried_again(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(courier, "PATIENCE_SECONDS", 0.3)
    async with serving(tmp_path, "One.", "Two.", agent=NO_CODE, idle_seconds=0) as client:
        await client.do("a")
        await eventually(lambda: not is_awake(client, "a"))
        elsewhere = Log().open(Log().conversations()[0].id)
        refused = await client.tell("a", type="message", text="Go.")
        assert refused.status_code == 503 and "open elsewhere" in refused.json()["error"]
        elsewhere.close()
        assert (await client.do("a"))[-1]["answer"] == "Two."


async def test_only_the_servers_own_conversations_are_listed(tmp_path):
    async with serving(tmp_path, "A.", "B.", agent=NO_CODE) as client:
        await client.do("a", "First.")
        await client.do("Any Name é", "Second.")
        for folder in ("", "other", "conversations/a", "conversations/a/b"):
            journal = Log().create(tmp_path / folder)
            journal.append(TaskStarted("Not served.", "m"))
            journal.close()
        listed = (await client.get("/conversations")).json()["conversations"]
        assert [each["title"] for each in listed] == ["Second.", "First."]
        assert await client.logged(listed[0]["id"]) == await client.logged("Any Name é")
        assert len((await client.get("/conversations?limit=1")).json()["conversations"]) == 1
        assert (await client.get("/conversations?limit=-1")).status_code == 400
        assert (await client.get(f"/conversations/{journal.id}/events")).status_code == 404


async def test_files_move_in_and_out_and_no_link_leads_out(tmp_path):
    (secret := tmp_path / "secret").write_text("kept")
    page = "<script>alert(1)</script>é".encode()
    async with serving(tmp_path) as client:
        files = "/conversations/a/files"
        assert (await client.get(files)).json() == {"files": [], "complete": True}
        assert (await client.put(f"{files}/in/é page.html", content=page)).status_code == 204
        got = await client.get(f"{files}/in/é page.html")
        assert got.content == page
        assert got.headers["content-type"] == "application/octet-stream"
        assert got.headers["content-disposition"].startswith("attachment;")
        assert got.headers["x-content-type-options"] == "nosniff"

        folder = tmp_path / "conversations/a"
        (folder / "link").symlink_to(secret)
        (folder / "up").symlink_to(tmp_path)
        for path in ("link", "up/secret", "..%2F..%2Fsecret", str(secret)):
            assert (await client.get(f"{files}/{path}")).status_code == 403
            assert (await client.put(f"{files}/{path}", content=b"lost")).status_code == 403
        assert (await client.get("/conversations/%2E%2E/files/secret")).status_code == 404
        assert (await client.get(f"{files}/a%00b")).status_code == 400
        listed = (await client.get(files)).json()["files"]
        assert [(each["path"], each["size"]) for each in listed] == [("in/é page.html", len(page))]

        (folder / os.fsdecode(b"\xff")).touch()
        assert len((await client.get(files)).json()["files"]) == 2
    assert secret.read_text() == "kept"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"authorization": f"bearer  {TOKEN}"}, 200),
        ({"authorization": ""}, 401),
        ({"authorization": f"Bearer {TOKEN}x"}, 401),
        ({"authorization": f"Basic {TOKEN}"}, 401),
        ({"authorization": "Bearer é".encode()}, 401),
        ({"host": "LOCALHOST:1"}, 200),
        ({"host": "[::1]:1"}, 200),
        ({"host": "agent.example", "origin": "https://agent.example"}, 200),
        ({"host": "proxy.example"}, 200),
        ({"host": "localhost.other.example"}, 421),
        ({"origin": "https://app.example"}, 200),
        ({"origin": "http://localhost:1"}, 403),
        ({"origin": "null"}, 403),
    ],
)
async def test_the_guard_wants_the_token_a_known_host_and_a_known_origin(tmp_path, headers, status):
    hosts = ["agent.example", "https://Proxy.example:8443/"]
    async with serving(tmp_path, hosts=hosts, origins=["https://App.example/"]) as web:
        got = await web.get("/conversations", headers=headers)
    assert got.status_code == status and (status == 200 or got.json()["error"])


async def test_only_the_page_is_public_and_an_allowed_site_gets_cors(tmp_path):
    async with serving(tmp_path, origins=["https://app.example"]) as client:
        del client.headers["authorization"]
        for path in ("/", "/page/main.js"):
            policy = (await client.get(path)).raise_for_status().headers["content-security-policy"]
            assert "default-src 'none'" in policy and "unsafe" not in policy
        for path in ("/agui", f"/conversations?token={TOKEN}", "/page/%2E%2E/app.py"):
            assert (await client.get(path)).status_code == 401
        asks = {"access-control-request-method": "POST"}
        asks["access-control-request-headers"] = "authorization,last-event-id"
        for origin, status in [("https://app.example", 200), ("https://other.example", 400)]:
            got = await client.options("/agui", headers=asks | {"origin": origin})
            assert got.status_code == status


async def test_a_socket_may_offer_the_token_as_a_subprotocol(tmp_path):
    async with serving(tmp_path) as client:
        offer = {"additional_headers": {}, "subprotocols": ["midstream", f"bearer.{TOKEN}"]}
        async with client.socket("a", **offer) as events:
            assert events.subprotocol == "midstream"
        for status, options in [
            (401, {"subprotocols": ["midstream", "bearer.wrong"]}),
            (403, {"origin": "https://other.example"}),
            (400, {"after": "x"}),
        ]:
            with pytest.raises(InvalidStatus) as refused:
                await client.socket("a", **offer | options)
            assert refused.value.response.status_code == status


async def test_a_body_over_the_limit_is_refused_whether_or_not_it_says_its_length(tmp_path):
    async def chunked():
        yield b"x" * 2**20
        yield b"x"

    async with serving(tmp_path) as client:
        path = "/conversations/a/files/big"
        for content in (b"x" * (2**20 + 1), chunked()):
            got = await client.put(path, content=content)
            assert got.status_code == 413 and "1,048,576 bytes" in got.json()["error"]
        assert (await client.get(path)).status_code == 404
        assert (await client.put(path, content=b"x" * 2**20)).status_code == 204


async def test_a_repeated_command_does_nothing_even_after_a_restart(tmp_path):
    command, told = {"type": "message", "text": "Go.", "key": "k1"}, []
    for replies in ["Once."], []:
        async with serving(tmp_path, *replies, agent=NO_CODE) as client:
            told += await asyncio.gather(*(client.tell("a", **command) for _ in range(3)))
            async with client.socket("a") as events:
                await until(events, "task_ended")
            logged = [each["type"] for each in await client.logged("a")]
    assert [each.json() for each in told] == [{"sequence": 1}] * 6
    assert logged.count("task_started") == 1
