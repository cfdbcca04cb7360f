"""A model that follows a script, and repeats itself only after a reply that broke off."""

import asyncio
import json
import random
from uuid import uuid4

from midstream import events as e
from midstream.models import CallClosed, CallGrew, CallOpened, ModelError, Truncated
from tests.simulation.schedule import Unit


def number_of(call):
    """The number of the action that made this call or asked for its approval, if any."""
    if call.tool.startswith("helper"):
        return int(call.tool.removeprefix("helper"))
    return call.arguments.get("number")


class Progress:
    """What the events say has been tried. A careful model tries nothing twice."""

    def __init__(self, schedule, events=()):
        self.tried = set()
        self.endings = {}
        """How each agent's latest step ended."""
        self._by_source, self._queued = schedule.by_source, {}
        for event in events:
            self.note(event)

    def note(self, event):
        name = event.roles[-1] if event.roles else "agent"
        match event:
            case e.StatementQueued() if action := self._by_source.get(event.source.strip()):
                self._queued[event.id] = action.number
            case e.StatementStarted() | e.StatementEnded(status="failed"):
                self.tried.add(self._queued.get(event.id))
            case e.CallStarted(statement=None) | e.ApprovalRequested():
                self.tried.add(number_of(event))
            case e.StepEnded():
                self.endings[name] = event.ending
            case e.TaskStarted():
                self.endings.pop(name, None)


class SimulatedModel:
    name = "simulated"

    def __init__(self, script, host):
        self._script, self._host = script, host
        self._broken_off = []
        """The replies that broke off since the last one that did not."""

    async def stream(self, request):
        host = self._host
        faults = host.reach("request")
        draw = random.Random(f"{host.schedule.seed} {host.reached['request']}")
        units = self._choose(draw)
        self._broken_off.append(units)
        deltas = list(self._deltas(units, draw))
        if faults:
            del deltas[int(len(deltas) * faults[0].share) :]
        numbers = [[action.number for action in unit.actions] for unit in units]
        host.trace.add("reply", by=self._script.name, numbers=numbers)
        pause = draw.choice([0, 0, 0.001])
        host.open_streams += 1
        try:
            for delta in deltas:
                await asyncio.sleep(pause)
                yield delta
            if faults:
                host.trace.add("fault", kind=faults[0].kind, point="request")
                if faults[0].kind == "drop":
                    raise ModelError("The connection dropped.", "transient")
                yield Truncated()
        finally:
            host.open_streams -= 1

    def _choose(self, draw):
        progress = self._host.progress
        if progress.endings.get(self._script.name) not in ("dropped", "limit"):
            self._broken_off.clear()
        habit = draw.choice(["go on", "resend the block", "resend the reply"])
        if self._broken_off and habit != "go on":
            units = draw.choice(self._broken_off)
            if habit == "resend the block":
                whole = [all(a.number in progress.tried for a in unit.actions) for unit in units]
                units = units[whole.index(False) if False in whole else -1 :]
            return units
        left = [
            Unit(actions, unit.native)
            for unit in self._script.units
            if (actions := tuple(a for a in unit.actions if a.number not in progress.tried))
        ]
        return left[: draw.randint(1, 4)]

    def _deltas(self, units, draw):
        size = draw.choice([3, 7, 20, 60])

        def chunks(text):
            return [text[start : start + size] for start in range(0, len(text), size)]

        def call(name, **arguments):
            text = json.dumps(arguments)
            opened = CallOpened(f"call_{uuid4().hex}", name)
            return opened, *map(CallGrew, chunks(text)), CallClosed(text)

        def block(code):
            if self._script.protocol == "native":
                return call("run_code", language="python", code=code)
            return chunks(f"Next:\n```python\n{code}\n```\n")

        if not units:
            yield from block("final_answer('Done.')") if draw.random() < 0.5 else chunks("Done.")
        for unit in units:
            first = unit.actions[0]
            if not unit.native:
                yield from block("\n".join(action.source for action in unit.actions))
            elif first.kind == "role":
                yield from call(f"helper{first.number}", task=f"Do job {first.number}.")
            else:
                yield from call(first.kind, number=first.number)
