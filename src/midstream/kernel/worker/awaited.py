"""Finds code that takes a tool for a coroutine function, as models do that know other runtimes."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from types import FrameType

from .reading import last_name, parse, resolved, source_of, under_way

TAKERS = ("gather", "run", "create_task", "ensure_future", "wait_for", "wait", "as_completed")
"""The functions of `asyncio` whose first argument, or for `gather` each, is what to await."""
MENTION = re.compile(rf"\b(?:await|{'|'.join(TAKERS)})\b")
NOT_AWAITABLE = re.compile(
    r"can't be used in 'await'|can't be awaited|awaitable is required|coroutine was expected"
    r"|'async for' requires"
)


def advice(name: str) -> str:
    return (
        "Tools are ordinary functions, so drop `await` and asyncio: write"
        f" `x = {name}(...)` or `[{name}(...) for ...]`. Read-only calls overlap by themselves."
    )


def is_awaited(tool: object, frame: FrameType) -> bool:
    """Whether the frame is calling this tool only to await what it returns."""
    calls, takers = awaited_calls(source_of(frame.f_code))
    if not takers:
        return False
    made = under_way(calls, frame.f_code, frame.f_lasti, frame.f_lineno)
    own = [call for call in made if resolved(call.func, frame) is tool]
    return bool(own) and all(call in takers and awaits(takers[call], frame) for call in own)


def awaits(taker: ast.expr, frame: FrameType) -> bool:
    if not isinstance(taker, ast.Call):
        return True
    function = resolved(taker.func, frame)
    return any(function is getattr(sys.modules["asyncio"], name) for name in TAKERS)


@lru_cache(maxsize=8)
def awaited_calls(text: str) -> tuple[list[ast.Call], dict[ast.expr, ast.expr]]:
    """A block's calls. And for each that may be awaited, the `await` or the call that takes it."""
    try:
        nodes = list(ast.walk(parse(text))) if MENTION.search(text) else []
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return [], {}
    takers: dict[ast.expr, ast.expr] = {}
    for node in nodes:
        if isinstance(node, ast.Await):
            takers[node.value] = node
        elif isinstance(node, ast.Call) and (name := last_name(node.func)) in TAKERS:
            for argument in node.args[: None if name == "gather" else 1]:
                takers.update(dict.fromkeys(members(argument), node))
    return [node for node in nodes if isinstance(node, ast.Call)], takers


def members(node: ast.expr) -> Iterator[ast.expr]:
    """An argument, or the items that it spells out."""
    inner = node.value if isinstance(node, ast.Starred) else node
    if isinstance(inner, (ast.ListComp, ast.SetComp, ast.GeneratorExp)):
        yield inner.elt
    elif isinstance(inner, (ast.List, ast.Tuple, ast.Set)):
        yield from inner.elts
    else:
        yield node
