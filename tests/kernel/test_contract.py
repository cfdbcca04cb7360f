"""What every Python kernel must do. A new backend adds itself to the `started` fixture here."""

import asyncio
import base64
import math
from contextlib import AsyncExitStack

import pytest
import pytest_asyncio

from midstream.errors import MidstreamError
from midstream.kernel.client import start_kernel
from midstream.kernel.jupyter import start_jupyter
from midstream.kernel.protocol import Raise, Source
from midstream.kernel.sandbox import Sandbox
from midstream.limits import Limits
from tests.kernel.driver import Run, failure, final_answer, shown
from tests.kernel.notebook import running_notebook

pytestmark = pytest.mark.asyncio(loop_scope="module")

FORGET = """
    import sys
    sys.stdout = sys.__stdout__
    [globals().pop(name) for name in {names} + ["sys"] if name in globals()];
"""


@pytest.fixture(scope="module")
def workspace(backend, tmp_path_factory):
    return tmp_path_factory.mktemp(backend)


@pytest.fixture(scope="module", params=["builtin", "kernelspec", "attached"])
def backend(request):
    return request.param


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def started(backend, workspace, tmp_path_factory):
    """One kernel serves all the tests, as Jupyter takes a second to start."""
    async with AsyncExitStack() as stack:
        if backend == "builtin":
            kernel = await start_kernel(workspace, Sandbox(), Limits(), print)
        elif backend == "kernelspec":
            kernel = await start_jupyter("jupyter:python3", workspace, Sandbox(), Limits(), print)
        else:
            running = running_notebook(workspace, tmp_path_factory.mktemp("notebook"))
            name = (await stack.enter_async_context(running)).kernel
            kernel = await start_jupyter(name, workspace, Sandbox(unconfined=True), Limits(), print)
        stack.push_async_callback(kernel.close)
        yield kernel


@pytest_asyncio.fixture(loop_scope="module")
async def kernel(started):
    yield started
    await shown(started, FORGET.format(names=list(await started.variables())))


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a busy machine, code that does stop may take longer than the usual wait before a kill."""
    monkeypatch.setattr("midstream.kernel.block.SIGNALS", 120)


def price(ticker, currency="USD"):
    """Latest price."""
    return len(ticker)


@pytest.mark.parametrize(
    ("code", "text"),
    [
        ("1\n2", "2\n"),
        ("1\nx = 2", ""),
        ("x = 2; x", "2\n"),
        ("'港';  # quiet", ""),
        ("'a;'  # ;", "'a;'\n"),
        ("None", ""),
        ("import io, sys; sys.stdout = io.StringIO()\n5", "5\n"),
        ("# nothing", ""),
        ("for i in range(2): i", ""),
        ("print(__name__)", "__main__\n"),
        ("größe = '港🌊'; print(größe, len('a\u2028b'))", "港🌊 3\n"),
        ("step = 3\nlist(n * step for n in (1, 2))", "[3, 6]\n"),
        (
            "from __future__ import annotations\ndef f(x: Later): pass\nf.__annotations__['x']",
            "'Later'\n",
        ),
        ("import pickle\nclass A: pass\ntype(pickle.loads(pickle.dumps(A()))) is A", "True\n"),
        ("import inspect\ndef f(): pass\ninspect.getsource(f)", "'def f(): pass\\n'\n"),
        ("import sys\nsys.stdout.close()\nprint('back')", "back\n"),
        ("import os\nn = os.write(1, b'\\xff')", "\ufffd"),
        ("import asyncio\nasyncio.run(asyncio.sleep(0, 1))\nawait asyncio.sleep(0, 2)", "2\n"),
        ("import asyncio; t = asyncio.create_task(asyncio.sleep(0, 3))\nawait t", "3\n"),
        ("import asyncio\ng = asyncio.gather(asyncio.sleep(0, 4))\nawait g", "[4]\n"),
    ],
)
async def test_a_block_means_what_it_does_in_a_notebook(kernel, code, text):
    assert await shown(kernel, code) == text


async def test_the_namespace_outlives_blocks_and_errors(kernel):
    await failure(kernel, "rows = [1, 2]\n1 / 0")
    assert await shown(kernel, "rows") == "[1, 2]\n"
    assert await kernel.variables() == {"rows": "list of 2 [1, 2]"}


async def test_output_keeps_its_order_across_streams_c_code_and_children(kernel):
    code = """
        import ctypes, subprocess, sys
        print(1); print(2, file=sys.stderr); ctypes.CDLL(None).puts(b"3")
        subprocess.run(["echo", "4"]);
    """
    assert await shown(kernel, code) == "1\n2\n3\n4\n"


async def test_output_arrives_before_a_call_that_follows_it(kernel):
    run = Run(kernel, seen=lambda: run.text)
    await run("for i in range(50):\n    print(i, end=' ')\n    assert seen().endswith(f'{i} ')")
    assert run.outcome.status == "done"


async def test_tracebacks_show_the_models_lines_only(kernel):
    await shown(kernel, "import json\ndef read(text):\n    return json.loads(text)")
    outcome = await failure(kernel, "raw = '{'\n\nread(raw)")
    assert outcome.error.splitlines()[:4] == [
        "Traceback:",
        "  line 3: read(raw)",
        "  line 3 of an earlier block, in read: return json.loads(text)",
        "  in json.loads",
    ]
    assert "JSONDecodeError: Expecting" in outcome.error
    assert outcome.shapes == {"text": "str '{'", "raw": "str '{'"}


@pytest.mark.parametrize(
    ("code", "part"),
    [
        ("Now we add", "line 1: Now we add\nSyntaxError"),
        ("x = 1\nreturn x", "line 2: return x\nSyntaxError"),
        ("x = '\0'", "null bytes"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("exit()", "SystemExit"),
        ("input()", "EOFError: Nobody can type"),
        ("import sys; sys.stdin.read()", "EOFError: Nobody can type"),
        ("def f(): f()\nf()", "RecursionError"),
        ("raise ValueError('x' * 10**6)", "ValueError: xxx"),
        ("raise ValueError('\\ud800')", "ValueError: ?"),
        ("class E(Exception):\n    def __str__(self): 1 / 0\nraise E", "E"),
        ("class A:\n    def __repr__(self): 1 / 0\nA()", "ZeroDivisionError"),
        ("try: {}['k']\nexcept KeyError: 1 / 0", "while handling KeyError: 'k', from line 1"),
    ],
)
async def test_errors_are_short_and_leave_the_kernel_working(kernel, code, part):
    error = (await failure(kernel, code)).error
    assert part in error
    assert len(error) < 2000
    assert await shown(kernel, "1") == "1\n"


async def test_errors_show_columns_and_keys(kernel):
    code = """
        import pandas as pd
        df = pd.DataFrame({"Price": [1.5], "Paid": ["$1,200"]})
        order = {"id": 7, "items": [{"sku": "a"}, {"sku": "b"}]}
        class Slow:
            def __repr__(self):
                while True: pass
        slow = Slow()
        print(slow, order, df["price"])
    """
    assert (await failure(kernel, code)).shapes == {
        "slow": "Slow",
        "order": "dict {'id': 7, 'items': list of 2 [{'sku': 'a'}, ...]}",
        "df": "DataFrame of 1 rows, columns {'Price': float64, 'Paid': str like '$1,200'}",
    }


async def test_tools_are_plain_functions(kernel):
    run = await Run(kernel, price=price)("print(price('AB', currency='EUR'))\nhelp(price)")
    assert run.text.startswith("2\n")
    assert "price(ticker, currency)\n    Latest price." in run.text
    assert [(c.name, c.arguments, c.early, c.reentrant) for c in run.made] == [
        ("price", {"ticker": "AB", "currency": "EUR"}, False, True)
    ]
    assert "NameError" in (await failure(kernel, "price('A')")).error


@pytest.mark.parametrize(
    ("call", "part"),
    [
        ("price(1, 2, 3)", "takes 2 positional arguments, but got 3"),
        ("price(1, ticker=2)", "multiple values"),
        ("price(object())", "'ticker': a value of type object is not JSON"),
        ("a = []; a.append(a); price(a)", "contains itself"),
        ("price('x' * 40_000_000)", "too much to send"),
    ],
)
async def test_bad_arguments_fail_in_the_code(kernel, call, part):
    first, line, last, *usage = (await failure(kernel, call, price=price)).error.splitlines()
    assert [each[:7] for each in usage] == ["Usage: "] * last.startswith("TypeError")
    assert (first, line) == ("Traceback:", f"  line 1: {call}")
    assert part in last


async def test_arguments_become_json(kernel):
    code = """
        import dataclasses, datetime, decimal, pathlib, numpy as np, pandas as pd, pydantic
        @dataclasses.dataclass
        class Point:
            x: int
        class Model(pydantic.BaseModel):
            y: int
        df = pd.DataFrame({"k": ["a", "b"], "v": [1, 2]})
        keep([np.int64(1), np.bool_(True), np.eye(1), df, df.v, df.groupby("k").v.sum(), pd.NaT,
              pathlib.Path("a/b"), datetime.date(2020, 1, 2), decimal.Decimal("1.5"), {10, 9},
              (1,), Point(1), Model(y=2), {np.int64(1): 2}, {"a": 1}.keys(), np.float64("nan")])
    """
    run = await Run(kernel, keep=lambda value: None)(code)
    *values, nan = run.made[0].arguments["value"]
    assert math.isnan(nan)
    assert values == [
        *(1, True, [[1.0]], [{"k": "a", "v": 1}, {"k": "b", "v": 2}], [1, 2], {"a": 1, "b": 2}),
        *(None, "a/b", "2020-01-02", 1.5, [9, 10], [1], {"x": 1}, {"y": 2}, {"1": 2}, ["a"]),
    ]


async def test_a_tools_exception_keeps_its_name_and_base(kernel):
    def find(kinds):
        raise Raise(kinds, "no such thing")

    code = """
        for kinds in (["Missing", "KeyError"], ["KeyError"], ["UnicodeDecodeError"]):
            try: find(kinds)
            except (KeyError, ValueError) as error: print(type(error).__name__, error)
    """
    assert (await shown(kernel, code, find=find)).splitlines() == [
        f"{name} no such thing" for name in ("Missing", "KeyError", "UnicodeDecodeError")
    ]


async def test_a_hidden_tool_is_pointed_out_and_comes_back(kernel):
    outcome = await failure(kernel, "price = price('A')\nprice('B')", price=price)
    assert "`del price`" in outcome.shapes["price"]
    assert await shown(kernel, "del price\nprice('AB')", price=price) == "2\n"


async def test_threads_call_side_by_side(kernel):
    barrier = asyncio.Barrier(4)

    async def meet(n):
        await barrier.wait()
        return n

    code = """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(4)
        results = pool.map(meet, range(8))
        list(results)
    """
    run = await Run(kernel, meet=meet)(code)
    assert run.text == f"{list(range(8))}\n"
    assert [call.reentrant for call in run.made] == [False] * 8


async def test_read_only_calls_overlap(kernel):
    barrier = asyncio.Barrier(3)

    async def meet(n):
        await barrier.wait()
        return n

    run = await Run(kernel, reads=["meet"], meet=meet)("a = [meet(n) for n in (1, 2)]\na, meet(3)")
    assert run.text == "([1, 2], 3)\n"


async def test_a_forked_child_cannot_call_tools(kernel):
    code = """
        import multiprocessing
        def work(t): return price(t)
        with multiprocessing.get_context("fork").Pool(1) as pool: pool.map(work, ["A"])
    """
    assert "from a child process" in (await failure(kernel, code, price=price)).error


@pytest.mark.parametrize(
    "code",
    [
        "final_answer(1); print('after')",
        "try: final_answer(1)\nexcept Exception: print('after')",
        "for _ in range(2):\n    try: final_answer(1)\n    except: pass\n    print('after')",
        "try: final_answer(1)\nexcept BaseException:\n    while True: pass",
        "async def f(): final_answer(1)\nawait f(); print('after')",
    ],
)
async def test_a_halt_ends_the_statement(kernel, code):
    run = await Run(kernel, final_answer=final_answer)(code)
    assert (run.outcome.status, run.text, len(run.made)) == ("halted", "", 1)
    assert await shown(kernel, "import gc; gc.collect(); 1") == "1\n"


@pytest.mark.parametrize(
    "code",
    [
        "print('go', end=''); sum(1 for _ in iter(int, 1))",
        "print('go')\nwhile True: time.sleep(1)",
        "os.system('echo go; sleep 1000')",
        "print('go'); await asyncio.sleep(1000)",
        "print('go'); asyncio.run(asyncio.sleep(1000))",
        "print('go'); forever()",
        "while True: print('go'); price('A')",
    ],
)
async def test_an_interrupt_keeps_the_namespace(kernel, code):
    run = Run(kernel, price=price, forever=lambda: asyncio.Event().wait())
    task = asyncio.create_task(run(f"import asyncio, os, time\nkept = 1\n{code}"))
    await run.until(lambda: "go" in run.text)
    while not task.done():
        run.block.interrupt()
        await asyncio.wait([task], timeout=0.05)
    assert run.outcome.status == "interrupted"
    assert await shown(kernel, "await asyncio.sleep(0, kept)") == "1\n"


async def test_cancelling_run_stops_the_statement(kernel):
    run = Run(kernel)
    task = asyncio.create_task(run("kept = 1\nprint('go'); sum(1 for _ in iter(int, 1))"))
    await run.until(lambda: run.text)
    task.cancel()
    await asyncio.wait([task])
    assert await shown(kernel, "kept") == "1\n"


async def test_a_fault_in_the_host_comes_out_of_run(kernel):
    with pytest.raises(ZeroDivisionError):
        await Run(kernel, broken=lambda: 1 / 0)("broken()")
    assert await shown(kernel, "1") == "1\n"


@pytest.mark.parametrize("call", ["answer = scout()", "answer = await asyncio.sleep(0) or scout()"])
async def test_a_role_shares_live_objects_but_not_tools(kernel, call):
    async def scout():
        assert "numbers" in await kernel.variables()
        assert "NameError" in (await failure(kernel, "price('A')")).error
        return await shown(kernel, "found = await asyncio.sleep(0, next(numbers))\nown()", own=int_)

    def int_():
        return 5

    code = (
        f"import asyncio\nnumbers = iter([1, 2])\n{call}\nanswer, found, next(numbers), price('A')"
    )
    assert await shown(kernel, code, scout=scout, price=price) == "('5\\n', 1, 2, 1)\n"


async def test_interrupting_the_caller_unwinds_its_role(kernel):
    inner, outer = Run(kernel), Run(kernel, scout=lambda: inner("print('go'); time.sleep(1000)"))
    task = asyncio.create_task(outer("import time\nscout()"))
    await inner.until(lambda: inner.text)
    outer.block.interrupt()
    assert (await task).outcome.status == "interrupted"
    assert await shown(kernel, "time.__name__") == "'time'\n"


async def test_interrupting_a_role_spares_its_caller(kernel):
    async def scout():
        return (await Run(kernel).interrupting("print('go'); time.sleep(1000)")).outcome.status

    assert await shown(kernel, "import time\nscout()", scout=scout) == "'interrupted'\n"


async def test_figures_become_images_and_new_files(kernel, workspace):
    (workspace / "figure-1.png").write_text("mine")
    code = """
        import matplotlib.pyplot as plt; plt.plot([1]); plt.show()
        plt.plot([2]); plt.savefig("own.png")
        plt.figure(); plt.plot([3]);
    """
    run = await Run(kernel)(code)
    assert [path for _, path in run.images] == ["figure-2.png", "own.png", "figure-3.png"]
    assert base64.b64decode(run.images[0][0].data) == (workspace / "figure-2.png").read_bytes()
    assert (workspace / "figure-1.png").read_text() == "mine"
    assert not (await Run(kernel)("1")).images


async def test_a_wide_frame_shows_its_columns(kernel):
    code = "import pandas as pd\npd.DataFrame({f'column_{n}': [n] for n in range(30)})"
    assert "column_15" in await shown(kernel, code)


async def test_stashed_text_can_be_read(kernel):
    expression = await kernel.stash("long\n港")
    assert await shown(kernel, f"print({expression})") == "long\n港\n"


async def test_lines_count_from_the_start_of_the_block(kernel):
    block = await Run(kernel).open()
    outcome = await block.run(Source("a", "if True:\r\n    1 / 0\r\n", 7))
    await block.close()
    assert "line 8: 1 / 0" in outcome.error


async def test_a_shell_block_runs_beside_python(kernel):
    run = Run(kernel)
    block = await kernel.open("shell", [], run)
    outcomes = [await block.run(Source("a", "! false && echo $((2 + 3))")), await block.finish()]
    await block.close()
    assert ([outcome.status for outcome in outcomes], run.text) == (["done", "done"], "5\n")


async def test_an_unknown_language_is_refused(kernel):
    with pytest.raises(MidstreamError, match="not cobol"):
        await kernel.open("cobol", [], Run(kernel))


async def test_a_flush_writes_what_open_files_have_buffered(kernel):
    await shown(kernel, "import csv\nrows = csv.writer(open('rows.csv', 'w')); rows.writerow([1]);")
    assert await kernel.flush() == ""
    assert await shown(kernel, "open('rows.csv').read()") == "'1\\n'\n"
    await shown(kernel, "del rows")
