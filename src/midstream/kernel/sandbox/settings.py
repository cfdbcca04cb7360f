"""What the user grants, checked and put in one form."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from midstream.errors import MidstreamError
from midstream.kernel.sandbox.domains import Domain

BACKENDS = ("bubblewrap", "landlock", "seatbelt")
KINDS = ("domain", "read", "write", "package", "port")
"""The kinds of access that can be granted in the middle of a conversation."""

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, kw_only=True)
class Sandbox:
    """What the model's code may reach, beyond the workspace and a private temporary folder.

    A lone string stands for a list of one. Relative paths start at the current folder.
    """

    read: StrPath | Sequence[StrPath] = ()
    """Folders or files that it may read."""
    write: StrPath | Sequence[StrPath] = ()
    """Folders or files that it may read and change."""
    read_only: bool = False
    """Whether the workspace and the `write` grants can only be read."""
    domains: str | Sequence[str] = ()
    """Where it may connect through the host's proxy: `pypi.org`, `*.npmjs.org` or `host:8443`."""
    ask: bool | Sequence[str] = False
    """Whether it may ask `approve` for more, or the kinds that it may ask for, such as `domain`."""
    network: bool = False
    """Whether it may use all of the network, this machine's own ports included."""
    env: str | Sequence[str] | Mapping[str, str] = field(default=(), repr=False)
    """Its environment variables: names to pass on, `NAME=value` strings, or a mapping."""
    python: StrPath | None = None
    """Its interpreter. `None` takes the workspace's `.venv`, or else the one that runs us."""
    packages: str | Sequence[str] = ()
    """Requirements to supply, such as `pandas` or `numpy>=2`."""
    backend: str | None = None
    """`bubblewrap`, `landlock` or `seatbelt`. `None` takes the first that works."""
    launcher: str | Sequence[str] | None = None
    """A command that does the confining instead. `{workspace}` in it stands for that folder."""
    unconfined: bool = False
    """Run the code with all of the user's access to files, processes and the network."""

    def __post_init__(self) -> None:
        for name in ("read_only", "network", "unconfined"):
            if not isinstance(value := getattr(self, name), bool):
                raise MidstreamError(f"The sandbox's {name} must be True or False, not {value!r}.")
        if self.backend is not None and self.backend not in BACKENDS:
            raise MidstreamError(
                f"There is no sandbox backend {self.backend!r}. Use one of: {', '.join(BACKENDS)}."
            )
        tidy = {
            "read": strings("read", self.read),
            "write": strings("write", self.write),
            "domains": tuple(str(Domain.parse(each)) for each in strings("domains", self.domains)),
            "ask": self.ask if isinstance(self.ask, bool) else strings("ask", self.ask),
            "env": _variables(self.env),
            "packages": strings("packages", self.packages),
            "python": None if self.python is None else _string("python", self.python),
            "launcher": None if self.launcher is None else _command(self.launcher),
        }
        for name, value in tidy.items():
            object.__setattr__(self, name, value)
        self._refuse_clashes()

    @property
    def askable(self) -> tuple[str, ...]:
        """The kinds of access that the code may ask for."""
        if self.launcher or not self.ask:
            return ()
        return KINDS if self.ask is True else tuple(self.ask)

    def _refuse_clashes(self) -> None:
        if unknown := set(self.askable) - set(KINDS):
            raise MidstreamError(
                f"The sandbox's ask takes {', '.join(KINDS)}, not {min(unknown)!r}."
            )
        ways = [name for name in ("backend", "launcher", "unconfined") if getattr(self, name)]
        if len(ways) > 1:
            raise MidstreamError(f"The sandbox takes {ways[0]} or {ways[1]}, not both.")
        if self.read_only and (self.launcher or self.unconfined):
            raise MidstreamError(
                f"Only Midstream's own sandbox can make the workspace read-only, and {ways[0]} "
                "turns that sandbox off. Leave out one of the two."
            )
        for name in ("read", "write", "domains", "network", "packages"):
            if self.launcher and getattr(self, name):
                raise MidstreamError(
                    f"A launcher sets up its own sandbox, so {name} would have no effect. "
                    "Put that in the launcher's command or image instead."
                )


def strings(name: str, value: Any) -> tuple[str, ...]:
    """The items of a setting that takes one string or several."""
    lone = isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable)
    return tuple(_string(name, item) for item in ([value] if lone else value))


def granted_variables(sandbox: Sandbox) -> dict[str, str]:
    """The values of `env`. A name that the host has not set stays unset."""
    variables = {}
    for item in strings("env", sandbox.env):
        name, has_value, value = item.partition("=")
        if has_value or name in os.environ:
            variables[name] = value if has_value else os.environ[name]
    return variables


def _string(name: str, value: object) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise MidstreamError(f"The sandbox's {name} takes text, not {type(value).__name__}.")
    if not text.strip() or "\0" in text:
        raise MidstreamError(f"The sandbox's {name} has an item that is empty or holds a NUL.")
    return text


def _variables(env: object) -> tuple[str, ...]:
    if isinstance(env, Mapping):
        for name, value in env.items():
            if not isinstance(value, str | os.PathLike):
                raise MidstreamError(f"The sandbox's env needs text as the value of {name}.")
            _check_name(name)
        env = [f"{name}={os.fspath(value)}" for name, value in env.items()]
    items = strings("env", env)
    for item in items:
        _check_name(item.partition("=")[0])
    return items


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name.isidentifier():
        raise MidstreamError(f"{name!r} cannot name a variable. Write NAME or NAME=value.")


def _command(launcher: object) -> tuple[str, ...]:
    if isinstance(launcher, str):
        try:
            launcher = shlex.split(launcher.replace("\\", "\\\\") if os.name == "nt" else launcher)
        except ValueError as error:
            raise MidstreamError(f"The sandbox's launcher cannot be read: {error}.") from None
    if not (words := strings("launcher", launcher)):
        raise MidstreamError("The sandbox's launcher is empty. Give a command, or leave it out.")
    return words
