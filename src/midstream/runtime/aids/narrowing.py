"""Works out what may follow where a name is wrong, as a grammar for the decoder."""

import ast
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from midstream.environment import Choice
from midstream.kernel.protocol import WrongName
from midstream.kernel.worker.reading import offset_in
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet

ANYTHING = r"/(.|\n)*/"
CODE = f"start: TEXT\nTEXT: /[A-Za-z_]/ {ANYTHING}"
"""A statement, and so no comment or empty line."""
END = 'start: ""'
LAST_FENCE = 'start: "```"'
_NEAR = 0.6
_MOST_CHOICES = 500


class Narrowing(NamedTuple):
    """Keep the first `start` characters, and go on by `grammar`."""

    start: int
    grammar: str


def one_of(texts: Iterable[str], then: str = "") -> str:
    options = " | ".join(json.dumps(each, ensure_ascii=False) for each in dict.fromkeys(texts))
    return f"start: TEXT\nTEXT: ({options}) {then} {ANYTHING}"


def opening(schema: dict[str, Any] | None) -> str:
    """A fence, or else, with a schema, an edit or an answer that fits it."""
    if schema is None:
        return one_of(["```"])
    action = rf'ACTION: ("```" | /[\w.\/-]+\n(```|<<<<<<<)/) {ANYTHING}'
    return f"start: ACTION | answer\n{action}\nanswer: %json {json.dumps(schema)}"


def narrow(statement: str, wrong: WrongName, task: str) -> Narrowing | None:
    """`None` lets the statement fail, where any real name would be a guess at what was meant."""
    start, kind, written, real = wrong
    if kind == "value":
        return Narrowing(start, one_of(real, "/[,)]/"))
    same = [name for name in real if _folded(name) == _folded(written)]
    near = same or [name for name in real if _is_near(name, written) and name[0] != "_"]
    if not near or (kind == "text" and not same and written in task):
        return None
    # Each option starts where a token would, as `.mean` is one token.
    before = statement[start - 1]
    if kind == "text":
        quotable = [name for name in near if name.isprintable() and not {before, "\\"} & set(name)]
        return Narrowing(start, one_of(name + before for name in quotable)) if quotable else None
    then = "/=/" if kind == "keyword" else "/[^A-Za-z0-9_]/"
    return Narrowing(start - 1, one_of((before + name for name in near), then))


def _folded(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _is_near(name: str, written: str) -> bool:
    """Names that differ in a number, such as two years, mean different things."""
    one, other = _folded(name[:200]), _folded(written[:200])
    if not one or not other or re.findall(r"\d+", one) != re.findall(r"\d+", other):
        return False
    return other in one or SequenceMatcher(None, one, other).ratio() >= _NEAR


def calls_of(statement: str, tools: ToolSet) -> list[ast.Call]:
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = ast.walk(ast.parse(statement))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    calls = (node for node in nodes if isinstance(node, ast.Call))
    names = {tools.alias(tool) for tool in tools} - {"final_answer"}
    return [call for call in calls if isinstance(call.func, ast.Name) and call.func.id in names]


def tools_called(code: str, tools: ToolSet) -> list[Tool]:
    return [tool for call in calls_of(code, tools) if (tool := tools.get(ast.unparse(call.func)))]


def wrong_arguments(
    statement: str, call: ast.Call, tools: ToolSet, choices: Sequence[Choice]
) -> Iterator[WrongName]:
    """Keywords that the tool lacks, and values outside its schema or the environment's choices."""
    tool = tools.get(ast.unparse(call.func))
    assert tool
    keys, schema = tools.keywords(tool), tool.parameters
    given = dict(zip(keys, call.args, strict=False))
    for each in call.keywords:
        if each.arg in keys:
            given[each.arg] = each.value
        elif each.arg and not schema.get("additionalProperties"):
            yield WrongName(
                offset_in(statement, each.lineno, each.col_offset), "keyword", each.arg, list(keys)
            )
    offered = [each.arguments for each in choices if each.action == tool.name]
    for word, node in given.items():
        if not isinstance(node, ast.Constant):
            continue
        key, start = keys[word], offset_in(statement, node.lineno, node.col_offset)
        described = schema.get("properties", {}).get(key)
        listed = described.get("enum", ()) if isinstance(described, dict) else ()
        if listed and isinstance(node.value, str) and node.value not in listed:
            yield WrongName(start + 1, "text", node.value, list(map(str, listed)))
        # Later arguments, such as the text to type, are only suggestions.
        valid = [each[key] for each in offered if key in each and word == next(iter(keys))]
        exists = any(str(each.arguments.get(key)) == str(node.value) for each in choices)
        if 0 < len(valid) <= _MOST_CHOICES and not (exists or listed):
            spelt = [form(each) for each in valid for form in (repr, json.dumps)]
            yield WrongName(start, "value", str(node.value), spelt)


def next_search_lines(file: str, search: Sequence[str]) -> list[str]:
    """The lines that can follow `search` in an edit of this file."""
    lines, wanted = [f"{each}\n" for each in file.splitlines()], [each.strip() for each in search]
    stripped, size = [each.strip() for each in lines], len(search)
    starts = (n for n in range(len(lines) - size) if stripped[n : n + size] == wanted)
    return [lines[n + size] for n in starts]
