"""Cuts functions out of a lifted program: one for the whole task, and one for each part of it."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from textwrap import indent
from typing import Any

from midstream.reuse.lifting import Program, names_in, spelling
from midstream.search.skills import telling_words
from midstream.tools.stubs import definition
from midstream.util.names import identifier

_WORDING_CHARS = 200
_NAME_WORDS = 4
_LEAST_STATEMENTS = 3


@dataclass(frozen=True)
class Draft:
    """A function that is not proved yet."""

    name: str
    about: str
    values: dict[str, Any]
    """Each parameter, with the value that it had in the run that this comes from."""
    body: str
    tools: frozenset[str]
    is_part: bool = False

    def code(self, name: str) -> str:
        typed = ", ".join(f"{key}: {type(value).__name__}" for key, value in self.values.items())
        return f"{definition(f'def {name}({typed})', self.about)}\n{indent(self.body, '    ')}\n"


def wording(task: str, values: Mapping[str, Any]) -> str:
    """The task, with a parameter's name in place of each of its values."""
    for name, value in sorted(values.items(), key=lambda item: -len(str(item[1]))):
        task = spelling(value).sub(f"`{name}`", task)
    return "".join(filter(str.isprintable, " ".join(task.split())[:_WORDING_CHARS]))


def whole_task(task: str, program: Program, tools: Mapping[str, bool]) -> Draft | None:
    """`tools` says of each whether it has effects. `None` if there is too little to save."""
    statements = list(program.statements)
    if statements and isinstance(last := statements[-1], ast.Return) and not names_in(last):
        statements.pop()  # The model wrote this answer out itself.
    if statements and not any(isinstance(x, ast.Return) for x in ast.walk(statements[-1])):
        known = program.shown or sorted(names_in(statements[-1], ast.Store))
        statements += [ast.Return(ast.Name(name, ast.Load())) for name in known[-1:]]
    effects = {name for name, has_effects in tools.items() if has_effects}
    roots = [_may_act(each) or bool(names_in(each) & effects) for each in statements]
    kept = _needed(statements, roots)
    about = wording(task, program.values)
    words = [x for x in re.findall(r"[^\W\d_]+", re.sub("`.*?`", "", about)) if telling_words(x)]
    name = identifier("_".join(words[:_NAME_WORDS]).lower() or "solve")
    draft = _draft(name, about, program, kept, tools)
    return draft if len(draft.tools) > 1 or len(kept) >= _LEAST_STATEMENTS else None


def parts(program: Program, tools: Mapping[str, bool]) -> Iterator[Draft]:
    """The ways to each value that takes several reads, last first."""
    for end, statement in reversed(list(enumerate(program.statements, 1))):
        if isinstance(statement, ast.Assign) and (called := names_in(statement) & tools.keys()):
            ending = ast.Return(statement.value)
            kept = _needed([*program.statements[: end - 1], ending], [False] * (end - 1) + [True])
            used = [name for each in kept for name in sorted(names_in(each) & tools.keys())]
            inputs = [name for name in program.values if any(name in names_in(x) for x in kept)]
            if len(set(used)) > 1 and inputs and not any(tools[name] for name in used):
                about = f"Calls {', then '.join(used)}, and returns {ast.unparse(ending)[7:]}."
                name = identifier(f"{min(called)}_by_{inputs[0]}")
                yield _draft(name, about[:_WORDING_CHARS], program, kept, tools, is_part=True)


def _draft(
    name: str,
    about: str,
    program: Program,
    kept: Sequence[ast.stmt],
    tools: Collection[str],
    *,
    is_part: bool = False,
) -> Draft:
    used = {name for each in kept for name in names_in(each, ast.Load)}
    values = {key: value for key, value in program.values.items() if key in used}
    body = "\n".join(map(ast.unparse, kept))
    return Draft(name, about, values, body, frozenset(used.intersection(tools)), is_part)


def _is_plain(statement: ast.stmt) -> bool:
    """Whether it only sets names, so that it can go if nothing reads them."""
    match statement:
        case ast.Assign(targets):
            return all(isinstance(each, ast.Name) for each in targets)
    return False


def _may_act(statement: ast.stmt) -> bool:
    return not (_is_plain(statement) or isinstance(statement, ast.Import | ast.ImportFrom))


def _needed(statements: Sequence[ast.stmt], roots: Sequence[bool]) -> list[ast.stmt]:
    """The roots, and each earlier statement that may set or change what they read."""
    kept: list[ast.stmt] = []
    read: set[str] = set()
    for statement, is_root in zip(reversed(statements), reversed(roots), strict=True):
        is_plain = _is_plain(statement)
        touched = names_in(statement, ast.Store) if is_plain else _mentioned(statement)
        if is_root or touched & read or (is_plain and _objects_called(statement) & read):
            kept.append(statement)
            read = (read - touched if is_plain else read) | names_in(statement, ast.Load)
            read |= set() if is_plain else touched
    return kept[::-1]


def _mentioned(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.Import(names) | ast.ImportFrom(_, names):
            return {each.asname or each.name.partition(".")[0] for each in names}
        case ast.FunctionDef(name) | ast.ClassDef(name):
            return {name}
    return names_in(statement)


def _objects_called(statement: ast.stmt) -> set[str]:
    """A method may change its object, as `pop` does."""
    calls = (each.func for each in ast.walk(statement) if isinstance(each, ast.Call))
    return {name for each in calls if isinstance(each, ast.Attribute) for name in names_in(each)}
