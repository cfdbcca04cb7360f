"""The names, arguments, flags and routes that programs may rely on. `public.txt` lists them.

A released line is never removed or changed. To add to it: `python -m tests.test_public`.
"""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path
from unittest.mock import MagicMock, patch

from midstream.apps import cli
from midstream.apps.server import app
from midstream.runtime.conversation import Conversation
from midstream.runtime.result import Result

PINNED = Path(__file__).with_name("public.txt")
EXPORTING = ["", ".models", ".tools", ".roles", ".envs", ".envs.browser", ".envs.marks"]
EXPORTING += [".envs.gym", ".evals", ".explore"]


def names():
    for module in map(import_module, (f"midstream{each}" for each in EXPORTING)):
        for name in module.__all__:
            yield from described(f"{module.__name__}.{name}", getattr(module, name))
    for module in map(import_module, ("midstream.events", "midstream.messages")):
        for name, value in vars(module).items():
            if inspect.isclass(value) and value.__module__ == module.__name__:
                yield from described(f"{module.__name__}.{name}", value)
    yield from described("Result", Result)
    yield from (line for line in described("Conversation", Conversation) if line[12:13] == ".")


def described(name, value):
    yield name
    if inspect.isfunction(value):
        yield from arguments(name, value)
    elif inspect.isclass(value):
        is_ours_to_make = value is Conversation  # Users get one from `Agent.conversation`.
        if inspect.isfunction(value.__init__) and not (
            value.__init__.__module__ == "typing" or is_ours_to_make
        ):
            yield from arguments(name, value.__init__)
        fields = value.__dataclass_fields__ if dataclasses.is_dataclass(value) else ()
        for member in vars(value):
            if not member.startswith("_") and member not in fields:
                yield from described(f"{name}.{member}", getattr(value, member))


def arguments(name, function):
    """A line for each, with its place if it can be passed by that."""
    found = [
        each for each in inspect.signature(function).parameters.values() if each.name != "self"
    ]
    for place, each in enumerate(found, 1):
        by_place = each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        optional = "=" * (each.default is not each.empty)
        yield f"{name}({f'{place}: ' * by_place}{stars}{each.name}{optional})"


def flags(path, command, shared):
    own = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
    if shared <= own:
        # `learn tools` has a --read-only of its own, which takes a pattern.
        own = own - (shared - {"--read-only"} if path.endswith("learn tools") else shared) | {
            "SHARED"
        }
    yield path
    yield from (f"{path} {flag}" for flag in own)
    for name, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{path} {name}", inner, shared)


def commands():
    shared = {
        flag
        for each in cli._load("chat").params
        for flag in (*each.opts, *each.secondary_opts)
        if flag.startswith("-")
    }
    yield from (f"$ midstream SHARED {flag}" for flag in shared)
    for name in cli._COMMANDS:
        yield from flags(f"$ midstream {name}", cli._load(name), shared)


def routes():
    with patch.object(app, "Guard", wraps=app.Guard) as guard:
        app.make_app(MagicMock(), MagicMock(), token="t", hosts=[], origins=[], max_body_bytes=1)
    for route in guard.call_args.args[0].routes:
        if not route.path.endswith((".js", ".css", ".svg", ".html")):
            methods = getattr(route, "methods", ["WebSocket"])
            yield from (f"{method} {route.path}" for method in methods if method != "HEAD")


def surface():
    return {*names(), *commands(), *routes()}


def test_the_public_surface_is_as_pinned():
    pinned, now = set(PINNED.read_text().splitlines()), surface()
    still_work = now | {line.replace("=)", ")") for line in now}  # An argument may gain a default.
    shared = [line.split()[-1] for line in now if line.startswith("$ midstream SHARED ")]
    sharers = [line.removesuffix("SHARED") for line in now if line.endswith("SHARED")]
    still_work |= {command + flag for command in sharers for flag in shared}
    assert pinned - still_work == set(), "Programs may rely on these. Put them back."
    assert now - pinned == set(), "These would be kept for good. Hide them, or pin them."


if __name__ == "__main__":
    kept = PINNED.read_text().splitlines() if PINNED.exists() else []
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*kept, *surface()})))
