"""A misused API brings its real signature, or the nearest real names, into the error."""

import os

import pytest

from midstream.kernel.protocol import Binding
from midstream.kernel.sandbox import Sandbox
from tests.kernel.driver import Run, failure, final_answer, shown

LIBRARY = """\
import functools

def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

class Table:
    def __init__(self, rows, name="t"): ...
    def sort_values(self, by: str, *, ascending: bool = True): ...
    def sort_index(self): ...
    def copy(self): return self
    @classmethod
    def from_rows(cls, rows): ...
    @logged
    def merge(self, other, how="inner"): ...

def read_csv(path, sep=",", engine=object()):
    return path + ""
"""
PYTHONS = [None, *os.environ.get("TEST_PYTHONS", "").split()]
HINTS = {
    "t.sort_values(column='a')": "Usage: t.sort_values(by, *, ascending=True)",
    "print(t.copy().sort_values())": "Usage: Table.sort_values(by, *, ascending=True)",
    "t.merge()": "Usage: t.merge(other, how='inner')",
    "tables.Table(data=1)": "Usage: tables.Table(rows, name='t')",
    "tables.Table.from_rows()": "Usage: tables.Table.from_rows(rows)",
    "print(\n  tables.read_csv(\n3))": "Usage: tables.read_csv(path, sep=',', engine=...)",
    "def f(x):\n  x.merge()\nf(t)": "Usage: x.merge(other, how='inner')",
    "'a'.split(on='b')": "Usage: 'a'.split(sep=None, maxsplit=-1)",
    "sorted([], cmp=1)": "Usage: sorted(iterable, /, *, key=None, reverse=False)",
    "t.sort('a')": "The nearest real names:\n  sort_index()\n  sort_values(by, *, ascending=True)",
    "tables.read_cvs": "The nearest real names:\n  read_csv(path, sep=',', engine=...)",
    "from tables import readcsv": "The nearest real names:\n  read_csv(path, sep=',', engine=...)",
    "tables.Table.fromRows": "The nearest real names:\n  from_rows(rows)",
}
NO_HINT = [
    "print(1 + tables.read_csv('a'))",
    "len(3)",
    "t.zebra",
    "import importlib\nimportlib.import_module('zebra')",
    "from tables import zebra",
    "None.sort",
    "def mine(a): ...\nmine()",
    "class Mine:\n  def sorts(self): ...\nMine().sort",
    "raise TypeError(1)",
]


@pytest.mark.parametrize("python", PYTHONS)
async def test_a_library_is_described_and_nothing_else_is(start, tmp_path, python):
    kernel = await start(Sandbox(python=python))
    (tmp_path / "tables.py").write_text(LIBRARY)
    await shown(kernel, "import tables\nt = tables.Table([])")
    for code, hint in HINTS.items():
        assert (await failure(kernel, code)).error.endswith(f"\n{hint}"), code
    for code in NO_HINT:
        assert "Error: " in (await failure(kernel, code)).error.splitlines()[-1], code


async def test_a_tool_is_described(kernel):
    run = Run(kernel)
    run.bindings = [
        Binding("price", ("ticker",), 'def price(ticker: str) -> float:\n    """Now."""')
    ]
    for code in ("price('a', 'b')", "price.get('a')"):
        assert (await run(code)).outcome.error.endswith("\nUsage: price(ticker: str) -> float")


ADVICE = ("ordinary functions", "drop `await`", "Read-only calls overlap")
AWAITED_AT_ONCE = [
    "await send('A')",
    "print(1, (await send(\n  to='A'\n))[0])",
    "[await send(n) for n in 'AB']",
    "await asyncio.gather(*[send(n) for n in 'AB'])",
    "await asyncio.gather(send('A'), send('B'), return_exceptions=True)",
    "from asyncio import gather\nawait gather(*(send(n) for n in 'AB'))",
    "task = asyncio.create_task(send('A'))",
    "asyncio.run(send('A'))",
    "async def main(mail=send):\n  return await mail('A')\nasyncio.run(main())",
]
AWAITED_LATER = [
    "sent = send('A')\nawait sent",
    "tasks = [send('A')]\nawait asyncio.gather(*tasks)",
    "tasks = [send('A')[0]]\nawait asyncio.gather(*tasks)",
]
NOT_AWAITED = [
    "await asyncio.sleep(0, send('A'))",
    "await asyncio.to_thread(send, 'A')",
    "await asyncio.gather(*[asyncio.sleep(0, r) for r in send('A')])",
    "async def mine(*_): ...\nawait mine(*map(send, 'A'))",
    "def run(_): ...\nrun(send('A'))",
]


@pytest.mark.parametrize("python", PYTHONS)
async def test_an_awaited_tool_is_explained_and_if_possible_does_not_run(start, python):
    kernel = await start(Sandbox(python=python))

    async def run(code):
        return await Run(kernel, send=lambda to: [to], final_answer=final_answer)(code)

    assert "send() did not run" in (await run("await send('A')")).outcome.error
    await run("import asyncio")
    for code in AWAITED_AT_ONCE + AWAITED_LATER:
        ran = await run(code)
        assert all(ran.outcome.error.count(words) == 1 for words in ADVICE), code
        assert len(ran.started) == (code in AWAITED_LATER), code
        assert ("did not run" in ran.outcome.error) == (not ran.started), code
    for code in NOT_AWAITED:
        ran = await run(code)
        assert (ran.outcome.status, len(ran.started)) == ("done", 1), code
    assert (await run("await final_answer(1)")).outcome.status == "halted"
    assert ADVICE[0] not in (await run("await print()")).outcome.error


@pytest.mark.parametrize("python", PYTHONS)
async def test_reading_the_code_again_repeats_no_warning(start, python):
    run = Run(await start(Sandbox(python=python)), ["get"], get=lambda key: key)
    await run("a = get(1)\nlen(get('\\d'), a is 1)")
    assert run.text.count('"is" with') == 1
    assert run.text.count("invalid escape") <= 1  # It is shown from Python 3.12.


async def test_a_variable_that_cannot_be_asked_its_class_is_still_described(kernel):
    code = "import weakref\nclass A: ...\ngone = weakref.proxy(A())\n[gone][1]"
    assert (await failure(kernel, code)).shapes == {"gone": "ProxyType"}


async def test_finding_it_runs_none_of_the_code(kernel, tmp_path):
    (tmp_path / "spies.py").write_text(
        """\
seen = []

class Default:
    def __repr__(self): seen.append("repr"); return ""

class Spy:
    @property
    def inner(self): seen.append("inner"); return self
    @property
    def __class__(self): seen.append("class"); return Spy
    @property
    def __doc__(self): seen.append("doc")
    def __getattr__(self, name): seen.append(name); raise KeyError
    def __call__(self, a): ...
    def method(self, a=Default()): ...
"""
    )
    await shown(kernel, "import spies\nspies.helper = spies.Spy()")
    assert (await failure(kernel, "spies.helper.inner.method(b=1)")).error.endswith("method(a=...)")
    assert (await failure(kernel, "spies.helpr")).error.endswith("\n  helper")
    await failure(kernel, "spies.helper()")
    assert await shown(kernel, "spies.seen") == "['inner']\n"
