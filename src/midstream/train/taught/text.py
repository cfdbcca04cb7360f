"""How questions, answers and calls are laid out as text, alike in training and in use."""

import ast
import json
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from midstream.train.taught.manifest import TaughtTool

OPEN, ARROW, CLOSE = " [", " -> ", "]"
QUESTION = "Question:"
FINAL = "####"
"""What follows it is the answer proper, as in GSM8K."""
AS_TEXT = {"split_special_tokens": True}
"""For a tokenizer: text that spells a control token stays text."""
CALL_TOKENS = 96
"""A call that has not closed by then is given up."""


@dataclass(frozen=True)
class Use:
    """A call, with its result."""

    tool: str
    arguments: dict[str, Any]
    result: str


Piece = str | Use


def opening_token(tokenizer: Any) -> int:
    """The token that a call starts with."""
    return int(tokenizer.encode(f"a{OPEN}", add_special_tokens=False)[-1])


def asking(question: str) -> str:
    return f"{QUESTION} {question.strip()}\nAnswer:"


def with_results(pieces: Iterable[Piece]) -> str:
    return "".join(piece if isinstance(piece, str) else piece.result for piece in pieces)


def with_calls(pieces: Iterable[Piece], tools: Iterable[TaughtTool]) -> str:
    order = {tool.name: tool.parameters for tool in tools}
    text = ""
    for piece in pieces:
        if isinstance(piece, str):
            text += piece
        else:
            call = spell(piece.tool, piece.arguments, order.get(piece.tool, ()))
            text = text.rstrip(" ") + bracketed(call, piece.result)
    return text


def bracketed(call: str, result: str) -> str:
    return f"{OPEN}{call}{ARROW}{result}{CLOSE}"


def spell(name: str, arguments: dict[str, Any], parameters: Sequence[str]) -> str:
    """Such as `price("ACME", days=3)`: by position, until a parameter is skipped."""
    rest, words = dict(arguments), []
    for key in parameters:
        if key not in rest:
            break
        words.append(json.dumps(rest.pop(key), ensure_ascii=False))
    words += [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in rest.items()]
    return f"{name}({', '.join(words)})"


def read_call(text: str, tools: Iterable[TaughtTool]) -> tuple[str, dict[str, Any]] | None:
    """The tool and arguments of the call that `text` starts with, once that is whole."""
    name, _, rest = text.partition("(")
    tool = next((tool for tool in tools if tool.name == name), None)
    if tool is None:
        return None
    for end in (n + 1 for n, character in enumerate(rest) if character == ")"):
        try:
            with warnings.catch_warnings(action="ignore"):
                call = ast.parse(f"_({rest[:end]}", mode="eval").body
            return name, _arguments(call, tool.parameters)
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            continue
    return None


def may_close(text: str, tools: Iterable[TaughtTool]) -> bool:
    """Whether `text`, which is no whole call, can still become one."""
    is_named = any(f"{tool.name}(".startswith(text[: len(tool.name) + 1]) for tool in tools)
    return is_named and "\n" not in text and ")]" not in text


def _arguments(call: ast.expr, parameters: Sequence[str]) -> dict[str, Any]:
    if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
        raise ValueError
    nodes = dict(zip(parameters[: len(call.args)], call.args, strict=True))
    nodes |= {str(word.arg): word.value for word in call.keywords}
    values = {key: ast.literal_eval(_JsonNames().visit(node)) for key, node in nodes.items()}
    return dict(json.loads(json.dumps(values, allow_nan=False)))


class _JsonNames(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant(json.loads(node.id))
