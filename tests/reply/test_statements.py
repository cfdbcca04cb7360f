import ast
import random
import sysconfig
import tokenize
from pathlib import Path

import pytest

from midstream.reply.pieces import Split
from midstream.reply.statements import splitter
from tests.reply.chunks import chunked


def split(code, language="python", chunks=None):
    parser = splitter(language)
    return [each for chunk in chunks or code for each in parser.feed(chunk)] + parser.finish()


def whole_so_far(code):
    """What has been proved whole, which is the same in one piece as by the character."""
    parser = splitter("python")
    splits = [each for character in code for each in parser.feed(character)]
    assert splitter("python").feed(code) == splits
    return [each.source for each in splits]


STANDARD_LIBRARY = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))


@pytest.mark.parametrize(
    "path", random.Random(1).sample(STANDARD_LIBRARY, 25), ids=lambda p: p.name
)
def test_agrees_with_ast_on_the_standard_library(path):
    with tokenize.open(path) as file:
        code = file.read()
    splits = split(code, chunks=chunked(code, random.Random(path.name)))
    assert splits == split(code, chunks=[code])
    nodes = []
    for each in splits:
        tree = ast.increment_lineno(ast.parse(each.source), each.line - 1)
        assert all(a.end_lineno == b.lineno for a, b in zip(tree.body, tree.body[1:], strict=False))
        nodes += tree.body
    expected = ast.parse(code).body
    assert [(n.lineno, ast.dump(n)) for n in nodes] == [(n.lineno, ast.dump(n)) for n in expected]


@pytest.mark.parametrize(
    "statement",
    [
        "x = 1",
        "a = 1; b = 2  # it's (",
        "match = {1:\n2}",
        "match(x)",
        "match[1]: int = 2",
        "type Pair[T] = tuple[T, T]",
        "lazy from a import (b,\nc)",
        "iffy = lambda: 1",
        "x = 1 + \\\n2",
        "x = 'a\\\nb'",
        "x = r'\\''",
        "x = '''a\n'' '\\''''",
        'f"{d["a"]} {{ {x!r:\'^{w}} }}"',
        'f"{x:#x} {y:=10} \\N{EM DASH} \\{z}"',
        'f"{\n1  # a "comment"\n}"',
        "f'{f'{f'{1}'}'}'",
        'rt"{d["("]}"',
        'x = 1 if"{"else 2',
    ],
)
def test_a_simple_statement_is_whole_at_its_newline(statement):
    assert whole_so_far(statement) == []
    assert whole_so_far(statement + "\n") == [statement]


@pytest.mark.parametrize(
    "statement",
    [
        "if x: y\nelse: z",
        "for x in y: pass\n\n# why\nelse:\n    z",
        "try: a\nexcept* E: b\nfinally: c",
        "match (x,\n  y):  # why\n    case 1: pass\n\n    case _: pass",
        "@a\n\n@b(\n1)\nasync def f(): pass",
        "class A:\n\tx = 1\n\f\n\ty = 2",
    ],
)
def test_a_compound_statement_is_whole_at_the_next_token(statement):
    code = statement + "\n\n# next\n"
    assert whole_so_far(code) == whole_so_far(code + "els") == whole_so_far(code + "else") == []
    assert whole_so_far(code + "p") == whole_so_far(code + "else_") == [statement]
    assert split(code) == [Split(statement, 1, len(statement) + 1)]


@pytest.mark.parametrize(
    "broken",
    ["x = 'open", "f(1]", "x = 1)", "def f():\n    return 'open", "else:", "Next we do:", 'f"{x:"'],
)
def test_broken_code_is_emitted_at_once(broken):
    assert whole_so_far(f"a = 1\n{broken}\n") == ["a = 1", broken]
    with pytest.raises(SyntaxError):
        ast.parse(broken)


def test_a_stray_indent_is_kept_so_that_it_fails():
    assert whole_so_far("a = 1\n  b = (\n") == ["a = 1", "  b = ("]


def test_a_uniformly_indented_block_is_dedented():
    code = "  a = 1\n  if a:\n      b = 2\n  else:\n      b = 3\n  c = 4"
    assert [s.source for s in split(code)] == [
        "a = 1",
        "if a:\n    b = 2\nelse:\n    b = 3",
        "c = 4",
    ]


def test_offsets_count_the_code_as_fed():
    assert split("# c\r\na = \\\r\n1\r\n\r\nb") == [Split("a = \\\n1", 2, 15), Split("b", 5, 18)]
