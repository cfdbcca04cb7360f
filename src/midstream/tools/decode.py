"""Reads arguments that are JSON, or nearly so. Nothing is ever closed on the model's behalf."""

import ast
import json
import math
import re
from collections.abc import Callable
from typing import Any

from midstream.tools.invoke import Refusal

Note = Callable[[str, str], None]
"""Records a repair: its kind and a detail."""

MAX_CHARS = 32_000_000
MAX_BROKEN_CHARS = 2_000_000
MAX_DEPTH = 64

_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+')"""
    r"""|(?P<cut>["'])"""
    r"|(?P<open>[{\[])"
    r"|(?P<close>[}\]])"
    r"|(?P<spare>,(?=\s*+[}\]]))"
    r"|(?P<word>(?<![\w.])[^\W\d]\w*+)",
    re.DOTALL,
)
_NEXT_OBJECT = re.compile(r"\s*+,?\s*+(?=\{)")
_COLON = re.compile(r"\s*+:")
_OPENING = re.compile(r"[^`{\[]*+(?P<fence>`{3,}+)[A-Za-z5]*+\s*+|<(?P<tag>\w++)>\s*+")
_END_TOKENS = re.compile(r"(?:\s*+<\|\w++\|>)++")
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_JSON_ESCAPE = re.compile(r"""\\(?:(u[0-9a-fA-F]{4}|["/])|([\\bfnrt])|.)""", re.DOTALL)
_PYTHON_ESCAPE = re.compile(
    r"""\\(?:(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|["'])|([\\bfnrt])|.)""", re.DOTALL
)


def truncated() -> Refusal:
    return Refusal(
        "truncated-arguments",
        "The arguments stop before they are complete, so nothing ran. "
        "Send the whole call again, shorter if it was cut off.",
    )


def too_deep() -> Refusal:
    return Refusal("too-large", f"The arguments nest over {MAX_DEPTH} deep. Send flatter ones.")


def malformed(reason: str) -> Refusal:
    return Refusal(
        "malformed-arguments", f"Nothing ran: {reason}. Send the arguments as one JSON object."
    )


def decode(text: str, note: Note) -> list[Any]:
    """The values in a text: one, or several objects that were run together."""
    if len(text) > MAX_CHARS:
        raise Refusal("too-large", f"The arguments are over {MAX_CHARS:,} characters. Send less.")
    try:
        return [loads(text)]
    except ValueError as error:
        if len(text) > MAX_BROKEN_CHARS:
            raise malformed(f"the arguments are not valid JSON ({error})") from None
    text = text.strip().removeprefix("\ufeff")
    opening = None if text.startswith(('"', "'")) else _OPENING.match(text)
    position = opening.end() if opening else 0
    if not text.startswith(("{", "[", '"', "'"), position):
        raise truncated() if position == len(text) else malformed("the arguments are not JSON")
    values = []
    while True:
        tokens = _scan(text, position)
        values.append(_parse(text, tokens, note))
        position = tokens[-1].end()
        if not (gap := _NEXT_OBJECT.match(text, position)):
            break
        position = gap.end()
    _check_rest(text[position:], opening, note)
    return values


def loads(text: str) -> Any:
    """Strict JSON: no `NaN`, and no key with two values."""
    try:
        return json.loads(
            text, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite
        )
    except RecursionError:
        raise too_deep() from None


def canonical(value: Any) -> str:
    """Equal for equal values. Unlike `==`, it tells `false` from `0`."""
    return json.dumps(value, sort_keys=True)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:20]} is not a JSON number")
    return number


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if value is not found[key] and canonical(value) != canonical(found[key]):
                raise Refusal(
                    "ambiguous-key", f"Nothing ran: {key[:80]!r} has two values. Send it once."
                )
    return found


def _scan(text: str, start: int) -> list[re.Match[str]]:
    """The tokens of one whole value."""
    tokens = []
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token.lastgroup == "cut":
            break
        tokens.append(token)
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if depth == 0:
            return tokens
        if depth > MAX_DEPTH:
            raise too_deep()
    raise truncated()


def _parse(text: str, tokens: list[re.Match[str]], note: Note) -> Any:
    """Rewrite one value as strict JSON, token by token, and read that."""
    python = any(token[0][0] == "'" or token[0] in _PYTHON_WORDS for token in tokens)
    if python:
        note("python-literal", "read a Python literal")
    pieces = []
    position = tokens[0].start()
    try:
        for token in tokens:
            piece = token[0]
            if token.lastgroup == "string":
                piece = _string(piece, python, note)
            elif token.lastgroup == "spare":
                note("stray-punctuation", "dropped a trailing comma")
                piece = ""
            elif token.lastgroup == "word" and _COLON.match(text, token.end()):
                note("unquoted-keys", "put quotes round a key")
                piece = f'"{piece}"'
            pieces += [text[position : token.start()], _PYTHON_WORDS.get(piece, piece)]
            position = token.end()
        return loads("".join(pieces))
    except (ValueError, SyntaxError) as error:
        raise malformed(f"the arguments are not valid JSON ({error})") from None


def _string(literal: str, python: bool, note: Note) -> str:
    escapes = _PYTHON_ESCAPE if python else _JSON_ESCAPE
    found = list(escapes.finditer(literal))
    if stray := [each[0] for each in found if not each.lastindex]:
        # Beside a raw `\d`, a `\n` may be a line break or the start of `C:\new`.
        if "\\'" in stray or any(each[2] for each in found):
            raise malformed(f"{stray[0]} is not a JSON escape, so write each backslash as \\\\")
        note("raw-control-chars", "kept backslashes that were not doubled")
        literal = escapes.sub(lambda each: each[0] if each.lastindex else "\\" + each[0], literal)
    literal, controls = re.subn(r"[\x00-\x1f]", lambda c: f"\\u{ord(c[0]):04x}", literal)
    if controls:
        note("raw-control-chars", "kept a raw line break or tab inside a string")
    return json.dumps(ast.literal_eval(literal)) if python else literal


def _check_rest(rest: str, opening: re.Match[str] | None, note: Note) -> None:
    """What follows the last value must hold no more arguments."""
    if opening:
        closing = opening["fence"] or f"</{opening['tag']}>"
        rest, closed, after = rest.partition(closing)
        if not closed:
            raise truncated()
        if "{" in after or closing in after:
            raise malformed("there is more than one block of arguments")
        note("wrapped-json", "took the arguments out of a fence or tag")
    if not (rest := rest.strip()):
        return
    if rest == ",":  # Another object was about to begin.
        raise truncated()
    if rest.strip("}]; \t\r\n") and not _END_TOKENS.fullmatch(rest):
        raise malformed(f"{rest[:40]!r} follows the end of the arguments")
    note("stray-punctuation", f"dropped {rest[:40]!r} after the arguments")
