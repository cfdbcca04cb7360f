"""Tells the model what the sandbox allows, and how to ask for more."""

from midstream.kernel.sandbox.grants import REQUEST_ACCESS
from midstream.kernel.sandbox.settings import Sandbox, strings

_KINDS = {
    "package": "a pip requirement; never run pip yourself",
    "read": "an absolute path; it applies from your next block",
    "write": "likewise",
    "domain": "a host name",
    "port": "ask before you start a server that the user should open",
}
_NOBODY_TO_ASK = "Nobody can grant more here: if the task needs more, say what in your answer."


def describe(sandbox: Sandbox, can_ask: bool, backend: str) -> str:
    """A paragraph for the system prompt."""
    if sandbox.unconfined:
        return "Your code runs with all of the user's access to files and the network. Take care."
    if sandbox.launcher:
        return "Your code runs in a container of the user's, which decides what it can reach."
    read, write = strings("read", sandbox.read), strings("write", sandbox.write)
    if sandbox.read_only:
        files = "The workspace is read-only: it can write only $TMPDIR"
        read += write
    else:
        files = f"It can write {', '.join(['the workspace', *write])} and $TMPDIR"
    readable = ", ".join([*read, "the system and the user's programs"])
    return " ".join(
        [
            f"Your code runs in a sandbox. {files}, and also read {readable}.",
            "~ is a temporary folder, not the user's home."
            + " There is no /tmp." * (backend != "bubblewrap"),
            _network(sandbox, can_ask and "domain" in sandbox.askable),
            _how_to_ask(sandbox) if can_ask else _NOBODY_TO_ASK,
        ]
    )


def _network(sandbox: Sandbox, can_ask: bool) -> str:
    if sandbox.network:
        return "It can use the network."
    domains = ", ".join(strings("domains", sandbox.domains))
    reach = f"It can reach {domains} through the proxy in $HTTPS_PROXY. " if domains else ""
    if can_ask:
        return f"{reach}HTTP(S) to a new domain, as by npm, git or curl, asks the user by itself."
    return f"{reach}It has no {'other ' if domains else ''}network."


def _how_to_ask(sandbox: Sandbox) -> str:
    kinds = ", ".join(f'"{kind}" ({_KINDS[kind]})' for kind in _KINDS if kind in sandbox.askable)
    return (
        f"For more, call {REQUEST_ACCESS}(kind, target, reason) in Python, which asks the user. "
        f"The kinds: {kinds}. Do not try to get around a refusal."
    )
