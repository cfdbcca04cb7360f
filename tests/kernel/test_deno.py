import asyncio
import os

import pytest

from midstream.kernel import languages
from midstream.kernel.protocol import Raise
from midstream.kernel.sandbox import Sandbox, backends
from tests.kernel.driver import final_answer
from tests.support.languages import Block, failed, shown

JS, TS = "javascript", "typescript"
pytestmark = pytest.mark.skipif(not languages.runs_javascript(), reason="needs the extra 'js'")


async def test_one_scope_lasts_and_names_can_be_declared_again(kernel):
    code = """
        const a = await Promise.resolve(1), { b, c: [d = 3, ...e] } = { b: 2, c: [] }
        let n = 0; function bump() { return ++n }
        class Box { value = a }
        for (var i = 0; i < 2; i++) var last = i
        for (var key in { k: 1 });
        export const crypto = 5
        export default bump()
    """
    assert await shown(kernel, JS, code) == ""
    values = "[a, b, d, e, bump(), n, new Box().value, i, last, key, crypto, bump.name].join()"
    assert await shown(kernel, TS, values) == '"1,2,3,,2,2,1,2,1,k,5,bump"\n'
    again = "let a = 10\nconst bump = 7\nfunction b() {}\nclass d {}\nlet n\n[new Box().value, n]"
    assert await shown(kernel, JS, again.replace("let n\n", "let n;\n")) == "[ 10, undefined ]\n"


async def test_functions_are_hoisted_and_can_be_replaced(kernel):
    code = "console.log(main())\nfunction main() { return inner() }\nfunction inner() { return 1 }"
    assert await shown(kernel, JS, code) == "1\n"
    assert await shown(kernel, JS, "function inner() { return 2 }\nmain();") == "2\n"


async def test_only_the_last_expression_is_shown(kernel):
    assert await shown(kernel, JS, "1\n2, 3 // three") == "3\n"
    assert await shown(kernel, JS, "1\nlet x\nx = 2") == ""
    assert await shown(kernel, JS, "new Promise((done) => setTimeout(done, 1, 'é'))") == '"é"\n'
    assert await shown(kernel, JS, "#!/usr/bin/env deno\nconsole.error('a')") == "a\n"


async def test_types_are_stripped(kernel):
    code = """
        interface Row { n: number }
        type Rows = Row[]
        enum Colour { Red, Green }
        abstract class Shape { constructor(public size: number) {} }
        class Square extends Shape {}
        namespace Units { export const metre = 100 }
        declare const elsewhere: number
        function twice(n: number): number
        function twice(n: any) { return 2 * n }
        const tools = { base: 1, async first<T>(items: T[]) { return [items[0], this.base] } }
        let rows: Rows = [{ n: twice(2) }], later!: string
        const got = await tools.first<Row>(rows as Rows)
    """
    await shown(kernel, TS, code)
    code = "[Colour.Green, new Square(3).size, Units.metre, got[0].n, got[1]]"
    assert await shown(kernel, JS, code) == "[ 1, 3, 100, 4, 1 ]\n"


async def test_imports(kernel, tmp_path):
    (tmp_path / "lib.ts").write_text(
        "export type T = number\nexport default 1\nexport const two: T = 2\n"
        "export function fail() {\n  throw new RangeError('no')\n}"
    )
    (tmp_path / "data.json").write_text('{"n": 3}')
    code = """
        import one, { two as second, T, type T as U, fail } from "./lib.ts"
        import type { T as V } from "./nowhere.ts"
        import * as path from "node:path"
        import data from "./data.json" with { type: "json" }
        import {
          readFileSync,
        } from "fs";
        [one, second, data.n, path.sep, readFileSync("data.json").length, require("os").EOL].join()
    """
    assert await shown(kernel, TS, code) == '"1,2,3,/,8,\\n"\n'
    assert (await failed(kernel, JS, "fail()")).outcome.error.splitlines()[1:] == [
        "  line 1: fail()",
        "  line 5 of lib.ts, in fail",
        "RangeError: no",
    ]
    run = await failed(kernel, JS, "import { three } from './lib.ts'")
    assert "no export named 'three'" in run.outcome.error
    assert sorted(os.listdir(tmp_path)) == ["data.json", "lib.ts"]
    assert await shown(kernel, "shell", 'find "$TMPDIR" -type p') == ""


async def test_a_module_is_read_again_once_it_has_changed(kernel, tmp_path):
    code = "import n from './n.mjs'\n[n, (await import('./n.mjs')).default, import.meta.main]"
    assert "Module not found" in (await failed(kernel, JS, code)).outcome.error
    for language, n in ((JS, 1), (TS, 22)):
        (tmp_path / "n.mjs").write_text(f"export default {n}")
        assert await shown(kernel, language, code) == f"[ {n}, {n}, true ]\n"


@pytest.mark.parametrize("language", [JS, TS])
async def test_errors_show_the_models_lines(kernel, language):
    await shown(kernel, language, "\n// read\nfunction read(row) {\n\n  return row.a.b\n}")
    run = await failed(
        kernel,
        language,
        "const rows = [{ c: 1 }]\n\nfor (const r of rows) {\n  read(rows[0])\n}\n1",
    )
    assert run.outcome.error.splitlines() == [
        "Traceback:",
        "  line 4: read(rows[0])",
        "  line 4 of an earlier block, in read: return row.a.b",
        "TypeError: Cannot read properties of undefined (reading 'b')",
    ]
    assert run.outcome.shapes == {"rows": "[ { c: 1 } ]"}
    run = await failed(kernel, language, "console.log(1)\nif (true) {\n  let a = ;\n}")
    assert run.text == "1\n" and "line 3: let a = ;\nSyntaxError" in run.outcome.error
    for code, error in {
        "throw 'up'": 'Uncaught "up"',
        "throw { get stack() { throw 1 } }": "cannot be shown",
        "f(\n1,": "SyntaxError: Unexpected end of input",
        "process.exit(2)": "tried to exit, with status 2",
        "if (true) return;": "only in a function",
        "(async () => { throw new Error('late') })();\nconsole.log('no')": "Error: late",
        "await new Promise(() => setTimeout(() => null.x))": "TypeError",
    }.items():
        run = await failed(kernel, language, code)
        assert error in run.outcome.error and not run.text


async def test_arguments_and_results(kernel):
    def find(query=None, limit=None):
        return [query, limit]

    def keep(value):
        return value

    code = """
        console.log(JSON.stringify([
          await find("a", 1), await find({ limit: 2, query: "b" }), await find("c", { limit: 3 }),
          await find({ other: 1 }), await keep({ value: 4 }), await keep({ value: 5, unit: "m" }),
          await keep([new Set([1]), new Map([["k", 2n]]), new Uint8Array(1)]), await nan(),
        ]))
    """
    assert await shown(kernel, JS, code, find=find, keep=keep, nan=lambda: float("nan")) == (
        '[["a",1],["b",2],["c",3],[{"other":1},null],4,{"value":5,"unit":"m"},'
        '[[1],{"k":2},[0]],null]\n'
    )
    assert await shown(kernel, JS, "(await keep('é'.repeat(3e5))).length", keep=keep) == "300000\n"
    for code, error in {
        "await keep(1, 2)": "takes 1 positional",
        "await keep(keep(1))": "Await it first",
        "function keep() {}": "keep is a real tool",
        "await find()": "find is not defined",
    }.items():
        assert error in (await failed(kernel, JS, code, keep=keep)).outcome.error


async def test_a_tools_error_is_an_exception(kernel):
    def price():
        raise Raise(["KeyError", "LookupError"], "no such ticker")

    code = "try { await price() }\ncatch (e) { console.log(e.name, e.message, e instanceof Error) }"
    assert await shown(kernel, JS, code, price=price) == "KeyError no such ticker true\n"
    for call in ("await price()", "price()"):
        run = await failed(kernel, JS, f"1\n{call}\nconsole.log('no')", price=price)
        assert run.outcome.error == f"Traceback:\n  line 2: {call}\nKeyError: no such ticker"
        assert not run.text


async def test_an_error_that_is_not_caught_stops_the_calls_that_wait(kernel):
    def write(n):
        if n == 2:
            raise Raise(["OSError"], "full")

    for join, made in (("all", [1, 2]), ("allSettled", [1, 2, 3])):
        run = await Block(kernel, JS, write=write)(
            f"await Promise.{join}([1, 2, 3].map((n) => write(n)))"
        )
        assert [call.arguments["n"] for call in run.started] == made


async def test_reads_overlap_and_effects_keep_their_order(kernel):
    log, barrier = [], asyncio.Barrier(2)

    async def read(n):
        await barrier.wait()
        log.append("read")

    async def write(n):
        log.append(f"began {n}")
        await asyncio.sleep(0.01)
        log.append(f"ended {n}")

    code = "await Promise.all([read(1), read(2), write(1), write(2), read(3), read(4)])"
    await shown(kernel, JS, code, reads=["read"], read=read, write=write)
    assert log == ["read", "read", "began 1", "ended 1", "began 2", "ended 2", "read", "read"]


@pytest.mark.parametrize(
    "code",
    [
        "await final_answer(1); await write()",
        "final_answer(1); write()",
        "try { await final_answer(1) } catch {} finally { await write() }",
    ],
)
async def test_an_answer_ends_the_statement(kernel, code):
    run = await Block(kernel, JS, final_answer=final_answer, write=lambda: None)(code)
    assert run.outcome.status == "halted"
    assert [call.name for call in run.started] == ["final_answer"]


async def test_an_interrupt_stops_the_code_and_keeps_the_scope(kernel):
    await shown(kernel, JS, "let n = 0\nconst nap = () => new Promise((r) => setTimeout(r, 1))")
    for busy in (
        "while (true) n++",
        "for (;;) try { do n++; while (true) } catch {}",
        "await (async () => { while (true) { await nap(); n++ } })()",
        "while (true) { await null; n++ }",
        "await new Promise(() => {})",
    ):
        run = await Block(kernel, JS).interrupting(f"console.log('go'); {busy}")
        assert (run.outcome.status, run.outcome.recovery) == ("interrupted", "")
        assert "line 1" in run.outcome.error
        still = "const before = n; for (let i = 0; i < 5; i++) await nap(); n === before"
        assert await shown(kernel, JS, still) == "true\n"
    for reads in ([], ["wait"]):
        block = Block(kernel, JS, reads, wait=lambda: asyncio.Event().wait())
        run = await block.interrupting_a_call("try { await wait() } catch { n = -1 }")
        assert run.outcome.status == "interrupted"
        assert await shown(kernel, JS, "n >= 0") == "true\n"


async def test_what_is_lost_with_deno_is_told(kernel):
    await shown(kernel, "python", "kept = iter([1])")
    stuck = "console.log('go'); Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)"
    for lose in (
        lambda: Block(kernel, JS).interrupting(stuck),
        lambda: Block(kernel, JS)("Deno.kill(Deno.pid, 'SIGKILL')"),
        lambda: Block(kernel, "python")("import os; os._exit(1)"),
    ):
        await shown(kernel, JS, "const x = 1")
        outcome = (await lose()).outcome
        assert "JavaScript's variables are gone" in outcome.error + outcome.recovery
        assert await shown(kernel, JS, "typeof x") == '"undefined"\n'
    assert await shown(kernel, "python", "next(kept)") == "1\n"


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_it_is_in_the_sandbox(start, tmp_path_factory, backend):
    if backends.BY_NAME[backend].obstacle():
        pytest.skip(f"{backend} does not work here")
    secret = tmp_path_factory.mktemp("outside") / "secret"
    secret.write_text("hidden")
    # With another interpreter, nothing but its own grant lets the sandbox read Deno.
    python = "/usr/bin/python3" if os.path.exists("/usr/bin/python3") else None
    kernel = await start(Sandbox(backend=backend, python=python))
    await failed(kernel, JS, f"Deno.readTextFileSync('{secret}')")
    code = "Deno.writeTextFileSync('f', 'ok'); require('child_process').execSync('cat f') + ''"
    assert await shown(kernel, JS, code) == '"ok"\n'
