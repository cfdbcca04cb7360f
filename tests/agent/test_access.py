"""The sandbox gains and loses access in the middle of a conversation. All sites are on loopback."""

import asyncio
import socket
import subprocess
import sys
from contextlib import asynccontextmanager
from urllib.request import urlopen

import pytest

from midstream import Agent, MidstreamError, Sandbox
from midstream import events as e
from midstream.kernel.sandbox import backends, landlock
from midstream.models import ScriptedModel
from midstream.tools.approval import Allow
from tests.sandbox.test_packages import index, wheel  # noqa: F401
from tests.support.agents import python, run
from tests.support.sites import site

BACKENDS = [
    name
    for name, backend in backends.BY_NAME.items()
    if not backend.obstacle() and (name != "landlock" or landlock.can_copy_sockets())
]
FETCH = """
import http.client, os, urllib.parse, urllib.request
def fetch(url):
    try:
        return urllib.request.urlopen(url).read().decode()
    except OSError as error:
        return str(error)
"""


@pytest.fixture(params=BACKENDS)
def backend(request):
    return request.param


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def web(tmp_path, monkeypatch):
    """Every name under .test leads to this server, and no other name is looked up."""
    (tmp_path / "page").write_text("a page")
    look_up = socket.getaddrinfo

    def fake(host, *rest, **more):
        assert host.endswith(".test") or host == "127.0.0.1"
        return look_up("127.0.0.1", *rest, **more)

    monkeypatch.setattr("socket.getaddrinfo", fake)
    monkeypatch.setenv("no_proxy", "*")
    with site(tmp_path) as server:
        yield server


@asynccontextmanager
async def chatting(work, *answers, resume=False, **sandbox):
    """`does` runs code, and gives its feedback. Requests for access get the answers in turn."""
    left, events = list(answers), []

    async def approve(_):
        return left.pop(0)

    agent = Agent(ScriptedModel(), workspace=work, sandbox=Sandbox(ask=True, **sandbox))
    async with agent.conversation(approve=approve, on_event=events.append, resume=resume) as chat:

        async def does(code, language="python"):
            _ = [event async for event in chat.execute(code, language)]
            return chat.result.answer

        chat.does, chat.events = does, events
        yield chat
    assert not left


async def test_a_name_is_reached_once_it_is_allowed_and_for_as_long(work, web, backend):
    port = web.server_port
    get = f"{FETCH}print(fetch('http://shop.test:{port}/page'))"
    answers = False, True, Allow.CONVERSATION
    async with chatting(work, *answers, backend=backend) as chat:
        await chat.permissions.allow(f"127.0.0.1:{port}")
        assert "403" in await chat.does(get) and not web.visits
        for _ in range(3):
            assert "a page" in await chat.does(get)
        await chat.permissions.revoke(f"127.0.0.1:{port}")
        assert "403" in await chat.does(get)
    asked = [each.arguments for each in chat.events if isinstance(each, e.ApprovalRequested)]
    assert asked == [{"kind": "domain", "target": f"shop.test:{port}"}] * 3


async def test_a_tunnel_works_and_the_proxy_is_the_only_way_out(work, web, backend):
    port = web.server_port
    domains = ["*.shop.test", f"127.0.0.1:{port}"]
    tunnel = f"curl -sS --proxytunnel http://a.shop.test:{port}/page"
    others = [f"curl -sS --proxytunnel http://other.test:{port}/page"]
    others += [f"curl -sS --noproxy '*' http://127.0.0.1:{port}/page"]
    others += [f"curl -sSf -x ${{http_proxy##*@}} http://a.shop.test:{port}/page"]
    replies = [f"```bash\n{each}\n```\n" for each in (tunnel, *others)]
    ran = await run(work, *replies, "Done.", sandbox=Sandbox(domains=domains, backend=backend))
    assert ran.output.count("a page") == len(web.visits) == 1
    assert f"--allow-domain other.test:{port}" in ran.of(e.Notice)[0].text


async def test_an_allowed_name_may_not_lead_to_a_private_address(work, web):
    code = f"{FETCH}print(fetch('http://shop.test:{web.server_port}/page'))"
    ran = await run(work, python(code), "Done.", sandbox=Sandbox(domains="shop.test"))
    assert "403" in ran.output and not web.visits


async def test_the_model_cannot_ask_for_a_private_address(work):
    async with chatting(work) as chat:
        assert "PermissionError" in await chat.does("request_access('domain', '127.0.0.1:9')")


async def test_an_approver_is_asked_for_access_only_if_the_sandbox_says_so(work):
    code = python("request_access('read', '/')")
    assert "NameError" in (await run(work, code, "Oh.", approve=lambda _: True)).feedback(1)
    assert "NameError" in (await run(work, code, "Oh.", sandbox=Sandbox(ask=True))).feedback(1)


async def test_a_folder_is_granted_and_variables_survive(work, tmp_path, backend):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("far")
    (work / "link").symlink_to(tmp_path / "data")
    async with chatting(work, True, backend=backend) as chat:
        told = await chat.does("kept = [1]\nnumbers = (n for n in kept)\nopen('link/a').read()")
        assert f'request_access("read", "{tmp_path}/data"' in told
        assert "next block" in await chat.does("request_access('read', 'link', 'The data.')")
        told = await chat.does("print(kept, open('link/a').read())")
        assert "[1] far" in told and "lost: numbers" in told
    [asked] = [each for each in chat.events if isinstance(each, e.ApprovalRequested)]
    assert asked.arguments["target"] == str(tmp_path / "data")
    async with chatting(work, resume=chat.id, backend=backend) as again:
        assert [each.target for each in again.permissions.earlier] == [str(tmp_path / "data")]
        assert "Error" in await again.does("open('link/a').read()")


async def test_a_package_comes_without_a_restart_and_always_lasts(work, index, backend):  # noqa: F811
    wheel(index, "canary")
    async with chatting(work, Allow.ALWAYS, backend=backend) as chat:
        code = "numbers = iter('ab')\n%pip install -q canary pytest\nimport canary\nnext(numbers)"
        assert "'a'" in await chat.does(code)
        assert (
            "failed" not in await chat.does("canary", "shell") and chat.result.status == "answered"
        )
    async with chatting(work, backend=backend) as chat:
        assert "py3" in await chat.does("import canary; canary.tag")


async def test_read_only_goes_on_and_off(work, backend):
    async with chatting(work, backend=backend) as chat:
        await chat.does("n = 1")
        await chat.permissions.set_read_only(True)
        assert "read-only now" in await chat.does("open('a', 'w')")
        await chat.permissions.set_read_only(False)
        await chat.does("print(n, file=open('a', 'w'))")
    assert (work / "a").read_text() == "1\n"


async def test_a_dev_server_is_listed_reached_and_stopped(work, backend):
    (work / "index.html").write_text("running")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    async with chatting(work, True, backend=backend) as chat:
        assert f"localhost:{port}" in await chat.does(f"request_access('port', {port})")
        start = f"python -m http.server -b 0.0.0.0 {port} >log 2>&1 &\n"
        await chat.does(f"{start}until curl -s localhost:{port}; do sleep 0.05; done", "shell")
        page = await asyncio.to_thread(lambda: urlopen(f"http://127.0.0.1:{port}").read())
        [job] = chat.permissions.jobs()
        assert page == b"running" and job.ports == (port,)
        chat.permissions.stop_job(job.pid)
        with pytest.raises(MidstreamError, match="no job 1"):
            chat.permissions.stop_job(1)


@pytest.mark.skipif("landlock" not in BACKENDS, reason="needs Landlock")
@pytest.mark.parametrize(
    "attempt",
    [
        "socket.socket().listen()",
        "socket.create_server(('127.0.0.1', 0))",
        "socket.socket().sendto(b'GET /page\\n\\n', socket.MSG_FASTOPEN, ('127.0.0.1', {port}))",
        "socket.socket(type=socket.SOCK_DGRAM)",
        "socket.socket(socket.AF_INET6)",
    ],
)
async def test_under_landlock_the_proxy_opens_nothing_else(work, web, attempt):
    async with chatting(work, backend="landlock") as chat:
        told = await chat.does(f"import socket\n{attempt.format(port=web.server_port)}")
    assert "PermissionError" in told and not web.visits


HOLD_THE_LISTENER = """
from midstream.kernel.sandbox import landlock, seccomp
from midstream.kernel.sandbox.monitor import linux
linux.prctl(linux.PR_SET_NO_NEW_PRIVS, 1)
held = linux.install_filter(seccomp.numbers()["seccomp"], seccomp.compile_rules({}))
print(landlock.obstacle())
"""


@pytest.mark.skipif(sys.platform != "linux" or bool(landlock.obstacle()), reason="needs Landlock")
def test_a_listener_that_another_program_holds_is_named():
    said = subprocess.check_output([sys.executable, "-c", HOLD_THE_LISTENER], text=True)
    assert "WSL2" in said and "bubblewrap" in said
