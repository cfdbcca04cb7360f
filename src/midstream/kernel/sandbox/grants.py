"""One more thing that the sandbox may reach, as a person allows it or the model asks for it."""

import os
import re
from dataclasses import dataclass
from typing import Literal, get_args

from midstream.errors import MidstreamError
from midstream.events import ApprovalRequested
from midstream.kernel.sandbox.domains import Domain
from midstream.kernel.sandbox.settings import Sandbox, strings

REQUEST_ACCESS = "request_access"
"""The function by which the model asks, and the `tool` of every request for a grant."""

Kind = Literal["domain", "read", "write", "package", "port"]

_MAX_TARGET = 1000
_ACTIONS = {
    "domain": "connect to {}",
    "read": "read {}",
    "write": "read and change {}",
    "package": "install the package {}",
    "port": "open its port {} to this machine",
}


@dataclass(frozen=True)
class Grant:
    """A domain, a file or folder to read or write, a package, or a port of the sandbox's.

    The target is put in one form, so that two grants of the same thing are equal. A relative
    path starts at the current folder.
    """

    kind: Kind
    target: str

    def __post_init__(self) -> None:
        if self.kind not in _ACTIONS:
            kinds = ", ".join(get_args(Kind))
            raise MidstreamError(f"{self.kind!r} is not a kind of access. Use one of: {kinds}.")
        target = str(self.target).strip()
        if not (0 < len(target) <= _MAX_TARGET and target.isprintable()):
            raise MidstreamError(f"Name the {self.kind} target in one short line of plain text.")
        object.__setattr__(self, "target", _normal_target(self.kind, target))

    @classmethod
    def parse(cls, text: str) -> "Grant":
        """What a person types: a domain, a path to read, a port, or a kind and then its target."""
        kind, _, rest = text.strip().partition(" ")
        for known in get_args(Kind):
            if kind.lower() == known and rest.strip():
                return cls(known, _unquoted(rest))
        target = _unquoted(text)
        if target.isdecimal():
            return cls("port", target)
        is_path = target.startswith(("/", "~", ".")) or ("/" in target and "://" not in target)
        return cls("read" if is_path else "domain", target)

    @classmethod
    def requested(cls, request: ApprovalRequested) -> "Grant | None":
        """What an approval request asks the sandbox for. `None` if it is about a tool call."""
        if request.tool != REQUEST_ACCESS:
            return None
        return cls(request.arguments["kind"], request.arguments["target"])

    @property
    def is_private(self) -> bool:
        """Whether it names a private address, which only the user may bring up."""
        return self.kind == "domain" and Domain.parse(self.target).is_private

    def __str__(self) -> str:
        """Finishes the question "May the sandbox ...?"."""
        return _ACTIONS[self.kind].format(self.target)


def granted_by(sandbox: Sandbox) -> list[Grant]:
    settings: dict[Kind, str] = {
        "domain": "domains",
        "read": "read",
        "write": "write",
        "package": "packages",
    }
    return [
        Grant(kind, each)
        for kind, name in settings.items()
        for each in strings(name, getattr(sandbox, name))
    ]


def _normal_target(kind: Kind, target: str) -> str:
    if kind == "domain":
        return str(Domain.parse(target))
    if kind == "package":
        from midstream.kernel.sandbox.packages import parse

        return str(parse([target])[0])
    if kind == "port":
        if not re.fullmatch(r"[0-9]{1,5}", target) or not 0 < int(target) < 2**16:
            raise MidstreamError(f"{target!r} is not a port. Give a number from 1 to 65535.")
        return str(int(target))
    return os.path.abspath(os.path.expanduser(target))


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
