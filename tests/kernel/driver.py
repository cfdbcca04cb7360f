"""Drives a real kernel as the loop does, and records what comes back."""

import ast
import asyncio
import inspect
import textwrap
from itertools import count

from midstream.kernel.protocol import Binding, Halt, Source

IDS = count()


def statements(code):
    """A block's top-level statements. Those that share a line stay together."""
    lines = textwrap.dedent(code).strip("\n").split("\n")
    try:
        nodes = ast.parse("\n".join(lines)).body
    except SyntaxError:
        nodes = []
    firsts = [min(n.lineno for n in [node, *getattr(node, "decorator_list", [])]) for node in nodes]
    starts = sorted(set(firsts)) or [1]
    return [
        Source(f"s{next(IDS)}", "\n".join(lines[start - 1 : end - 1]), start)
        for start, end in zip(starts, [*starts[1:], len(lines) + 1], strict=True)
    ]


async def final_answer(value):
    raise Halt


class Run:
    """One block and its host. `reads` names the tools that may overlap."""

    language = "python"

    def __init__(self, kernel, reads=(), **tools):
        self.kernel, self.tools = kernel, tools
        self.bindings = [
            Binding(name, tuple(inspect.signature(f).parameters), f.__doc__ or "", name in reads)
            for name, f in tools.items()
        ]
        self.chunks, self.images, self.started, self.made = [], [], [], []
        self.changed = asyncio.Event()

    @property
    def text(self):
        return "".join(text for _, text in self.chunks)

    def output(self, statement, text):
        self.chunks.append((statement, text))
        self.changed.set()

    def table(self, statement, preview):
        pass

    def image(self, statement, image, path):
        self.images.append((image, path))

    async def call(self, call):
        self.started.append(call)
        self.changed.set()
        result = self.tools[call.name](**call.arguments)
        return await result if inspect.isawaitable(result) else result

    async def until(self, condition):
        async with asyncio.timeout(60):
            while not condition():
                self.changed.clear()
                await self.changed.wait()

    async def open(self):
        self.block = await self.kernel.open(self.language, self.bindings, self)
        return self.block

    def sources(self, code):
        return statements(code)

    async def __call__(self, code):
        sources = self.sources(code)
        await self.open()
        try:
            for source in sources:
                self.block.expect(source)
            for source in sources:
                self.outcome = await self.block.run(source)
                self.made += self.outcome.calls
                if self.outcome.status != "done":
                    return self
            self.outcome = await self.block.finish()
            return self
        finally:
            await self.block.close()

    async def interrupting(self, code, after="go"):
        """Run a block, and interrupt it once it has printed `after`."""
        task = asyncio.create_task(self(code))
        await self.until(lambda: after in self.text)
        self.block.interrupt()
        return await task


async def shown(kernel, code, **tools):
    """What a block that must succeed prints."""
    run = await Run(kernel, **tools)(code)
    assert run.outcome.status == "done", run.outcome
    return run.text


async def failure(kernel, code, **tools):
    outcome = (await Run(kernel, **tools)(code)).outcome
    assert outcome.status == "failed", outcome
    return outcome
