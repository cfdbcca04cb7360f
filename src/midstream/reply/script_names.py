"""The names that JavaScript and TypeScript statements declare and need."""

from collections.abc import Callable, Iterator

from tree_sitter import Node

from midstream.reply.syntax import parts, text_of

FUNCTIONS = ("function_declaration", "generator_function_declaration")
VARIABLES = ("lexical_declaration", "variable_declaration")
OBJECTS = ("class_declaration", "abstract_class_declaration", "enum_declaration", "internal_module")
TYPES = ("interface_declaration", "type_alias_declaration", "function_signature")

_BINDING_FIELD = {
    "variable_declarator": "name",
    "for_in_statement": "left",
    "catch_clause": "parameter",
    "arrow_function": "parameter",
    "function_expression": "name",
    "generator_function": "name",
    "class": "name",
} | dict.fromkeys(FUNCTIONS + OBJECTS, "name")
_PATTERN_FIELD = {
    "pair_pattern": "value",
    "assignment_pattern": "left",
    "object_assignment_pattern": "left",
    "required_parameter": "pattern",
    "optional_parameter": "pattern",
}
_NAMES = ("identifier", "type_identifier", "shorthand_property_identifier_pattern")
_OF_FUNCTIONS = ("call", "apply", "bind", "prototype")
_OPERATIONS = ("binary_expression", "update_expression", "template_substitution")
_ON_FUNCTIONS = ("||", "??", "&&", "instanceof", "===", "!==")


def walk(node: Node, enter: Callable[[Node], bool] = lambda _: True) -> Iterator[Node]:
    """A node and those in it, in order. It does not recurse, as code can nest deeply."""
    stack = [node]
    while stack:
        yield (node := stack.pop())
        if enter(node):
            stack += reversed(node.named_children)


def declaration(node: Node) -> Node:
    """A top-level statement without its `export`."""
    if node.type == "expression_statement" and parts(node)[0].type == "internal_module":
        return parts(node)[0]
    return (node.type == "export_statement" and node.child_by_field_name("declaration")) or node


def bound(pattern: Node | None) -> list[str]:
    names, stack = [], [pattern]
    while stack:
        if (node := stack.pop()) is None:
            continue
        if node.type in _NAMES:
            names.append(text_of(node))
        elif node.type in _PATTERN_FIELD:
            stack.append(node.child_by_field_name(_PATTERN_FIELD[node.type]))
        elif node.type.endswith(("_pattern", "formal_parameters")):
            stack += reversed(node.named_children)
    return names


def imported(node: Node) -> dict[str, str]:
    """Each name that an `import` binds, with the export that it takes, or `*` for all."""
    names = {}
    for part in walk(node, lambda inner: not any(c.type == "type" for c in inner.children)):
        if part.type == "import_specifier" and part.children[0].type != "type":
            name = part.child_by_field_name("name")
            names[text_of(part.child_by_field_name("alias") or name)] = text_of(name).strip("'\"")
        elif part.type in ("namespace_import", "import_require_clause"):
            names[text_of(parts(part)[0])] = "*"
        elif part.type == "import_clause" and parts(part)[0].type == "identifier":
            names[text_of(parts(part)[0])] = "default"
    return names


def declared(statement: Node) -> list[str]:
    node = declaration(statement)
    if node.type == "import_statement":
        return list(imported(node))
    holders = parts(node) if node.type in VARIABLES else [node] * (node.type in FUNCTIONS + OBJECTS)
    return [name for holder in holders for name in bound(holder.child_by_field_name("name"))]


def needed(statement: Node) -> set[str]:
    """The names that it does not bind itself, and uses in a way that suits a function."""
    used, own, plain = set(), set(declared(statement)), set()
    for node in walk(statement, lambda inner: inner.type not in (*TYPES, "import_statement")):
        if node.type in ("identifier", "shorthand_property_identifier") and node.id not in plain:
            used.add(text_of(node))
        elif node.type in _BINDING_FIELD:
            own.update(bound(node.child_by_field_name(_BINDING_FIELD[node.type])))
        elif node.type == "formal_parameters":
            own.update(bound(node))
        elif node.type in ("member_expression", "subscript_expression"):
            if text_of(node.child_by_field_name("property")) not in _OF_FUNCTIONS:
                plain.add(node.children[0].id)
        elif node.type in _OPERATIONS and not any(c.type in _ON_FUNCTIONS for c in node.children):
            plain.update(child.id for child in node.children)
    return used - own
