"""Read-only calls overlap, and the code cannot tell."""

import asyncio
import random

import pytest

from midstream.kernel.protocol import Raise, Source
from tests.kernel.driver import Run, shown, statements

SETUP = """
    names = ["a", "b", "c"]; table = {"a": 1, "b": 2, "c": 3}; out = []; total = 0
    class Odd:
        def __str__(self): return "odd"
    odd = Odd(); file = open("notes.txt", "w")
    def mine(*_): return 0
    import json
"""


@pytest.mark.parametrize(
    "code",
    [
        "a = get(1)\nb = get(2)\nc = get(key=3)",
        "a = get(1); print(a); b = get(1); c = get(1)",
        "a = get(names[0])\nk = names[1].upper() + '!'\nget(k)\nget(f'{k!r:>9}{len(names)}')",
        "for n in names: out.append(get(n))",
        "for i, (k, v) in enumerate(table.items()):\n    table[k] = get([i, k, v])",
        "for n in names:\n    r = get(n)\n    total += r['n'] * 2\n    print(f\"{r['n']:.2f}\")",
        "for n in names: out.extend(get(n))",
        "for n in names: out += [get(n)['n']]",
        "for n in names:\n    r = get(n)\n    table[r['n']] = r",
        "x = [get(n) for n in names]",
        "x = {n: get(n)['n'] for n in sorted(table)}",
        "sum(get(n)['n'] for n in range(3))",
        "', '.join(str(get(a + b)) for a, b in zip(names, reversed(names)))",
        "x = list(map(get, names))",
        "mine([get(n) for n in names])",
        "text = json.dumps({n: get(n) for n in names}, indent=2)",
        "alias = out\nalias.append(get(1)); names.pop()\nx: list[int] = [get(n) for n in names]",
        "for n in listing(): get(n)",
        "found = listing()\nx = [get(n) for n in found]",
    ],
)
async def test_three_calls_are_in_flight_at_once(kernel, code):
    barrier = asyncio.Barrier(3)

    async def get(key):
        await asyncio.wait_for(barrier.wait(), 30)
        return {"n": 1}

    await shown(kernel, SETUP)
    run = await Run(kernel, ["get", "listing"], get=get, listing=lambda: [1, 2, 3])(code)
    assert run.outcome.status == "done"
    assert run.made == run.started


@pytest.mark.parametrize(
    "barrier",
    [
        "put()",
        "mine()",
        "mine(1, 2)",
        "json.dumps(1)",
        "import os",
        "if names: pass",
        "x = names and 1",
        "x = [n for n in names if n]",
        "x = str(odd)",
        "x = sorted(names, key=mine)",
        "print(1, file=file)",
        "file = None",
        "len = mine; len()",
        "open('notes.txt', 'w')",
        "x = (put() for n in names)",
        "for _ in range(10**6): pass",
        "x = 'a' * 10**7",
    ],
)
async def test_it_never_looks_past_a_barrier(kernel, barrier):
    for separator in ("\n", "; ")[: 1 if barrier.startswith(("if", "for")) else 2]:
        await shown(kernel, SETUP)
        run = Run(kernel, ["get"], get=lambda key: asyncio.sleep(0.02), put=lambda: 0)
        await run(separator.join(["get(1)", barrier, "get(2)"]))
        assert run.outcome.status == "done"
        assert not any(call.early for call in run.started)


async def test_a_statement_that_arrives_during_a_call_starts_early(kernel):
    release = asyncio.Event()
    run = Run(kernel, ["get"], get=lambda key: release.wait())
    block = await run.open()
    first = asyncio.create_task(block.run(Source("a", "k = 2; x = get(1)")))
    await run.until(lambda: run.started)
    block.expect(Source("b", "y = get(k)", 2))
    await run.until(lambda: len(run.started) == 2)
    release.set()
    assert [call.statement for call in (await first).calls] == ["a"]
    (call,) = (await block.run(Source("b", "y = get(k)", 2))).calls
    await block.close()
    assert (call.statement, call.arguments, call.early, call.reentrant) == (
        "b",
        {"key": 2},
        True,
        False,
    )
    assert len(run.started) == 2


async def test_guesses_are_bounded_and_cancelled_after_an_error(kernel):
    cancelled = []

    async def get(key):
        if key == 0:
            await run.until(lambda: len(run.started) >= 16)
            raise Raise(["ValueError"], "no")
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(key)

    run = Run(kernel, ["get"], get=get)
    await run("x = [get(n) for n in range(500)]")
    assert (run.outcome.status, len(run.made), len(run.started)) == ("failed", 1, 16)
    assert sorted(cancelled) == list(range(1, 16))


async def test_a_long_loop_overlaps_to_its_end(kernel):
    run = Run(kernel, ["get"], get=lambda key: asyncio.sleep(0.001, key))
    await run("x = [get(n) for n in range(300)]\nx == list(range(300))")
    assert (run.text, len(run.started)) == ("True\n", 300)
    assert any(call.early for call in run.made[-20:])


class World:
    """Tools whose reads depend on every write so far."""

    def __init__(self):
        self.version = 0

    def get(self, key):
        if key == 13:
            raise Raise(["KeyError"], "unlucky")
        return (len(str(key)) + self.version * 7) % 20

    def rows(self, key):
        return [self.get(key), self.version]

    def put(self, key):
        self.version += 1 + len(str(key))


def program(rng):
    def number(depth):
        if depth == 0:
            return rng.choice(["1", "2", "a", "b", "xs[0]", "len(ys)", "xs[-1]", "d['k']"])
        n, s = (lambda: number(rng.randrange(depth))), (lambda: sequence(depth - 1))
        return rng.choice(
            [f"get({n()})"] * 4
            + [f"({n()} + {n()})", f"sum(get(v) for v in {s()})", f"get({s()})", f"max({s()})"]
            + ["get(f'{a}-{ys}')", f"({n()} if {n()} > 3 else {n()})", f"d.get({n()}, 0)"]
        )

    def sequence(depth):
        if depth == 0:
            return rng.choice(["xs", "ys", "[a, b]", "xs[:2]", "range(2)", "list(d.values())"])
        n = number(depth - 1)
        return rng.choice([f"rows({n})", f"[get(v + {n}) for v in xs[:3]]", f"[xs, ys][{n} % 2]"])

    def simple():
        n, s = number(2), sequence(rng.randrange(2))
        return rng.choice(
            [
                *(f"a = {n}", f"b += {n}", f"xs.append({n})", f"ys = list({s})", "ys = xs"),
                *(f"xs[0] = {n}", f"d[{n}] = a", f"d['k'] += {n}", f"ys += list({s})[:2]"),
                *(f"print({n}, xs)", f"put({n})", f"a, b = rows({n})", "xs.sort()", "bump()"),
                *(f"[xs, ys][{n} % 2].append(b)", "get(a)", "get(1)", "xs.reverse()"),
            ]
        )

    def statement():
        loop = f"for a in list({sequence(1)})[:3]:\n    {simple()}\n    {simple()}"
        return rng.choice([simple(), simple(), f"{simple()}; {simple()}", loop])

    setup = "a = 1; b = 2; xs = [3, 1]; ys = xs; d = {'k': 0}\ndef bump(): put(xs.append(0))"
    return "\n".join([setup, *(statement() for _ in range(6)), "print(a, b, xs, ys, d)"])


def sequentially(code):
    world, printed, calls = World(), [], []

    def logged(name):
        return lambda key: calls.append(name) or getattr(world, name)(plain(key))

    def plain(key):
        return list(key) if isinstance(key, range) else key

    namespace = {name: logged(name) for name in ("get", "rows", "put")}
    namespace["print"] = lambda *items: printed.append(" ".join(map(str, items)) + "\n")
    try:
        for source in statements(code):
            exec(source.text, namespace)
    except Exception:
        return "failed", "".join(printed), calls
    return "done", "".join(printed), calls


async def test_random_programs_behave_as_if_run_in_order(kernel):
    early = 0
    for seed in range(150):
        rng, world = random.Random(seed), World()
        code = program(rng)

        def late(read, rng=rng):
            return lambda key: asyncio.sleep(rng.choice([0, 0, 0.001]), read(key))

        tools = {"get": late(world.get), "rows": late(world.rows), "put": world.put}
        run = await Run(kernel, ["get", "rows"], **tools)(code)
        assert (run.outcome.status, run.text, [c.name for c in run.made]) == sequentially(code), (
            code
        )
        assert run.outcome.status == "failed" or len(run.started) == len(run.made), code
        early += sum(call.early for call in run.made)
    assert early > 100
