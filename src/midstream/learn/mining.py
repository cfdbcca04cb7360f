"""Finds the calls that follow from an earlier one by a rule. See docs/toolbox.md.

From each kind of call a plan grows a step at a time. The places where its arguments could have
come from are put to a vote, and a step is kept only if it then holds against the whole recording.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any

from midstream.learn.plan import EACH, Constant, Field, Input, Path, Plan, Source, Step
from midstream.learn.runs import Call, Run, canonical
from midstream.learn.tape import Recording, Tape

AGREEMENT = 0.9
"""The share of a read's recorded arguments that one rule must explain. For effects, it is all."""
NEEDED = 1 / 3
"""The share of uses that must have wanted a read."""
USEFUL = 1 / 5
"""The share of a fan-out's reads that must have been wanted."""
BROKEN = 0.02
"""The share of uses in which a plan that only reads may fail."""

_MAX_STEPS = 8
_SAMPLE = 200
_CANDIDATES = 27
_MAX_DEPTH, _MAX_LISTS, _MAX_PATHS = 8, 3, 50
_MAX_CONSTANT_CHARS = 200
NOT_FUNCTIONS = ("run_code", "edit_file", "final_answer", "as_data")

Start = tuple[Run, int]


@dataclass
class Use:
    tape: Tape
    inputs: dict[Input, Any]
    results: list[Any]


@dataclass
class Trial:
    """A plan, tried in place of each recorded call like its first."""

    plan: Plan
    uses: list[Use]
    misfits: int
    """How often its inputs were not known in time."""
    broken: int

    @property
    def saved(self) -> int:
        return sum(use.tape.saved for use in self.uses)

    @property
    def extra_reads(self) -> int:
        return sum(use.tape.extra_reads for use in self.uses)


def mine(recording: Recording, support: int) -> list[Trial]:
    """The plans that each save calls in `support` places or more, best first."""
    starts: defaultdict[tuple[str, ...], list[Start]] = defaultdict(list)
    for run in recording.runs:
        for at, call in enumerate(run.calls):
            if not call.failed and call.tool not in NOT_FUNCTIONS:
                starts[call.tool, *sorted(call.arguments)].append((run, at))
    grown = [_grow(recording, each, support) for each in starts.values() if len(each) >= support]
    kept: list[Trial] = []
    taken: set[tuple[int, int]] = set()
    for trial in sorted(grown, key=lambda trial: -trial.saved):
        places = [[(id(use.tape.run), at) for at in use.tape.matched] for use in trial.uses]
        fresh = [each for each in places if each[1:] and taken.isdisjoint(each)]
        if len(fresh) >= support:  # Otherwise it is a part of a better one.
            kept.append(trial)
            taken.update(place for each in fresh for place in each)
    return kept


def _try(recording: Recording, plan: Plan, starts: Sequence[Start]) -> Trial:
    trial = Trial(plan, [], 0, 0)
    taken: defaultdict[int, set[int]] = defaultdict(set)
    for run, at in starts:
        if at in taken[id(run)]:
            continue
        tape = Tape(recording, run, at, taken[id(run)])
        if (inputs := tape.inputs(plan)) is None:
            trial.misfits += 1
        elif (results := tape.follow(plan, inputs)) is None:
            trial.broken += 1
        else:
            trial.uses.append(Use(tape, inputs, results))
            taken[id(run)].update(tape.matched)
    return trial


def _grow(recording: Recording, starts: list[Start], support: int) -> Trial:
    first = starts[0][0].calls[starts[0][1]]
    plan = (Step(first.tool, tuple((key, Input(0, key)) for key in first.arguments)),)
    best, sample = Trial(plan, [], 0, 0), random.Random(0).sample(starts, min(_SAMPLE, len(starts)))
    sample.sort(key=lambda start: start[1])  # A run's earlier calls come first.
    while len(best.plan) < _MAX_STEPS:
        steps = _candidates(recording, _try(recording, best.plan, sample))
        ranked = [_try(recording, (*best.plan, step), sample) for step in steps]
        ranked.sort(key=lambda trial: (-trial.saved, trial.extra_reads))
        trials = (_try(recording, each.plan, starts) for each in ranked[:_MAX_STEPS])
        better = next((each for each in trials if _holds(recording, each, best, support)), None)
        if better is None:
            break
        best = better
    return best


def _holds(recording: Recording, trial: Trial, before: Trial, support: int) -> bool:
    """Whether the plan's last step has earned its place."""
    step, places = trial.plan[-1], len(trial.uses) + trial.misfits + trial.broken
    earlier = {(id(use.tape.run), use.tape.start): use.tape.saved for use in before.uses}
    wanted = [
        use.tape.saved - earlier.get((id(use.tape.run), use.tape.start), 0) for use in trial.uses
    ]
    made = [len(use.results[-1]) if step.loops else 1 for use in trial.uses]
    needed = sum(count > 0 for count in wanted)
    if needed < support or trial.saved <= before.saved:
        return False
    # One item picked from a list is a judgement. The model must have gone through whole lists.
    if step.loops and sum(a == b > 1 for a, b in zip(wanted, made, strict=True)) < support:
        return False
    # Nor is the first item a rule, if the model goes on to others as it sees fit.
    if any(isinstance(part, int) for each in step.fields for part in each.path):
        left = ({use.tape.run.calls[at].tool for at in use.tape.ahead()} for use in trial.uses)
        if sum(step.tool in tools for tools in left) > (1 - AGREEMENT) * needed:
            return False
    if any(each.tool not in recording.reads for each in trial.plan[1:]):
        if trial.misfits or trial.broken or any(use.tape.extra_effects for use in trial.uses):
            return False
    elif trial.broken > BROKEN * places:
        return False
    if step.tool not in recording.reads:
        return True
    share = NEEDED if step.fields else AGREEMENT
    return needed >= share * places and sum(wanted) >= USEFUL * sum(made)


def _candidates(recording: Recording, trial: Trial) -> Iterator[Step]:
    following: defaultdict[tuple[str, ...], list[tuple[Use, Call]]] = defaultdict(list)
    for use in trial.uses:
        ahead = [use.tape.run.calls[at] for at in use.tape.ahead()]
        for call in {call.tool: call for call in reversed(ahead)}.values():
            if not call.failed and call.tool not in NOT_FUNCTIONS:
                following[call.tool, *sorted(call.arguments)].append((use, call))
    for (tool, *_), seen in following.items():
        if len(seen) < NEEDED * len(trial.uses):
            continue
        keys = list(seen[0][1].arguments)
        share = AGREEMENT if tool in recording.reads else 1
        options = [_vote(trial.plan, seen, key, share) for key in keys]
        steps = (Step(tool, tuple(zip(keys, each, strict=True))) for each in product(*options))
        yield from (step for step in islice(steps, _CANDIDATES) if step.is_one_fan_out)


def _vote(plan: Plan, seen: list[tuple[Use, Call]], key: str, share: float) -> list[Source]:
    """The sources that explain an argument, the likeliest first. With none, it took judgement."""
    votes = Counter(source for use, call in seen for source in _sources(plan, use, call, key))
    found = [source for source, count in votes.most_common() if count >= share * len(seen)]
    value = seen[0][1].arguments[key]
    text = canonical(value)
    if any(canonical(call.arguments[key]) != text for _, call in seen):
        return found[:3]
    if value is None or (isinstance(value, int | float) and abs(value) < 10):
        return [Constant(text)]  # Such a value is found in results by chance.
    # What stays the same for the same inputs may yet depend on them.
    firsts = {use.tape.run.calls[use.tape.start].key for use, _ in seen}
    fixed = len(firsts) > 2 or not plan[0].arguments
    storable = len(text) <= _MAX_CONSTANT_CHARS and "[redacted]" not in text
    return found[:3] or [Constant(text)] * (fixed and storable)


def _sources(plan: Plan, use: Use, call: Call, key: str) -> list[Source]:
    value, run = call.arguments[key], use.tape.run
    found: list[Source] = [each for each, given in use.inputs.items() if _same(given, value)]
    for number, (step, result) in enumerate(zip(plan, use.results, strict=True)):
        paths = dict.fromkeys(islice(_paths(result, value, ()), _MAX_PATHS))
        found += [Field(number, path) for path in paths if not step.loops or path[:1] == (EACH,)]
    is_new = all(step.tool != call.tool for step in plan)
    if is_new and run.was_said(value, run.calls[use.tape.start]):
        found.append(Input(len(plan), key))
    return found


def _same(one: Any, other: Any) -> bool:
    return type(one) is type(other) and bool(one == other)


def _paths(within: Any, value: Any, path: Path, lists: int = 0) -> Iterator[Path]:
    """Where the value is. An item of a list is there as one of all, or as the first or the last."""
    if _same(within, value):
        yield path
    elif len(path) == _MAX_DEPTH:
        return
    elif isinstance(within, dict):
        for key, each in within.items():
            yield from _paths(each, value, (*path, key), lists)
    elif isinstance(within, list) and lists < _MAX_LISTS:
        for index, each in enumerate(within):
            for found in _paths(each, value, (*path, EACH), lists + 1):
                ends = [0] * (index == 0) + [-1] * (index == len(within) - 1)
                yield from ((*path, end, *found[len(path) + 1 :]) for end in ends)
                yield found
