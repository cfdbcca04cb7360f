"""Splits JavaScript and TypeScript, minding inserted semicolons and hoisted functions."""

import re
from collections.abc import Collection

from tree_sitter import Node

from midstream.reply.pieces import Language
from midstream.reply.script_lexer import ScriptLexer
from midstream.reply.script_names import FUNCTIONS, TYPES, declaration, declared, needed
from midstream.reply.syntax import NodeGroup, ParsedSplitter, parts, text_of

_HEAD_CHARS = len("instanceof") + 1
_STARTS = re.compile(
    r"""(?!(?:else|catch|finally|in|instanceof|as|satisfies|extends|with)\b)[\w$]+[^\w$]"""
    rf"""|[\w$]{{{_HEAD_CHARS}}}|["'~]"""
)
"""How a line begins if it cannot be more of a statement that was whole without it."""
_NO_CODE = re.compile(r"\s*(//.*\s*)?")
_UNFINISHED = ("let", "await", "yield")
_HOISTED = (*FUNCTIONS, "import_statement")
_LAST_CLAUSE = {"if_statement": "alternative", "try_statement": "finalizer"}
_BODIES = ("statement_block", "class_body", "switch_body", "enum_body", "interface_body")
_HAS_BODY = re.compile(
    r"(?!lexical|variable|type_alias|ambient)\w+_declaration|(else|finally)_clause"
    r"|(if|for|for_in|while|try|switch|labeled|export)_statement"
)
_GLOBALS = """
    AbortController Array ArrayBuffer BigInt Blob Boolean Buffer DataView Date Deno Error
    Float32Array Float64Array Headers Infinity Int32Array Intl JSON Map Math NaN Number Object
    Promise Proxy RangeError RegExp Request Response Set String Symbol SyntaxError TextDecoder
    TextEncoder TypeError URL URLSearchParams Uint16Array Uint32Array Uint8Array WeakMap WeakSet
    arguments atob btoa clearInterval clearTimeout console decodeURI decodeURIComponent encodeURI
    encodeURIComponent fetch globalThis isFinite isNaN parseFloat parseInt process queueMicrotask
    require setInterval setTimeout structuredClone
"""


class ScriptSplitter(ParsedSplitter):
    def __init__(self, language: Language, tools: Collection[str]) -> None:
        super().__init__(language, ScriptLexer())
        self._head = ""
        self._waiting: NodeGroup | None = None
        """Whole, unless the next token carries it on."""
        self._known = {*_GLOBALS.split(), *tools}
        self._missing: set[str] = set()
        """Names in use that may be functions which the block has yet to declare."""
        self._held: list[NodeGroup] = []

    def _grew(self, segment: str) -> None:
        self._head = (self._head + segment).lstrip()[:_HEAD_CHARS]
        if self._waiting and _STARTS.match(self._head):
            self._take(self._waiting)

    def _end_line(self) -> None:
        super()._end_line()
        self._head = ""
        if not _NO_CODE.fullmatch(self._lines[-1]):
            self._waiting = None

    def _prove(self) -> None:
        if not (groups := self._joined(self._groups() or [])):
            return
        *whole, last = groups
        for group in whole:
            self._take(group)
        if _is_closed(last.nodes[-1]):
            self._take(last)
        elif text_of(last.nodes[-1]) not in _UNFINISHED:
            self._waiting = last

    def _conclude(self, groups: list[NodeGroup]) -> None:
        super()._conclude(self._joined(groups))
        self._release_held()

    def _joined(self, groups: list[NodeGroup]) -> list[NodeGroup]:
        """Leave it to the runtime wherever one group might be more of the one before."""
        joined = groups[:1]
        for group in groups[1:]:
            head = text_of(group.nodes[0])[:_HEAD_CHARS] + "\n"
            before = joined[-1].nodes[-1]
            if _is_closed(before) or (_STARTS.match(head) and text_of(before) not in _UNFINISHED):
                joined.append(group)
            else:
                joined[-1].nodes += group.nodes
                joined[-1].last = group.last
        return joined

    def _release(self, group: NodeGroup) -> None:
        self._waiting = None
        for node in group.nodes:
            self._known.update(names := declared(node))
            self._missing.difference_update(names)
            self._missing |= needed(node) - self._known
        self._held.append(group)
        inert = all(declaration(node).type in _HOISTED + TYPES for node in group.nodes)
        if not self._missing or (inert and len(self._held) == 1):
            self._release_held()

    def _release_held(self) -> None:
        """What waited for a function runs in one piece with it."""
        held, self._held = self._held, []
        count = max((i + 1 for i, group in enumerate(held) if _hoists(group)), default=0)
        if count:
            held[:count] = [NodeGroup([], held[0].first, held[count - 1].last)]
        for group in held:
            super()._release(group)


def _hoists(group: NodeGroup) -> bool:
    return not group.nodes or any(declaration(node).type in _HOISTED for node in group.nodes)


def _is_closed(node: Node) -> bool:
    """Whether nothing that follows can be part of this statement."""
    while node.type not in _BODIES:
        if node.type in _LAST_CLAUSE and not node.child_by_field_name(_LAST_CLAUSE[node.type]):
            return False
        if not (_HAS_BODY.fullmatch(node.type) and parts(node)):
            return text_of(node).endswith(";") and node.children[-1].type == ";"
        if node.children[-1].type == ";":
            break
        node = parts(node)[-1]
    return True
