"""Runs the official MCP conformance suite, with Midstream as the client and as the server.

    npm install @modelcontextprotocol/conformance    # It needs Node 22.
    python -m benchmarks.conformance node_modules/.bin/conformance

The client is an agent with a scripted model, which calls each tool once. curl stands in for the
browser. The server is `midstream mcp`, behind a relay that adds its token, as the suite sends none.
"""

import asyncio
import os
import re
import subprocess
import sys
import tempfile

import aiohttp
from aiohttp import web

from midstream import TEMPORARY, Agent
from midstream.models import ScriptedModel
from midstream.tools import McpServer

TOKEN = "conformance"
_HOP_HEADERS = ("content-length", "transfer-encoding", "connection")


def be_the_client(url):
    def call_each(request):
        def numbers(tool):
            return dict.fromkeys(tool.parameters.get("required", ()), 2)

        return [ScriptedModel.call(each.name, **numbers(each)) for each in request.tools] or "None."

    server = McpServer("suite", url=url, oauth=True, required=True)
    model = ScriptedModel(call_each, "Done.")
    Agent(model, tools=[server], code=False, log=False, workspace=TEMPORARY).run("Go.")


async def passes(suite, *arguments, folder):
    env = os.environ | {"MIDSTREAM_HOME": tempfile.mkdtemp(dir=folder), "BROWSER": "curl -sL %s &"}
    process = await asyncio.create_subprocess_exec(
        suite, *arguments, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    await process.communicate()
    print("pass" if process.returncode == 0 else "FAIL", arguments[0], arguments[-1], flush=True)
    return process.returncode == 0


async def relay_to(url, session):
    async def forward(request):
        headers = {k: v for k, v in request.headers.items() if k.lower() not in _HOP_HEADERS}
        headers["authorization"] = f"Bearer {TOKEN}"
        sent = session.request(request.method, url, headers=headers, data=await request.read())
        async with sent as answer:
            kept = {k: v for k, v in answer.headers.items() if k.lower() not in _HOP_HEADERS}
            await (response := web.StreamResponse(status=answer.status, headers=kept)).prepare(
                request
            )
            async for chunk in answer.content.iter_any():
                await response.write(chunk)
        return response

    runner = web.ServerRunner(web.Server(forward, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    return f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"


async def main(suite, folder):
    listing = subprocess.check_output([suite, "list"], text=True)
    servers, clients = (re.findall(r"- (\S+)", part) for part in listing.split("Client scenarios"))
    client = f"{sys.executable} {os.path.abspath(__file__)}"
    as_client = [
        await passes(suite, "client", "--command", client, "--scenario", each, folder=folder)
        for each in clients
    ]
    command = [sys.executable, "-m", "midstream", "mcp", "--port", "0", "--no-log"]
    env = os.environ | {"MIDSTREAM_TOKEN": TOKEN}
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as server:
        try:
            url = next(line for line in server.stdout if "Serving" in line).split()[-1]
            async with aiohttp.ClientSession() as session:
                url = await relay_to(url, session)
                as_server = [
                    await passes(suite, "server", "--url", url, "--scenario", each, folder=folder)
                    for each in servers
                ]
        finally:
            server.terminate()
    print(
        f"Client: {sum(as_client)} of {len(clients)}. Server: {sum(as_server)} of {len(servers)}."
    )


if __name__ == "__main__":
    if sys.argv[-1].startswith("http"):
        be_the_client(sys.argv[-1])
    else:
        with tempfile.TemporaryDirectory() as scratch:
            asyncio.run(main(os.path.abspath(sys.argv[1]), scratch))
