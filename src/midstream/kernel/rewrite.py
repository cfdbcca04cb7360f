"""Turns a JavaScript or TypeScript statement into the body of an async function.

Its declarations become assignments to lasting variables, and its loops and `await`s become
places where it can be stopped. Every line keeps its number.
"""

import json
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from tree_sitter import Node

from midstream.reply import script_names as names
from midstream.reply.pieces import Language
from midstream.reply.syntax import parse, parts, text_of

_LOOPS = ("for_statement", "for_in_statement", "while_statement", "do_statement")
_SCOPES = (
    *names.FUNCTIONS,
    *("function_expression", "generator_function", "arrow_function", "method_definition"),
    *("class_body", "internal_module", "ambient_declaration"),
)
# The TypeScript grammar reads `await f<T>(x)` as a call of `await f`.
_MISREAD = ("call_expression", "member_expression", "instantiation_expression")
_UNSHOWN = ("assignment_expression", "augmented_assignment_expression", "update_expression")
# The grammars miss the semicolon that is inserted here if a bracket opens the next line.
_IMPORT_END = re.compile(r"""^((?:import|\})[^\n;]*["'])(?=\s*\n\s*[(\[`])""", re.MULTILINE)


def rewrite(language: Language, text: str, tools: Collection[str]) -> dict[str, Any]:
    """What `driver.js` needs to run it."""
    root = parse(language, text)
    if root.has_error:
        root = parse(language, text := _IMPORT_END.sub(r"\1;", text))
    body = _RewrittenText(text, typed=language == "typescript")
    for node in names.walk(root, lambda inner: inner.has_error):
        if node.is_error or node.is_missing:
            body.broken = node.start_point[0]
            break
    statements = parts(root)
    for statement in statements:
        if not statement.has_error:
            body.add(statement, last=statement == statements[-1])
    for name in body.names:
        if name in tools:
            body.refusal = f"{name} is a real tool that already exists. Call it; do not declare it."
    return {
        "text": text,
        "code": body.code(),
        "names": list(dict.fromkeys(body.names)),
        "typed": body.typed,
        "broken": body.broken,
        "refusal": body.refusal,
    }


class _Edit(NamedTuple):
    start: int
    rank: int
    """At one offset: what ends a node, then closers, then openers, then what replaces a token."""
    nesting: int
    """Puts the opener of a larger node first, and its closer last."""
    end: int
    text: str


class _RewrittenText:
    def __init__(self, text: str, typed: bool) -> None:
        self.typed = typed
        self.names: list[str] = []
        self.broken: int | None = None
        self.refusal = ""
        self._source = text.encode(errors="replace")
        self._functions: list[str] = []
        self._imports: list[str] = []
        self._edits: list[_Edit] = []
        self._closers: list[_Edit] = []
        if text.startswith("#!"):
            self._replace(0, 2, "//")

    def code(self) -> str:
        pieces, at = [*self._functions, *self._imports], 0
        edits = self._edits + self._closers[::-1]  # Of two around one node, the first is outside.
        for start, _, _, end, text in sorted(edits, key=lambda edit: edit[:3]):
            if start >= at:
                lines = "\n" * self._source.count(b"\n", start, end)
                pieces += [self._source[at:start].decode(), text, lines]
                at = end
        return "".join([*pieces, self._source[at:].decode()])

    def add(self, statement: Node, last: bool) -> None:
        node = names.declaration(statement)
        self.names += (declared := names.declared(statement))
        self._replace(statement.start_byte, node.start_byte)
        if node.type == "import_statement":
            self._import(node)
        elif node.type == "export_statement":
            self._export(node)
        elif node.type in names.FUNCTIONS:
            # Under another name, so that all code calls the latest function of this one.
            name = node.child_by_field_name("name")
            assert name
            alias = f"$ms{len(self._functions)}"
            self._replace(name.start_byte, name.end_byte, alias)
            self._functions.append(
                f"{declared[0]} = $ms.named({alias}, {json.dumps(declared[0])});"
            )
        elif node.type == "class_declaration":
            self._wrap(node, f"{declared[0]} = ", ";")
        elif node.type in names.OBJECTS and declared:
            self._wrap(node, f"{declared[0]} = (() => {{", f"; return {declared[0]} }})();")
        elif node.type == "lexical_declaration":
            self._assign(node)
        elif node.type == "expression_statement" and last and parts(node)[0].type not in _UNSHOWN:
            self._wrap(parts(node)[0], "return [(", ")]")
        self._add_hooks(node)
        self._hoist_variables(node)

    def _hoist_variables(self, statement: Node) -> None:
        for node in names.walk(statement, lambda inner: inner.type not in _SCOPES):
            kind = node.child_by_field_name("kind")
            if node.type == "variable_declaration":
                self.names += names.declared(node)
                self._assign(node)
            elif node.type == "for_in_statement" and kind and kind.type == "var":
                self.names += names.bound(node.child_by_field_name("left"))
                self._replace(kind.start_byte, kind.end_byte)
            elif node.type == "return_statement":
                self.refusal = "`return` works only in a function."

    def _add_hooks(self, statement: Node) -> None:
        misread = set()
        for node in names.walk(statement):
            if node.type == "meta_property" and node.children[0].type == "import":
                self._replace(node.start_byte, node.end_byte, "$ms.meta")
            elif node.type == "call_expression" and node.children[0].type == "import":
                for specifier in parts(node.children[-1])[:1]:
                    self._wrap(specifier, "$ms.fresh(", ")")
            elif node.type in _MISREAD:
                misread.add(node.children[0].id)
            elif node.type == "await_expression" and node.id not in misread:
                self._wrap(node, "$ms.resumed(", ")")
            elif node.type in _LOOPS and (body := node.child_by_field_name("body")):
                awaits = any(child.type == "await" for child in node.children)
                self._wrap(body, "{$ms.resumed();" if awaits else "{$ms.loop();", "}")

    def _assign(self, node: Node) -> None:
        keyword, declarators = node.children[0], parts(node)
        self._replace(keyword.start_byte, keyword.end_byte, "void (")
        for declarator in declarators:
            name, value = declarator.children[0], declarator.child_by_field_name("value")
            if value:
                self._replace(name.end_byte, value.start_byte, " = ")
            else:
                reset = "" if keyword.type == "var" else " = void 0"
                self._replace(name.end_byte, declarator.end_byte, reset)
        closer = ")" if node.children[-1].type == ";" else ");"
        self._close(node, closer, at=declarators[-1].end_byte)

    def _import(self, node: Node) -> None:
        self._replace(node.start_byte, node.end_byte, ";")
        if any(child.type == "type" for child in node.children):
            return
        holder = node if node.child_by_field_name("source") else parts(node)[0]
        source = text_of(holder.child_by_field_name("source"))
        attributes = [text_of(parts(n)[0]) for n in parts(node) if n.type == "import_attribute"]
        options = "".join(f", {{with: {' '.join(text.split())}}}" for text in attributes)
        module = f"$ms.resumed(await import($ms.fresh({source}){options}))"
        taken = names.imported(node)
        for name in [name for name, export in taken.items() if export == "*"]:
            module = f"({name} = {module})"
            del taken[name]
        # In TypeScript, a name that the module lacks may be a type.
        required = json.dumps([] if self.typed else list(taken.values()))
        pattern = ", ".join(f"{json.dumps(export)}: {name}" for name, export in taken.items())
        self._imports.append(f"({{{pattern}}} = $ms.exported({module}, {source}, {required}));")

    def _export(self, node: Node) -> None:
        """Nothing imports a block, so only the effects of a default export's value matter."""
        if value := node.child_by_field_name("value"):
            self._replace(node.start_byte, value.start_byte)
            self._wrap(value, "void (", ")")
        else:
            self._replace(node.start_byte, node.end_byte, ";")

    def _replace(self, start: int, end: int, text: str = "") -> None:
        if start < end:
            self._edits.append(_Edit(start, 1, 0, end, text))
        elif text:
            self._edits.append(_Edit(start, -2, 0, end, text))

    def _wrap(self, node: Node, before: str, after: str) -> None:
        self._edits.append(_Edit(node.start_byte, 0, -node.end_byte, node.start_byte, before))
        self._close(node, after)

    def _close(self, node: Node, text: str, at: int | None = None) -> None:
        end = at or node.end_byte
        self._closers.append(_Edit(end, -1, -node.start_byte, end, text))
