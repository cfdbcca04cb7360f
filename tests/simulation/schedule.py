"""A schedule: a task for the agent and the faults to inject into it, all drawn from one seed."""

import random
from dataclasses import dataclass, field
from itertools import count

# Each action has a number of its own, which it leaves in a file or in the tools' ledger.
SOURCES = {
    "pay": "_ = pay({n})",
    "post": "_ = post({n})",
    "look": "_ = look({n})",
    "wire": "_ = wire({n})",
    "jam": "_ = jam({n})",
    "caught wire": "try:\n    wire({n})\nexcept Exception:\n    pass",
    "caught jam": "try:\n    jam({n})\nexcept Exception:\n    pass",
    "append": "with open('notes.txt', 'a') as notes:\n    _ = notes.write('{n}\\n')",
    "open": "file{n} = open('{n}.txt', 'a')",
    "write": "_ = file{file}.write('{n}\\n')",
    "close": "file{file}.close()",
    "assign": "value{n} = {n}",
    "print": "print({n})",
    "error": "int('not {n}')",
    "child": "child{n} = __import__('subprocess').Popen(['sleep', '{n}'])",
    "role": "_ = helper{n}('Do job {n}.')",
    "crash": "__import__('os')._exit({n} % 7)",
}
_IN_CODE = {"pay": 5, "post": 3, "look": 2, "wire": 2, "jam": 0.4, "caught wire": 1}
_IN_CODE |= {"caught jam": 1, "append": 3, "write": 5, "close": 0.7, "assign": 2, "print": 1.5}
_IN_CODE |= {"error": 0.4, "child": 0.3, "role": 1}
_NATIVE = {"pay": 4, "post": 2, "look": 2, "wire": 2, "jam": 0.5, "role": 0.7}

# Where a fault can strike, each with the highest occurrence to aim at. All but the last two are
# event types.
POINTS = {
    "task_started": 2,
    "step_started": 3,
    "text_written": 3,
    "block_started": 3,
    "code_written": 8,
    "statement_queued": 6,
    "statement_started": 6,
    "statement_ended": 6,
    "output_written": 1,
    "call_started": 4,
    "call_ended": 4,
    "approval_requested": 1,
    "approval_answered": 1,
    "reply_ended": 3,
    "message_added": 5,
    "step_ended": 3,
    "task_ended": 1,
    "inside a tool": 4,
    "inside an approval": 1,
}
_FAULTS = {
    "drop": 6,  # The stream raises. The model then goes on, or resends its block or its reply.
    "truncate": 1,  # The same, at a token limit.
    "cut": 3,
    "correct": 1.5,  # A cut with a note.
    "refuse": 1.5,
    "hang up": 1,  # The reader of send() closes it.
    "cancel": 1,
    "cancel scope": 1,  # As Starlette cancels, through anyio: again at every await.
    "raise": 1,  # The event callback raises.
    "crash": 1.5,  # A statement ends the interpreter.
    "kill kernel": 0.7,  # All the sandbox's processes are killed from outside.
    "kill": 1,  # The host is killed, and a new one resumes.
}


@dataclass(frozen=True)
class Action:
    """A statement, or a native call of the tool that `kind` names."""

    number: int
    kind: str
    file: int = 0
    """The number of the action that opened the file which this one writes or closes."""

    @property
    def source(self):
        return SOURCES[self.kind].format(n=self.number, file=self.file)


@dataclass(frozen=True)
class Unit:
    """A block of statements, or one native call."""

    actions: tuple[Action, ...]
    native: bool = False


@dataclass
class Script:
    """What one agent or role sets out to do."""

    name: str
    protocol: str
    own_kernel: bool = False
    units: list[Unit] = field(default_factory=list)
    roles: list["Script"] = field(default_factory=list)

    def walk(self):
        yield self
        for role in self.roles:
            yield from role.walk()

    @property
    def actions(self):
        return [action for unit in self.units for action in unit.actions]


@dataclass(frozen=True)
class Fault:
    kind: str
    point: str
    occurrence: int
    share: float = 0
    """How much of the reply arrives before a drop."""


class Schedule:
    def __init__(self, seed):
        self.seed = seed
        self._random = draw = random.Random(seed)
        self._numbers = count(100)
        self.asks_for_code = draw.random() < 0.08
        self.script = self._script("agent", draw.randint(2, 5), depth=0)
        self.faults = []
        for kind in self._pick(_FAULTS, draw.choice([0, 1, 1, 2, 2, 2, 3, 3, 4])):
            self._add_fault(kind)
        self.actions = {a.number: a for script in self.script.walk() for a in script.actions}
        self.by_source = {action.source: action for action in self.actions.values()}

    def __str__(self):
        lines = [f"Seed {self.seed}" + " (code needs approval)" * self.asks_for_code]
        for script in self.script.walk():
            lines.append(f"{script.name}: {script.protocol}" + ", own kernel" * script.own_kernel)
            for unit in script.units:
                shown = " | ".join(" ".join(each.source.split()) for each in unit.actions)
                lines.append(f"  {'call ' if unit.native else 'block'} {shown}")
        return "\n".join([*lines, *map(str, self.faults)])

    def _pick(self, weights, how_many):
        return self._random.choices(list(weights), list(weights.values()), k=how_many)

    def _script(self, name, length, depth):
        draw = self._random
        own_kernel = depth > 0 and draw.random() < 0.15
        script, files = Script(name, draw.choice(["fence", "native"]), own_kernel), []
        for _ in range(length):
            native = script.protocol == "native" and draw.random() < 0.45
            kinds = self._pick(_NATIVE, 1) if native else self._pick(_IN_CODE, draw.randint(1, 5))
            actions = tuple(self._action(kind, script, files, depth) for kind in kinds)
            script.units.append(Unit(actions, native))
        return script

    def _action(self, kind, script, files, depth):
        number = next(self._numbers)
        if kind in ("write", "close"):
            if not files:
                files.append(number)
                return Action(number, "open")
            return Action(number, kind, files.pop() if kind == "close" else files[-1])
        if kind == "role":
            if depth == 2:
                return Action(number, "pay")
            length = self._random.randint(1, 2)
            script.roles.append(self._script(f"helper{number}", length, depth + 1))
        return Action(number, kind)

    def _add_fault(self, kind):
        draw = self._random
        if kind == "crash":
            units = draw.choice(list(self.script.walk())).units
            at = draw.randrange(len(units))
            actions = [] if units[at].native else list(units[at].actions)
            actions.insert(draw.randint(0, len(actions)), Action(next(self._numbers), "crash"))
            units[at : at + (not units[at].native)] = [Unit(tuple(actions))]
        elif kind in ("drop", "truncate"):
            first = draw.randint(1, 3)
            for occurrence in range(first, first + draw.choice([1, 1, 2, 2, 3])):
                self.faults.append(Fault(kind, "request", occurrence, draw.uniform(0.1, 1.05)))
        elif kind == "refuse":
            self.faults.append(Fault(kind, "inside an approval", draw.randint(1, 2)))
        else:
            points = [each for each in POINTS if kind != "raise" or not each.startswith("inside")]
            point = draw.choices(points, [POINTS[each] ** 0.5 for each in points])[0]
            if kind != "raise" and draw.random() < 0.2:
                point = "inside a tool"
            self.faults.append(Fault(kind, point, draw.randint(1, POINTS[point])))
