"""Holds the reply parser to CPython, and shows that its time is linear.

    python -m benchmarks.statements [--programs programs.jsonl.gz] [--library FOLDER]

`--programs` takes Program of Thoughts outputs (github.com/TIGER-AI-Lab/Program-of-Thoughts) as
JSON Lines with a `program` field. A model wrote them, so they run in the sandbox only.
`--library` is a folder of Python source, by default this interpreter's standard library.
"""

import argparse
import ast
import asyncio
import gzip
import itertools
import json
import random
import sys
import sysconfig
import tempfile
import time
import tokenize
import warnings
from collections import Counter
from pathlib import Path

from midstream.reply.fences import ReplyParser
from midstream.reply.pieces import Statement

RUNNER = """
import contextlib, io, json, os, random, re, signal

def run(sources):
    names, printed, error = {"__name__": "__main__"}, io.StringIO(), None
    random.seed(0)
    signal.setitimer(signal.ITIMER_VIRTUAL, 1)
    try:
        with contextlib.redirect_stdout(printed):
            for source in sources:
                exec(source, names)
    except BaseException as raised:
        error = "SyntaxError" if isinstance(raised, SyntaxError) else type(raised).__name__
    signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    if error in ("SyntaxError", "TimeoutError", "MemoryError"):
        return error
    shown = [(k, v) for k, v in names.items() if k[:2] != "__"]
    try:
        return error, printed.getvalue(), re.sub("0x[0-9a-f]+", "", repr(shown))
    except ValueError:  # An integer too long to print.
        return error, printed.getvalue(), list(names)

def expire(*_):
    raise TimeoutError

signal.signal(signal.SIGVTALRM, expire)
for module in "numpy", "sympy":
    with contextlib.suppress(ImportError):
        __import__(module)
for program, statements in json.load(open("programs.json")):
    if not os.fork():
        signal.alarm(10)
        whole, split = run([program]), run(statements)
        kind = whole if isinstance(whole, str) else "raised" if whole[0] else "ran"
        print(("same: " if whole == split else "DIFFERENT: ") + kind, flush=True)
        os._exit(0)
    if os.wait()[1]:
        print("killed, not compared", flush=True)
"""
SHAPES = {
    "statements": lambda n: "```python\n" + "x = f(1)\n" * (n // 9),
    "one function": lambda n: "```python\ndef f():\n" + "    x = 1\n" * (n // 10),
    "one line of code": lambda n: "```python\nx = [" + "1, " * (n // 3) + "]",
    "one string of fences": lambda n: "```python\nx = '" + "``` " * (n // 4),
    "one line of spaces": lambda n: "```python\nif x: y\n" + " " * n + "z",
    "one line of prose": lambda n: "a `b` <c ```" * (n // 12),
    "one tag": lambda n: "```" + "x" * n,
    "one line of reasoning": lambda n: "<think>" + "</thin" * (n // 6),
    "one line of shell": lambda n: "```sh\n" + "a```b" * (n // 5),
    "one line in an edit": lambda n: "a.py\n<<<<<<< SEARCH\n" + "x" * n,
}


def statements_of(code: str, chunking: random.Random) -> list[Statement]:
    reply, parser, pieces, at = f"```python\n{code}\n```\n", ReplyParser(), [], 0
    while at < len(reply):
        size = chunking.choice([1, 3, 8, 40, 200])
        pieces += parser.feed(reply[at : at + size])
        at += size
    return [piece for piece in pieces + parser.finish() if isinstance(piece, Statement)]


def agrees(code: str, expected: ast.Module) -> bool:
    """Whether the statements are CPython's, on the same lines, with none that could be split."""
    nodes = []
    for statement in statements_of(code, random.Random(0)):
        try:
            body = ast.parse(statement.source).body
        except SyntaxError:
            return False
        if any(a.end_lineno != b.lineno for a, b in itertools.pairwise(body)):
            return False
        nodes += [(node.lineno + statement.line - 1, ast.dump(node)) for node in body]
    return nodes == [(node.lineno, ast.dump(node)) for node in expected.body]


def check_library(folder: Path) -> None:
    files = statements = wrong = 0
    warnings.simplefilter("ignore")
    for path in sorted(folder.rglob("*.py")):
        if "site-packages" in path.relative_to(folder).parts:
            continue
        try:
            with tokenize.open(path) as file:
                code = file.read()
            expected = ast.parse(code)
        except (SyntaxError, ValueError):
            continue
        files, statements = files + 1, statements + len(expected.body)
        if not agrees(code, expected):
            wrong += 1
            print("  differs:", path)
    version = sys.version.split()[0]
    print(f"Python {version}: {files:,} files, {statements:,} statements, {wrong} files differ")


async def check_programs(path: Path) -> None:
    from midstream.kernel.sandbox import Sandbox, confine
    from midstream.limits import Limits

    with gzip.open(path) as file:
        programs = [json.loads(line)["program"] for line in file]
    chunking = random.Random(0)
    pairs = [(code, [each.source for each in statements_of(code, chunking)]) for code in programs]
    with tempfile.TemporaryDirectory() as workspace:
        Path(workspace, "programs.json").write_text(json.dumps(pairs))
        confinement = await confine(Sandbox(), Path(workspace), Limits(memory_mb=2048), print)
        try:
            process = await confinement.spawn(["-c", RUNNER])
            output, errors = await process.communicate(b"")
        finally:
            await confinement.close()
    outcomes = Counter(output.decode().splitlines())
    if outcomes.total() != len(programs):
        sys.exit(f"The run stopped early: {errors.decode()[-500:]}")
    print(f"{len(programs):,} programs, whole and by the statement, in {confinement.backend}:")
    for outcome, count in outcomes.most_common():
        print(f"  {count:>6,} {outcome}")


def microseconds_per_character(reply: str) -> float:
    parser, began = ReplyParser(), time.process_time()
    for character in reply:
        parser.feed(character)
    parser.finish()
    return (time.process_time() - began) / len(reply) * 1e6


def check_linearity() -> None:
    print("Fed a character at a time: µs each at 20,000 characters and at 320,000, and the ratio")
    for name, shape in SHAPES.items():
        short, long = (microseconds_per_character(shape(size)) for size in (20_000, 320_000))
        print(f"  {name:<22} {short:5.1f} {long:5.1f} {long / short:5.2f}")


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--programs", type=Path)
    options.add_argument("--library", type=Path, default=Path(sysconfig.get_path("stdlib")))
    arguments = options.parse_args()
    check_linearity()
    check_library(arguments.library)
    if arguments.programs:
        asyncio.run(check_programs(arguments.programs))


if __name__ == "__main__":
    main()
