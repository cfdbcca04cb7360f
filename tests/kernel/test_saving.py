"""Variables that outlive their kernel, and kernels in other interpreters."""

import os
import sys
import venv

import pytest

from midstream.errors import MidstreamError
from midstream.kernel.sandbox import Sandbox
from tests.kernel.driver import Run, failure, shown

OTHER_PYTHONS = os.environ.get("TEST_PYTHONS", "").split()


async def moved(start, code, **tools):
    """A new kernel with what `code` left in another, and what was lost on the way."""
    first, second = await start(saved_mb=64), await start()
    await shown(first, code, **tools)
    saved = await first.save()
    return second, saved.lost | await second.load(saved.data, saved.files)


async def test_data_modules_and_aliases_come_back(start):
    code = """
        import pandas as pd, xml.dom.minidom
        df = pd.DataFrame({"a": [1, 2]})
        rows = [1]; other = [2]; both = {"rows": rows, "other": other, "df": df}
    """
    kernel, lost = await moved(start, code)
    code = "both['rows'] is rows, both['other'] is other, both['df'] is df, xml.dom.minidom.Node"
    assert (lost, await shown(kernel, f"all([{code}]), int(df.a.sum())")) == ({}, "(True, 3)\n")


async def test_functions_and_classes_see_the_live_namespace(start):
    code = """
        import dataclasses
        rate = 2
        def cost(n=1): return price(n) * rate
        def counter():
            n = 0
            def tick():
                nonlocal n
                n += 1
                return n if n > 1 else tick()
            return tick, lambda: n
        tick, peek = counter()
        @dataclasses.dataclass
        class Base:
            x: int
            def total(self): return self.x * rate
        class Order(Base):
            def total(self): return super().total() + 1
        order, alias = Order(1), price
    """
    kernel, lost = await moved(start, code, price=lambda n: n)
    code = "rate = 10\ncost(), tick(), peek(), order.total(), type(order) is Order, order, alias(4)"
    assert lost == {}
    assert await shown(kernel, code, price=lambda n: n) == "(10, 2, 2, 11, True, Order(x=1), 4)\n"
    assert "in cost: def cost" in (await failure(kernel, "cost()")).error


async def test_what_cannot_be_kept_is_named_and_costs_nothing_else(start, tmp_path):
    (tmp_path / "helper.py").write_text("class Thing: pass")
    code = """
        import os, helper
        thing, live, file, big = helper.Thing(), (n for n in [1]), open("helper.py"), bytes(10**8)
        def uses_live(): return live
        os.remove("helper.py")
    """
    kernel, lost = await moved(start, code)
    assert set(lost) == {"helper", "thing", "live", "file", "big"}
    assert "over 64 MB" in lost["big"]
    assert "generator" in lost["live"]
    assert "No module named 'helper'" in lost["thing"]
    assert set(await kernel.variables()) == {"os", "uses_live"}


async def test_saving_again_is_free_until_something_runs(kernel):
    await shown(kernel, "x = 1")
    first = await kernel.save()
    assert await kernel.save() is first
    await shown(kernel, "x = 2")
    assert (await kernel.save()).data != first.data


async def test_a_crash_while_saving_loses_nothing(kernel):
    await shown(kernel, "import os\nclass A:\n    def __reduce__(self): os._exit(1)\na = A()")
    assert "died while saving" in (await kernel.save()).lost["all variables"]
    assert await shown(kernel, "type(a).__name__") == "'A'\n"


async def test_damaged_data_is_reported(kernel):
    assert await kernel.load(b"nonsense") == {"all variables": "the saved data is damaged"}


async def test_workspace_modules_import_but_break_nothing(start, tmp_path):
    for name in ("json", "ast", "select", "random", "traceback"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    kernel = await start()
    code = "open('mine.py', 'w').write('def f(): 1 / 0')\nimport mine\nmine.f()"
    assert "line 1 of mine.py, in f" in (await failure(kernel, code)).error
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize("python", [None, *OTHER_PYTHONS])
async def test_an_interpreter_needs_no_packages(start, tmp_path, python):
    """Name more interpreters in TEST_PYTHONS."""
    if python is None:
        venv.create(tmp_path / ".venv", symlinks=True)
    kernel, second = await start(Sandbox(python=python)), await start(Sandbox(python=python))
    code = """
        import asyncio, os
        def f(): return [read(n) for n in range(2)]
        values = [read(f"{n}") for n in range(3)]
        await asyncio.sleep(0)
    """
    run = await Run(kernel, reads=["read"], read=lambda n: n)(code)
    assert [call.early for call in run.made] == [False, True, True]
    assert (await failure(kernel, "values[5]")).shapes == {"values": "list of 3 ['0', '1', '2']"}
    assert (await Run(kernel)("os._exit(1)")).outcome.status == "died"
    assert await second.load((await kernel.save()).data) == {}
    assert await shown(second, "f(), values[0]", read=lambda n: n) == "([0, 1], '0')\n"


NEWER = {
    (3, 12): ("type Id = int\ndef f[T](x: T, id: Id): return x", "f(1, 2), Id.__value__(2)"),
    (3, 14): (
        """
        import dataclasses
        live = (n for n in [])
        def g(x: Missing): return x
        @dataclasses.dataclass
        class Node:
            value: int
            next: Node | None = None
        node = Node(2)
        """,
        "g(1), Node(3, node).next.value",
    ),
    (3, 15): ("lazy import json, csv\njson.dumps(1)", "json.loads('1'), 2"),
}


@pytest.mark.parametrize("version", NEWER, ids=str)
@pytest.mark.parametrize("python", [None, *OTHER_PYTHONS])
async def test_what_newer_syntax_makes_comes_back(start, python, version):
    if python is None and sys.version_info < version:
        pytest.skip("It needs a newer Python.")
    kernel = await start(Sandbox(python=python))
    if await shown(kernel, f"import sys; sys.version_info < {version}") == "True\n":
        pytest.skip("It needs a newer Python.")
    code, check = NEWER[version]
    await shown(kernel, code)
    for _ in range(2):
        saved, kernel = await kernel.save(), await start(Sandbox(python=python))
        assert set(saved.lost | await kernel.load(saved.data)) <= {"live", "csv"}
    assert await shown(kernel, check) == "(1, 2)\n"


async def test_an_interpreter_that_fails_is_named(start):
    broken = Sandbox(launcher=["sh", "-c", "echo no such image >&2"], python=sys.executable)
    with pytest.raises(MidstreamError, match=r"did not start.*no such image"):
        await start(broken)
