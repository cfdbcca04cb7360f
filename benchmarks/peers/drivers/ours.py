"""Midstream as it comes: sandbox, log and undo on. With `wait`, it sees only whole replies."""

import sys
from pathlib import Path

from common import price, serve

from midstream import Agent, Limits, Sandbox, tool
from midstream.models import load_model


class Waiting:
    def __init__(self, model):
        self._model = model

    async def stream(self, request):
        for delta in [each async for each in self._model.stream(request)]:
            yield delta


model = load_model("openai-chat:toy")
model = Waiting(model) if "wait" in sys.argv else model
sandbox = Sandbox(read=Path(sys.prefix).parent / "packages")


async def task(kind):
    protocol = "native" if kind == "calls" else "fence"
    tools = [tool(price, read_only=True)]
    agent = Agent(model, tools=tools, protocol=protocol, sandbox=sandbox, limits=Limits(steps=999))
    await agent.arun(kind if " " in kind else "Go.")


serve(task)
