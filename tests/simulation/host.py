"""Runs a schedule as a user's program would, and injects its faults."""

import asyncio
import gc
import io
import json
import os
import signal
import time
from collections import Counter
from contextlib import aclosing, suppress
from traceback import format_exc, format_exception

import anyio
import psutil

from midstream import Agent, tool
from midstream import events as e
from midstream.kernel.pool import close_spares
from midstream.store.log import Log
from tests.simulation.model import Progress, SimulatedModel

HANG_SECONDS = 90
_MOST_TASKS = 12
_LINGER_SECONDS = 0.05


class Trace:
    """All that happened, in order. It is a file, so that it outlasts a kill of the host."""

    def __init__(self, folder):
        self._path = folder / "trace.jsonl"
        self._path.touch()

    def add(self, what, **details):
        with self._path.open("ab", buffering=0) as file:
            file.write(json.dumps({"what": what, **details}).encode() + b"\n")

    def read(self, what=None):
        records = map(json.loads, self._path.read_text().splitlines())
        return [record for record in records if what in (None, record["what"])]


class Host:
    """One life of the host process in one schedule. After a kill, another picks up the trace."""

    def __init__(self, schedule, folder):
        self.schedule, self.trace = schedule, Trace(folder)
        self.workspace = folder / "workspace"
        self.workspace.mkdir(exist_ok=True)
        kills = self.trace.read("killed")
        self.reached = Counter(kills[-1]["reached"] if kills else {})
        """How often each point has been passed."""
        self.progress = Progress(schedule)
        self.open_streams = 0
        self._chat = self._reader = self._scope = None
        self._must_reopen = self._hang_up = False
        # Under pytest, earlier tests may have left a helper, such as a resource tracker.
        self._bystanders = set(psutil.Process().children(recursive=True))

    def logged(self):
        opened = self.trace.read("opened")
        return [event for _, event in Log().events(opened[0]["id"])] if opened else []

    async def run(self):
        """Give the task again and again, until it is answered."""
        self._loop = loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._note_loop_error)
        loop.call_later(HANG_SECONDS, self._give_up)
        while not self.trace.read("finished") and len(self.trace.read("opening")) < _MOST_TASKS:
            self.trace.add("opening")
            self.progress = Progress(self.schedule, self.logged())
            self._chat, self._must_reopen = None, False
            self._reader = asyncio.create_task(self._converse())
            await asyncio.wait([self._reader])
            self.trace.add("closed", has_result=bool(self._chat and self._chat.result))
            await self._look_for_leftovers()
        gc.collect(1)  # A task's forgotten exception is reported when the task is collected.

    def reach(self, point):
        """Count a point as passed, and return the faults that are due at it."""
        self.reached[point] += 1
        here = point, self.reached[point]
        return [each for each in self.schedule.faults if (each.point, each.occurrence) == here]

    async def _converse(self):
        opened = self.trace.read("opened")
        agent = self._agent(self.schedule.script, workspace=self.workspace, approve=self._approve)
        resume = opened[0]["id"] if opened else False
        with anyio.CancelScope() as self._scope:
            try:
                async with agent.conversation(resume=resume, on_event=self._on_event) as chat:
                    self._chat = chat
                    self.trace.add("opened", id=chat.id)
                    try:
                        await self._give_tasks(chat)
                    finally:
                        self._note_processes()
            except Exception:
                self.trace.add("problem", text=f"The conversation raised:\n{format_exc()}")

    async def _give_tasks(self, chat):
        while not self._must_reopen and len(self.trace.read("sent")) < _MOST_TASKS:
            self.trace.add("sent")
            self._hang_up, ends = False, 0
            async with aclosing(chat.send("Do what is left of the job.")) as events:
                async for event in events:
                    ends += isinstance(event, e.TaskEnded) and not event.roles
                    if self._hang_up:
                        break
            if self._hang_up:
                continue
            if ends != 1:
                self.trace.add("problem", text=f"send() yielded {ends} TaskEnded events.")
            if chat.result.status == "answered" and not self._must_reopen:
                self.trace.add("finished", variables=list(await chat.variables()))
                return

    def _agent(self, script, **options):
        return Agent(
            SimulatedModel(script, self),
            name=script.name,
            protocol=script.protocol,
            tools=[*self._tools(), *map(self._agent, script.roles)],
            kernel="own" if script.own_kernel else "shared",
            ask=["run_code"] * self.schedule.asks_for_code,
            **options,
        )

    def _tools(self):
        def work(name, number):
            self.trace.add("began", tool=name, number=number)
            if asyncio.run_coroutine_threadsafe(self._inside("a tool"), self._loop).result():
                time.sleep(_LINGER_SECONDS)
            self.trace.add("took effect", tool=name, number=number)

        def pay(number: int) -> None:
            work("pay", number)

        @tool(approve=True)
        def wire(number: int) -> None:
            work("wire", number)

        def jam(number: int) -> None:
            work("jam", number)
            raise ValueError("It jammed.")

        async def post(number: int) -> None:
            self.trace.add("began", tool="post", number=number)
            await self._inside("a tool", linger=True)
            self.trace.add("took effect", tool="post", number=number)

        @tool(read_only=True)
        async def look(number: int) -> None:
            self.trace.add("looked", number=number)

        return pay, wire, jam, post, look

    async def _approve(self, request):
        faults = await self._inside("an approval", linger=True)
        approved = all(fault.kind != "refuse" for fault in faults)
        if approved and request.tool == "wire":
            self.trace.add("approved", number=request.arguments["number"])
        return approved

    async def _inside(self, what, linger=False):
        faults = self._strike(f"inside {what}")
        if faults and linger:
            await asyncio.sleep(_LINGER_SECONDS)
        return faults

    def _on_event(self, event):
        self.trace.add("event", event=event.to_dict())
        self.progress.note(event)
        if self._chat:
            self._strike(event.type)

    def _strike(self, point):
        faults = self.reach(point)
        for fault in faults:
            self.trace.add("fault", kind=fault.kind, point=point)
            self._inject(fault.kind)
        return faults

    def _inject(self, kind):
        self._must_reopen |= kind in ("cancel", "cancel scope", "raise")
        match kind:
            case "cut":
                self._chat.cut()
            case "correct":
                self._chat.cut("Take care, and go on.")
            case "hang up":
                self._hang_up = True
            case "cancel":
                self._reader.cancel()
            case "cancel scope":
                self._scope.cancel()
            case "raise":
                raise RuntimeError("The callback broke.")
            case "kill kernel":
                for process in self._note_processes():
                    with suppress(psutil.NoSuchProcess):
                        process.kill()
            case "kill":
                self._note_processes()
                self.trace.add("killed", reached=self.reached)
                os.kill(os.getpid(), signal.SIGKILL)

    def _note_processes(self):
        processes = set(psutil.Process().children(recursive=True)) - self._bystanders
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                self.trace.add("process", pid=process.pid, born=process.create_time())
        return processes

    async def _look_for_leftovers(self):
        if self.open_streams:
            self.trace.add("problem", text="A model's stream was left open.")
        self._note_processes()
        await close_spares()
        # A cancelled task or a killed process may need a moment to go.
        for _ in range(1000):
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            left = [*tasks, *filter(None, map(_alive, self.trace.read("process")))]
            if not left:
                return
            await asyncio.sleep(0.01)
        self.trace.add("problem", text=f"Left running after the conversation closed: {left}")

    def _note_loop_error(self, _, context):
        error = context.get("exception")
        details = "".join(format_exception(error)) if error else ""
        self.trace.add("problem", text=f"The event loop reported: {context['message']}\n{details}")

    def _give_up(self):
        stacks = io.StringIO()
        for task in asyncio.all_tasks():
            task.print_stack(file=stacks)
        self.trace.add("problem", text=f"It hung.\n{stacks.getvalue()}")
        os._exit(1)


def _alive(record):
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(record["pid"])
        if process.create_time() == record["born"] and process.status() != psutil.STATUS_ZOMBIE:
            return process
    return None
