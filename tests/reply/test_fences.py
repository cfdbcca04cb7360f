import json
import random
import subprocess
import sys

import pytest

from midstream.reply.fences import ReplyParser
from midstream.reply.pieces import (
    BlockClosed,
    BlockOpened,
    Code,
    Edit,
    EditSearch,
    Place,
    Prose,
    Statement,
    Thought,
)
from tests.reply.chunks import cases, chunked, parse

RUNNER = """
import ast, asyncio, json, sys
async def main(names):
    for source in json.load(sys.stdin):
        if waiting := eval(compile(source, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
            await waiting
asyncio.run(main({}))
"""
EDIT = "<<<<<<< SEARCH\na\n=======\nb\n>>>>>>> REPLACE\n"


def actions(pieces):
    return [piece for piece in pieces if not isinstance(piece, Prose | Thought | Code)]


def pieces_of(reply, kind, **options):
    pieces = parse(reply, **options)
    assert actions(pieces) == actions(parse([reply], **options))
    return [piece for piece in pieces if isinstance(piece, kind)]


def sources(reply, **options):
    return [piece.source for piece in pieces_of(reply, Statement, **options)]


def text_of(reply, kind, **options):
    return "".join(piece.text for piece in pieces_of(reply, kind, **options))


@pytest.mark.parametrize("newline", ["\n", "\r\n"], ids=["lf", "crlf"])
@pytest.mark.parametrize("case", cases("replies.jsonl"), ids=lambda case: case["id"])
def test_cases(case, newline):
    reply, expect = case["reply"].replace("\n", newline), case["expect"]
    statements = sources(reply, starts_in_think=case.get("starts_in_think", False))
    if expect.get("runs_nothing"):
        assert statements == []
        return
    run = subprocess.run(
        [sys.executable, "-SXutf8", "-c", RUNNER],
        input=json.dumps(statements),
        capture_output=True,
        encoding="utf-8",
    )
    assert run.stdout == expect["stdout"]
    error = run.stderr.splitlines()[-1].partition(":")[0] if run.returncode else None
    assert error == expect.get("error")


@pytest.mark.parametrize("seed", range(8))
def test_any_chunking_of_any_text_gives_the_same(seed):
    rng = random.Random(seed)
    words = [
        *[
            "```python\n",
            "```sh\n",
            "```",
            "```\n",
            "~~~py\n",
            "~~~",
            "`",
            "\n",
            "\n",
            "\r\n",
            "\r",
        ],
        *[" ", "    ", "x", "a.py", "if x:", "else:", "'", '"""', "f'{", "(", ")", "#", "\\", "@"],
        *["<think>", "</think>", "<<<<<<< SEARCH\n", "=======\n", ">>>>>>> REPLACE", "1. ", ":"],
    ]
    for _ in range(250):
        reply = "".join(rng.choices(words, k=rng.randrange(40)))
        options = {"finish": rng.random() < 0.5, "starts_in_think": rng.random() < 0.1}
        whole, parts = parse([reply], **options), parse(chunked(reply, rng), **options)
        assert actions(whole) == actions(parts), reply
        for kind in (Prose, Thought, Code):
            texts = ["".join(p.text for p in ps if type(p) is kind) for ps in (whole, parts)]
            assert texts[0] == texts[1], reply
        if "think>" not in reply:
            assert parse(reply, actions=False) == [Prose(reply)][: len(reply)]


def test_the_pieces_of_a_reply():
    assert parse(["Hi\n```py\nx = 1\n```\nBye"]) == [
        Prose("Hi\n"),
        BlockOpened("python"),
        Code("x = 1\n"),
        Statement("x = 1", 1, Place(15, "```")),
        BlockClosed(Place(18)),
        Prose("Bye"),
    ]


@pytest.mark.parametrize(
    ("info", "language"),
    [
        ("Python", "python"),
        ("{python}", "python"),
        ("python3.12", "python"),
        ("BASH", "shell"),
        ("js", "javascript"),
        ("ts", "typescript"),
        ("python norun", None),
        ("sh NoRun", None),
        ("console", None),
        ("pycon", None),
        ("shell-session", None),
        ("json", None),
    ],
)
def test_tags(info, language):
    reply = f"```{info}\nx\n```\n"
    assert pieces_of(reply, BlockOpened) == ([BlockOpened(language)] if language else [])
    assert text_of(reply, Prose) == ("" if language else reply)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("~~~python\n~~~x\ns = '```'\n~~~\nno", ["~~~x", "s = '```'"]),
        ("Let me check.```python\nx = 1\n```", ["x = 1"]),
        ("1. ```python\n   if x:\n       y\n   ```", ["if x:\n    y"]),
        ("    ```python\nif x:\n    y\n```", ["if x:\n    y"]),
        ("```python\nx = '```'  # or ```\ny = 2\n`````\nno", ["x = '```'  # or ```", "y = 2"]),
        ("```python\nf(1,\n```\nno)", ["f(1,"]),
        ("```python\nx = 1 \\\n```\nno", ["x = 1 \\"]),
        ("```python\nx = 1\n```python\ny = 2\n```", ["x = 1", "y = 2"]),
        ("```python\nx = 1\n```output\n1\n```\n```py\ny\n```", ["x = 1", "y"]),
        ('```json\n{"a": 1}```\n```py\ny\n```', ["y"]),
        ("```sh\necho `date` '```'\nls```\nno", ["echo `date` '```'", "ls"]),
        ("```sh\ncat <<'EOF'\n```\na\n```\nEOF\n```\nno", ["cat <<'EOF'\n```\na\n```\nEOF"]),
        ("Use ```python fences, or ```py``` or `` ```py\nx\n", []),
        ("> ```python\n> x\n> ```\n", []),
        ("```md\n```python\nx\n```\n```python\ny\n```\n```\n```py\nz\n```", ["z"]),
        ("````\n```python\nx\n```\n````", []),
        ("The <think> tag, or `<think>`.\n```py\nx = '<think>'\n```", ["x = '<think>'"]),
        ("```text\n<think>\n```\n```py\nx\n```", ["x"]),
        ("So.<THINKING>\n```py\nx\n```\n</THINKING>```py\ny\n```", ["y"]),
        ("<think>I end with `</think>`.\n```py\nx\n```", []),
        ("```python\ndock.py\n```", ["dock.py"]),
    ],
)
def test_what_runs(reply, expected):
    assert sources(reply) == expected


def test_actions_come_as_early_as_is_provable():
    assert sources("```py\nimport os.path\n", finish=False) == ["import os.path"]
    assert sources("```py\nprint(a/b)\n", finish=False) == ["print(a/b)"]
    assert sources("```py\ndock.py\n<<<", finish=False) == []
    assert sources("```py\ndock.py\nx", finish=False) == ["dock.py"]
    assert sources("```py\nif x:\n    y\n``", finish=False) == []
    assert pieces_of("```py\nif x:\n    y\n```", BlockClosed, finish=False)


@pytest.mark.parametrize(
    ("reply", "last"),
    [
        ("Half a sent", Prose("Half a sent")),
        ("<think>Half a", Thought("Half a")),
        ("```py\nprint('ha", Code("print('ha")),
        ("```py\nimport pan", Code("import pan")),
        ("```json\n{1", Prose("```json\n{1")),
    ],
)
def test_text_streams_within_a_line(reply, last):
    assert parse(reply, finish=False)[-1] == last


@pytest.mark.parametrize(
    ("reply", "closer"),
    [
        ("Hi", ""),
        ("<thinking>Hm", "</thinking>"),
        ("```", "\n```"),
        ("```pyt", "\n```"),
        ("````py\nx = (", "\n````"),
        ("- a\n  ~~~py\n  x = 1\n", "  ~~~"),
        ("```py\nx = 1\n``", "`"),
        ("```py\nx = 1\n```", ""),
        ("```text\nx\n```", ""),
        ("```text\nx\n", "```"),
        ("```py\na.py\n<<<<<<< SEARCH\nx", "\n```"),
    ],
)
def test_place(reply, closer):
    parser = ReplyParser()
    parser.feed(reply)
    assert parser.place() == Place(len(reply), closer)


@pytest.mark.parametrize("case", cases("replies.jsonl"), ids=lambda case: case["id"])
def test_a_reply_cut_at_a_statement_holds_just_what_ran(case):
    reply, options = case["reply"], {"starts_in_think": case.get("starts_in_think", False)}
    statements = pieces_of(reply, Statement, **options)
    for count, statement in enumerate(statements, 1):
        cut = reply[: statement.end.offset] + statement.end.closer
        assert sources(cut, finish=False, **options) == [s.source for s in statements[:count]]


def test_without_actions_only_reasoning_is_set_apart():
    code = f"```py\n<think>\n```\n{EDIT}"
    assert parse(f"<think>a</think>{code}", actions=False) == [Thought("a"), Prose(code)]


def test_a_repeated_opening_tag_is_dropped():
    assert parse("\n<think>a</think>b", starts_in_think=True) == [Thought("a"), Prose("b")]


@pytest.mark.parametrize(
    ("reply", "paths"),
    [
        (f"```ts\napp/(shop)/[id].ts\n{EDIT}```", ["app/(shop)/[id].ts"]),
        (
            f"```python\n\n# my notes.py\n\n{EDIT}b.py\n{EDIT}{EDIT}```",
            ["my notes.py", *["b.py"] * 2],
        ),
        (f"### File: `a b.py`\n\n```\n{EDIT}```\n\n```\n{EDIT}```", ["a b.py", "a b.py"]),
        (f"Makefile\n```make\n{EDIT}```\nNow the other one:\n```\n{EDIT}```", ["Makefile", None]),
        (f"Example:\n```\n{EDIT}```", [None]),
        (f"a.py\n{EDIT}", ["a.py"]),
        (f"```py\na.py\n{EDIT[:-1]}```\nDone", ["a.py"]),
        (f"- x\n  ```py\n  a.py\n  {EDIT.replace(chr(10), chr(13) + chr(10) + '  ')}```", ["a.py"]),
        (f"```python norun\na.py\n{EDIT}```", []),
        (f"<think>\na.py\n{EDIT}</think>", []),
    ],
)
def test_edits(reply, paths):
    edits = pieces_of(reply, Edit)
    assert [(e.path, e.sections, e.terminated) for e in edits] == [
        (path, ("a\n", "b\n"), True) for path in paths
    ]
    assert pieces_of(reply, BlockOpened) == []


def test_the_search_half_is_known_before_the_replacement():
    reply = "```md\na.md\n<<<<<<< SEARCH\n```\n=======\n"
    assert parse(reply, finish=False) == [EditSearch("a.md", "```\n", Place(len(reply), "```"))]


def test_an_edit_that_runs_into_the_next_is_unterminated():
    edits = pieces_of(f"a.py\n<<<<<<< SEARCH\nx\n=======\ny\n{EDIT}", Edit)
    assert [edit.terminated for edit in edits] == [False, True]
