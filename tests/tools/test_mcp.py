import asyncio
import os
import socket
import subprocess
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import pytest

from midstream.errors import MidstreamError
from midstream.messages import Image
from midstream.tools import McpServer, mcp
from midstream.tools.invoke import check
from midstream.tools.mcp import connect
from midstream.tools.mcp_results import McpToolError
from midstream.tools.toolset import ToolSet
from tests.support.calls import invoke

SCRIPT = Path(__file__).with_name("harbour_server.py")


def harbour(name="harbour", **options):
    return McpServer(name, command=sys.executable, args=[SCRIPT], **options)


def python(name, code):
    return McpServer(name, command=sys.executable, args=["-c", code])


@pytest.fixture
def url():
    with subprocess.Popen(
        [sys.executable, SCRIPT, "http"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield f"http://127.0.0.1:{int(process.stdout.readline())}/mcp"
        finally:
            process.kill()


@pytest.fixture(params=["stdio", "http"])
def server(request):
    if request.param == "stdio":
        return harbour()
    return McpServer("harbour", url=request.getfixturevalue("url"), headers={"X-Key": "open"})


class Connected:
    def __init__(self, tools, notices):
        self.tools, self.notices = ToolSet(tools), notices

    async def call(self, alias, progress=None, **arguments):
        checked = check(self.tools.get(alias), arguments)
        return await invoke(checked, progress=progress, max_bytes=10**8)


@asynccontextmanager
async def connected(*servers, taken=()):
    notices = []
    async with connect(servers, notices.append, taken) as tools:
        yield Connected(tools, notices)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


async def test_a_server_from_start_to_death(server, capfd):
    async with connected(server) as link:
        assert len(link.tools) == 7
        tide = link.tools.get("tide_height")
        assert link.tools.stub(tide) == (
            'def tide_height(harbour: str) -> {"harbour": str, "metres": float}:\n'
            '    """High water today."""'
        )
        assert not tide.read_only
        result = await link.call("tide_height", harbour="Orvik")
        assert result.value == {"harbour": "Orvik", "metres": 2.5}
        with pytest.raises(McpToolError, match="no such harbour"):
            await link.call("tide_height", harbour="Atlantis")

        assert "-> list[int]" in link.tools.stub(link.tools.get("harbour_list"))
        assert (await link.call("harbour_list", count=2)).value == [0, 1]

        chart = await link.call("chart")
        assert chart.value == "The approach:\n[image 1]\n[audio/wav data, left out]"
        assert chart.images == (Image("image/png", "cG5n"),)

        reports = asyncio.Queue()
        dredging = asyncio.create_task(link.call("dredge", lambda *each: reports.put_nowait(each)))
        assert await reports.get() == (1, 4, "digging")
        dredging.cancel()
        assert (await link.call("wait_for_cancel")).value is True
        assert link.notices == []

        for _ in range(2):
            with pytest.raises(McpToolError, match="'harbour' is not connected"):
                await link.call("sink")
    (notice,) = link.notices
    assert notice.startswith("The MCP server 'harbour' stopped answering.")
    assert notice.endswith("\nhull breached") or server.url
    assert capfd.readouterr() == ("", "")


async def test_settings_reach_the_server_and_any_task_may_close_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KEPT", "secret")
    stack = AsyncExitStack()
    server = harbour(env={"GIVEN": "yes"}, cwd=tmp_path, trust_read_only=True)
    link = await asyncio.create_task(stack.enter_async_context(connected(server)))
    assert [each.name for each in link.tools if each.read_only] == ["tide.height"]
    where = (await link.call("where")).value
    assert (where["GIVEN"], where["KEPT"], where["cwd"]) == ("yes", None, str(tmp_path.resolve()))
    await asyncio.create_task(stack.aclose())
    assert not is_running(where["pid"])
    assert link.notices == []
    with pytest.raises(McpToolError, match="did not run"):
        await link.call("where")


async def test_clashing_tools_take_the_names_of_their_servers():
    async with connected(harbour("north"), harbour("south"), taken={"north_chart"}) as link:
        pids = [(await link.call(f"{side}_where")).value["pid"] for side in ("north", "south")]
        assert pids[0] != pids[1]
        assert link.tools.get("north_chart") is None
        assert len(link.tools) == 14
    with pytest.raises(MidstreamError, match="Two MCP servers are named 'harbour'"):
        async with connected(harbour(), harbour()):
            pass


async def test_servers_that_fail_are_named_and_the_rest_go_on(url):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        failing = {
            "was not found": McpServer("absent", command="no-such-program-here"),
            "TOKEN is not set": python("crashes", "raise SystemExit('TOKEN is not set')"),
            "HTTP 401": McpServer("locked", url=url),
            "HTTP 404": McpServer("astray", url=url + "x", headers={"X-Key": "open"}),
            "not legal": McpServer("pasted", url=url, headers={"X-Key": "secret\n"}),
            "reached": McpServer("down", url=f"http://127.0.0.1:{unanswered.getsockname()[1]}"),
        }
        async with connected(harbour(), *failing.values()) as link:
            assert (await link.call("harbour_list", count=1)).value == [0]
    for reason, server in failing.items():
        (notice,) = [each for each in link.notices if repr(server.name) in each]
        assert reason in notice
        assert "secret" not in notice


async def test_a_server_that_hangs_is_given_up(monkeypatch):
    monkeypatch.setattr(mcp, "START_SECONDS", 0.2)
    async with connected(python("mute", "import sys; sys.stdin.read()")) as link:
        assert list(link.tools) == []
    assert "'mute' did not start within 0.2 seconds" in link.notices[0]


async def test_servers_start_together_and_a_cancelled_start_leaves_no_process():
    pids = asyncio.Queue()

    async def greet(reader, writer):
        pids.put_nowait(int(await reader.read()))
        writer.close()

    async with await asyncio.start_server(greet, "127.0.0.1", 0) as listener:
        code = (
            "import os, socket, time\n"
            f"with socket.create_connection({listener.sockets[0].getsockname()}) as s:\n"
            "    s.send(b'%d' % os.getpid())\n"
            "time.sleep(100)"
        )
        starting = asyncio.create_task(connected(python("a", code), python("b", code)).__aenter__())
        started = [await pids.get(), await pids.get()]
        starting.cancel()
        await asyncio.wait([starting])
    assert not any(map(is_running, started))


async def test_a_published_server():
    arguments = ["-m", "mcp_server_time", "--local-timezone", "UTC"]
    async with connected(McpServer("time", command=sys.executable, args=arguments)) as link:
        assert link.notices == []
        result = await link.call(
            "convert_time", source_timezone="UTC", time="09:30", target_timezone="Asia/Tokyo"
        )
    assert "T18:30:00+09:00" in result.value["target"]["datetime"]
