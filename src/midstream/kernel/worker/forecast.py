"""Works out which calls plain code will make, by running it on copies.

It knows a small part of Python, and raises `Unpredictable` at anything else.
"""

from __future__ import annotations

import ast
import builtins
import operator
from collections.abc import Iterator
from typing import Any, Callable

from . import toolbox
from . import values as plain
from .forecastable import Unpredictable
from .table_views import Frame, Row
from .values import OPAQUE, PART, UNKNOWN, Copier, NamespaceCopy

VIEWS = (Frame, Row)
CONVERSIONS: dict[int, Callable[[Any], Any]] = {-1: lambda x: x, 115: str, 114: repr, 97: ascii}


class Returned(Exception):
    """A toolbox function has returned its argument."""


class Forecast:
    def __init__(
        self,
        snapshot: NamespaceCopy,
        tools: dict[str, Any],
        call: Callable[[str, list[Any], dict[str, Any]], Any],
        steps: int,
    ) -> None:
        self.snapshot, self.tools, self.call, self.steps = snapshot, tools, call, steps
        self.copier = Copier()
        self.scopes: list[dict[str, Any]] = [{}]
        self.file: toolbox.ToolboxModule | None = None
        """The toolbox file whose function it is in."""
        self.blurred: dict[int, Any] = {}
        """Containers that were changed in an unknown way, by id."""
        self.blind = False
        """Whether it would see more with the results that are not back yet."""

    def spend(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise Unpredictable

    def wait(self) -> Unpredictable:
        self.blind = True
        return Unpredictable()

    def is_known(self, value: Any) -> bool:
        return value is not UNKNOWN and value is not PART and id(value) not in self.blurred

    def all_known(self, value: Any) -> bool:
        """Whether every part is known. It costs steps by size, as using the value would."""
        kind = type(value)
        self.spend(1 + (len(value) // 100 if kind in (str, bytes) else 0))
        if kind in VIEWS or (kind is range and len(value) > plain.MAX_SIZE):
            raise Unpredictable
        if not self.is_known(value):
            return False
        parts = value.items() if kind is dict else value if kind in plain.CONTAINERS else ()
        return all(map(self.all_known, parts))

    def execute_all(self, statements: list[ast.stmt]) -> None:
        for node in statements:
            self.spend(1)
            if isinstance(node, ast.Expr):
                self.evaluate(node.value)
            elif isinstance(node, ast.Assign):
                value = self.evaluate(node.value)
                for target in node.targets:
                    self.assign(target, value)
            elif isinstance(node, ast.AugAssign):
                self.augment(node)
            elif isinstance(node, ast.AnnAssign) and node.value and is_inert(node.annotation):
                self.assign(node.target, self.evaluate(node.value))
            elif isinstance(node, ast.For) and not node.orelse:
                for item in self.iterate(node.iter):
                    self.assign(node.target, item)
                    self.execute_all(node.body)
            elif isinstance(node, ast.Return):
                raise Returned(node.value and self.evaluate(node.value))
            elif not isinstance(node, ast.Pass):
                raise Unpredictable

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name) and target.id not in self.snapshot.finalised:
            self.scopes[-1][target.id] = value
        elif isinstance(target, (ast.Tuple, ast.List)):
            items = list(self.items(value)) if self.is_known(value) else [PART] * len(target.elts)
            if len(items) != len(target.elts):
                raise Unpredictable
            for element, item in zip(target.elts, items):
                self.assign(element, item)
        elif isinstance(target, ast.Subscript):
            self.store(self.evaluate(target.value), self.evaluate(target.slice), value)
        else:
            raise Unpredictable

    def store(self, container: Any, key: Any, value: Any) -> None:
        if self.may_change(container, [key, value] if type(key) is slice else key):
            container[key] = value

    def may_change(self, container: Any, how: Any) -> bool:
        """Whether a change can be carried out. If not, the container becomes unknown."""
        if container is PART:
            raise self.wait()
        if type(container) in VIEWS:
            raise Unpredictable
        if self.is_known(container) and self.all_known(how):
            return True
        if type(container) in (list, dict, set):
            self.blurred[id(container)] = container
        return False

    def augment(self, node: ast.AugAssign) -> None:
        target, name = node.target, plain.BINARY[type(node.op)]
        if isinstance(target, ast.Subscript):
            container, key = self.evaluate(target.value), self.evaluate(target.slice)
            value = self.subscript(container, key)
        else:
            value = self.evaluate(target)
        other = self.evaluate(node.value)
        if value is not PART and type(value) not in (list, dict, set):
            value = self.apply(name, getattr(operator, f"__{name}__"), [value, other])
        elif self.may_change(value, other):
            plain.check_size(name, [value, other])
            value = getattr(operator, f"__i{name}__")(value, other)
        if isinstance(target, ast.Subscript):
            self.store(container, key, value)
        else:
            self.assign(target, value)

    def evaluate(self, node: ast.expr) -> Any:
        self.spend(1)
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Name):
            return self.variable(node.id)
        if isinstance(node, ast.Call):
            return self.evaluate_call(node)
        if isinstance(node, ast.Subscript):
            return self.subscript(self.evaluate(node.value), self.evaluate(node.slice))
        if isinstance(node, ast.Attribute) and type(owner := self.evaluate(node.value)) in VIEWS:
            return owner.attribute(node.attr)
        if isinstance(node, ast.Slice):
            bounds = [part and self.evaluate(part) for part in (node.lower, node.upper, node.step)]
            return self.apply("slice", slice, bounds)
        if isinstance(node, ast.BinOp):
            name = plain.BINARY[type(node.op)]
            operands = [self.evaluate(node.left), self.evaluate(node.right)]
            return self.apply(name, getattr(operator, f"__{name}__"), operands)
        if isinstance(node, ast.UnaryOp):
            return self.apply("", plain.OPERATORS[type(node.op)], [self.evaluate(node.operand)])
        if isinstance(node, ast.Compare) and len(node.ops) == 1:
            operands = [self.evaluate(node.left), self.evaluate(node.comparators[0])]
            return self.apply("", plain.OPERATORS[type(node.ops[0])], operands)
        if isinstance(node, ast.JoinedStr):
            return self.apply("join", "".join, [[self.evaluate(part) for part in node.values]])
        if isinstance(node, ast.FormattedValue):
            value = self.apply("", CONVERSIONS[node.conversion], [self.evaluate(node.value)])
            spec = self.evaluate(node.format_spec) if node.format_spec else ""
            plain.check_size("format", [f":{spec}"])
            return self.apply("", format, [value, spec])
        return self.build(node)

    def build(self, node: ast.expr) -> Any:
        if isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            items = self.evaluate_all(node.elts)
        elif isinstance(node, (ast.ListComp, ast.SetComp)):
            items = list(self.comprehend(node.generators, [node.elt]))
        elif isinstance(node, ast.DictComp):
            items = list(self.comprehend(node.generators, [node.key, node.value]))
        elif isinstance(node, ast.Dict) and all(node.keys):
            pairs = zip(node.keys, node.values)
            items = [self.evaluate_all([key, value]) for key, value in pairs if key]
        else:
            raise Unpredictable
        if isinstance(node, (ast.Dict, ast.DictComp)):
            return dict(items) if self.all_known([key for key, _ in items]) else UNKNOWN
        if isinstance(node, (ast.Set, ast.SetComp)):
            return self.apply("", set, [items])
        return tuple(items) if isinstance(node, ast.Tuple) else items

    def evaluate_all(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            starred = node.value if isinstance(node, ast.Starred) else None
            items += self.iterate(starred) if starred else [self.evaluate(node)]
        return items

    def variable(self, name: str) -> Any:
        for scope in reversed(self.scopes):
            if name in scope:
                return scope[name]
        if self.snapshot.get(name) is OPAQUE:
            raise Unpredictable
        if type(self.snapshot.get(name)) is Frame:
            return self.snapshot.get(name)
        before = self.copier.count
        value = self.scopes[0][name] = self.copier.copy(self.snapshot.get(name))
        self.spend((self.copier.count - before) // 4)
        return value

    def subscript(self, container: Any, key: Any) -> Any:
        if type(container) in VIEWS and self.all_known(key):
            return container.column(key)
        return container[key] if self.is_known(container) and self.all_known(key) else PART

    def apply(self, name: str, function: Any, args: list[Any], **keywords: Any) -> Any:
        if not self.all_known([args, keywords]):
            return PART if name in ("min", "max", "get", "sum") else UNKNOWN
        plain.check_size(name, args)
        return function(*args, **keywords)

    def function(self, node: ast.expr) -> str:
        """The name of the tool or built-in function that this is, or nothing."""
        if not isinstance(node, ast.Name) or node.id in self.snapshot.namespace:
            return ""
        genuine = self.tools.get(node.id) or getattr(builtins, node.id, OPAQUE)
        hidden = any(node.id in scope for scope in self.scopes)
        return node.id if not hidden and self.snapshot.builtins.get(node.id) is genuine else ""

    def is_in_a_module(self, node: ast.Attribute) -> bool:
        """Whether looking this up, as in `pd.DataFrame`, runs no code."""
        name = node.value.id if isinstance(node.value, ast.Name) else ""
        hidden = any(name in scope for scope in self.scopes)
        return not hidden and node.attr in self.snapshot.modules.get(name, ())

    def keywords(self, node: ast.Call) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            if keyword.arg is None and not self.is_known(value):
                raise self.wait()
            found = dict(**found, **(value if keyword.arg is None else {keyword.arg: value}))
        return found

    def evaluate_call(self, node: ast.Call) -> Any:
        if isinstance(node.func, ast.Attribute) and not self.is_in_a_module(node.func):
            return self.call_method(self.evaluate(node.func.value), node.func.attr, node)
        name = self.function(node.func)
        if self.file and isinstance(node.func, ast.Name) and not name:
            if any(node.func.id in scope for scope in self.scopes):
                raise Unpredictable
            return self.follow(
                self.file, node.func.id, self.evaluate_all(node.args), self.keywords(node)
            )
        if not name:
            if isinstance(node.func, (ast.Name, ast.Attribute)):  # Its arguments come first.
                self.arguments(node, consumes=False)
                self.keywords(node)
            raise Unpredictable
        consumes = name in plain.CONSUMERS and name not in self.tools
        return self.call_function(name, self.arguments(node, consumes), self.keywords(node))

    def call_function(self, name: str, args: list[Any], keywords: dict[str, Any]) -> Any:
        if name in self.tools:
            if file := self.tools[name].binding["file"]:
                return self.follow(toolbox.FILES[file], name, args, keywords)
            if self.all_known([args, keywords]):
                return self.call(name, args, keywords)
            self.blind = True
            return UNKNOWN
        if name == "print" and "file" not in keywords:
            return None
        if name not in plain.FUNCTIONS:
            raise Unpredictable
        if name == "len" and args and type(args[0]) is Frame:
            return len(args[0].value)
        if name in plain.CONSUMERS and args and type(args[0]) in VIEWS:
            args = [args[0].items(), *args[1:]]
        if name in ("len", "list", "tuple") and all(map(self.is_known, args)):
            self.spend(0 if name == "len" else sum(map(len, args)))
            return getattr(builtins, name)(*args, **keywords)
        return self.apply(name, getattr(builtins, name), args, **keywords)

    def follow(
        self, file: toolbox.ToolboxModule, name: str, args: list[Any], keywords: dict[str, Any]
    ) -> Any:
        """Go through a toolbox function as if it were written here. One that has not run stops."""
        from inspect import signature

        if file.namespace[name] is toolbox.as_data:
            if self.is_known(args[0]) and type(args[0]) is not str:
                return args[0]
            return self.apply("", toolbox.as_data, args) if args[0] is not PART else PART
        definition = file.definitions[name]
        bound = signature(file.namespace[name]).bind(*args, **keywords)
        given = dict(bound.arguments)
        bound.apply_defaults()
        defaults = {k: self.copier.copy(v) for k, v in bound.arguments.items() if k not in given}
        outer = self.file, self.snapshot, self.scopes
        self.file, self.scopes = file, [given | defaults]
        self.snapshot = NamespaceCopy(file.namespace, ast.Pass())
        self.spend(len(file.namespace) // 4)
        try:
            self.execute_all(definition.body)
        except Returned as returned:
            return returned.args[0]
        finally:
            self.file, self.snapshot, self.scopes = outer
        return None

    def call_method(self, owner: Any, name: str, node: ast.Call) -> Any:
        if type(owner) is Frame:
            return self.call_on_table(owner, name, node)
        if name not in plain.READERS and name not in plain.MUTATORS:
            raise Unpredictable
        args = self.arguments(node, name == "join")
        keywords = self.keywords(node)
        if name in plain.MUTATORS:
            # Where an item goes does not depend on what it is, but a search or a sort does.
            how = [] if name == "append" else [args, keywords]
            if self.may_change(owner, [owner, how] if name in ("sort", "remove") else how):
                return getattr(owner, name)(*args, **keywords)
            return PART
        if name == "get" and self.is_known(owner) and self.all_known(args[0]):
            return owner.get(*args, **keywords)
        method = getattr(type(owner), name) if self.is_known(owner) else None
        return self.apply(name, method, [owner, *args], **keywords)

    def call_on_table(self, table: Frame, name: str, node: ast.Call) -> Any:
        keywords = self.keywords(node)
        if name not in ("map", "apply"):
            args = self.evaluate_all(node.args)
            if not self.all_known([args, keywords]):
                raise self.wait()
            return table.call(name, args, keywords)
        [function] = node.args
        for item in self.items(table.mapped(name, keywords)):
            if isinstance(function, ast.Lambda):
                [parameter] = function.args.args
                self.scopes = [*self.scopes, {parameter.arg: item}]
                self.evaluate(function.body)
                self.scopes = self.scopes[:-1]
            else:
                self.call_function(self.function(function), [item], {})
        raise Unpredictable  # What it gives is no plain value.

    def arguments(self, node: ast.Call, consumes: bool) -> list[Any]:
        if consumes and node.args and self.is_lazy(node.args[0]):
            # Its other arguments are worked out before it is used up, so they must not matter.
            if not all(map(is_inert, node.args[1:] + [k.value for k in node.keywords])):
                raise Unpredictable
            return [list(self.iterate(node.args[0])), *self.evaluate_all(node.args[1:])]
        return self.evaluate_all(node.args)

    def is_lazy(self, node: ast.expr) -> bool:
        """Iterators are followed only where they are used up at once, and are never values."""
        if not isinstance(node, ast.Call):
            return isinstance(node, ast.GeneratorExp)
        if isinstance(node.func, ast.Attribute):
            return node.func.attr in plain.VIEWS and not node.args
        return self.function(node.func) in plain.ITERATORS.difference(self.tools)

    def iterate(self, node: ast.expr) -> Iterator[Any]:
        if isinstance(node, ast.GeneratorExp):
            return self.comprehend(node.generators, [node.elt])
        if not (isinstance(node, ast.Call) and self.is_lazy(node)):
            return self.items(self.evaluate(node))
        if isinstance(node.func, ast.Attribute):
            return self.items(self.evaluate(node.func.value), operator.methodcaller(node.func.attr))
        name, (first, *rest) = self.function(node.func), node.args
        if name == "zip":
            return zip(*[self.iterate(part) for part in node.args], **self.keywords(node))
        if name == "enumerate":
            return enumerate(self.iterate(first), *self.evaluate_all(rest), **self.keywords(node))
        if name == "reversed":
            return self.items(self.evaluate(first), reversed)
        mapped, rows = self.function(first), zip(*[self.iterate(part) for part in rest])
        return (self.call_function(mapped, list(row), {}) for row in rows)

    def items(self, value: Any, view: Callable[[Any], Any] = iter) -> Iterator[Any]:
        if type(value) in VIEWS and view is iter:
            value = value.items()
        if self.is_known(value):
            for item in view(value):
                self.spend(1)
                yield item
                if not self.is_known(value):
                    break
        if not self.is_known(value):
            raise self.wait()

    def comprehend(self, clauses: list[ast.comprehension], parts: list[ast.expr]) -> Iterator[Any]:
        scopes = [*self.scopes, {}]

        def within(action: Callable[..., Any], *args: Any) -> Any:
            outer, self.scopes = self.scopes, scopes
            result = action(*args)
            self.scopes = outer
            return result

        def loop(depth: int, items: Iterator[Any]) -> Iterator[Any]:
            for item in items:
                if clauses[depth].ifs or clauses[depth].is_async:
                    raise Unpredictable
                within(self.assign, clauses[depth].target, item)
                if depth + 1 < len(clauses):
                    yield from loop(depth + 1, within(self.iterate, clauses[depth + 1].iter))
                else:
                    row = within(self.evaluate_all, parts)
                    yield from [row] if parts[1:] else row  # `[*xs for xs in rows]` gives several.

        return loop(0, self.iterate(clauses[0].iter))


def is_inert(node: ast.expr) -> bool:
    """Whether working this out can neither have an effect nor be changed by one."""
    kinds = (ast.Name, ast.Constant, ast.Subscript, ast.Tuple, ast.List, ast.Load)
    parts = list(ast.walk(node))
    names = [part.id for part in parts if isinstance(part, ast.Name)]
    return all(isinstance(part, kinds) for part in parts) and set(names) <= set(vars(builtins))
