"""What the loop asks of a kernel, and what a kernel may ask back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from midstream.messages import Image
from midstream.reply.pieces import Language
from midstream.store.variables import Opener


@dataclass(frozen=True, slots=True)
class Binding:
    """A host function, or a toolbox's, as the code sees it."""

    name: str
    """A Python identifier."""
    parameters: tuple[str, ...]
    """The keywords that positional arguments fill, in order."""
    doc: str = ""
    overlaps: bool = False
    """Whether a call may start early: it is read-only and needs no approval."""
    file: tuple[str, str] | None = None
    """For a toolbox function, which runs in the kernel: the name and text of its file."""
    rest: str = ""
    """The keyword that takes any further positional arguments, as a list."""
    exact: tuple[tuple[str, str], ...] = ()
    """The keywords that take tables, arrays and decimals as they are, each with the form that its
    tables should have, if any. `*` stands for all."""
    raises: tuple[tuple[str, ...], ...] = ()
    """Exceptions that the code can name, each as the `kinds` of a `Raise`."""


@dataclass(frozen=True, slots=True)
class Source:
    """A statement to run."""

    id: str
    text: str
    line: int = 1
    """Its first line in the block, which tracebacks count from."""


@dataclass(frozen=True, slots=True)
class HostCall:
    """A call from the code. The kernel is untrusted, so the host checks all of it."""

    name: str
    arguments: dict[str, Any]
    statement: str
    """The id of the statement that makes it. For an early call, that may still be queued."""
    early: bool = False
    reentrant: bool = False
    """Whether a block can be opened on this kernel while the call waits: not from a thread."""
    exact: dict[str, Any] = field(default_factory=dict)
    """The arguments that JSON cannot hold. `arguments` has a summary of each."""


@dataclass(frozen=True, slots=True)
class Exact:
    """Returned by `Host.call` for a value that holds a table, or bytes."""

    value: Any


class Raise(Exception):
    """Raised by `Host.call` to raise an exception in the calling code.

    `kinds` names its class and then its bases, as `NAME` or `MODULE:NAME`. `details` may have its
    `args` and `attributes`.
    """

    def __init__(
        self, kinds: Sequence[str], message: str, details: dict[str, Any] | None = None
    ) -> None:
        super().__init__(message)
        self.kinds, self.message, self.details = tuple(kinds), message, details or {}


class Halt(Exception):
    """Raised by `Host.call` to end the statement, for an answer or a refusal.

    `except Exception` does not catch it, and code that swallows it is interrupted.
    """


class Host(Protocol):
    """What one block's code can reach."""

    def output(self, statement: str, text: str) -> None: ...

    def image(self, statement: str, image: Image, path: str | None) -> None: ...

    def table(self, statement: str, preview: dict[str, Any]) -> None:
        """`preview` has `columns`, the first `rows`, and the `total` of rows."""

    async def call(self, call: HostCall) -> Any:
        """Return a JSON value. Calls may overlap, and one that is not needed is cancelled."""


@dataclass(frozen=True, slots=True)
class StatementOutcome:
    """How a statement ended."""

    status: Literal["done", "failed", "halted", "interrupted", "died"]
    error: str = ""
    """The traceback, with the model's lines and none of ours, or how the kernel died."""
    shapes: dict[str, str] = field(default_factory=dict)
    """After an error, each variable that the failing code names: its columns, keys or type."""
    calls: tuple[HostCall, ...] = ()
    """The calls that the code really made, in order. Unused guesses are not among them."""
    recovery: str = ""
    """For the model, if the interpreter, the shell or Deno ended: which state is left."""


class Article(NamedTuple):
    """What a function or class says of itself."""

    name: str
    summary: str
    signature: str


class WrongName(NamedTuple):
    """A name in a statement that the live objects do not have."""

    start: int
    kind: str
    """`text`, inside quotes; `attribute`; `keyword`; or `value`, for a whole argument."""
    written: str
    real: Sequence[str]


class Inspection(NamedTuple):
    """What can be told of a statement before it runs."""

    wrong: WrongName | None = None
    harmless: bool = False
    """Whether it only computes, so that a failure would change nothing."""


class Block(Protocol):
    """One code block, run statement by statement."""

    def expect(self, source: Source) -> None:
        """Say that a statement is queued, so that its read-only calls may start early."""

    async def run(self, source: Source) -> StatementOutcome:
        """Run the next statement. All of its output reaches the host before this returns."""

    def interrupt(self) -> None:
        """Stop the running statement, by force if it does not yield. `run` then returns."""

    async def finish(self) -> StatementOutcome:
        """The block ended well: show its last bare expression and its open figures."""

    async def close(self) -> None:
        """Always called last. Drops early calls, and gives a calling role its tools back."""


class Kernel(Protocol):
    """A namespace that outlives its blocks.

    It is re-entrant: while a `reentrant` call waits, the host may open and run another block.
    """

    backend: str
    """What confines it."""

    @property
    def asleep(self) -> bool:
        """Whether its process has yet to be asked for."""

    def wake(self) -> None:
        """Have its process start, and do not wait. Any use of it does that too."""

    async def open(self, language: Language, bindings: Sequence[Binding], host: Host) -> Block: ...

    async def import_early(self, modules: Sequence[str]) -> None:
        """If no code has run yet, import these modules without binding any name."""

    def must_restart_for(self, statement: str) -> bool:
        """Whether an early import would be in its way. If so, close the block and open another."""

    async def checkpoint(self) -> None:
        """Prepare to survive the next block. `open` does it if need be; this uses idle time."""

    async def flush(self, stop: bool = False) -> str:
        """At a task's end: write out what the code's open files have buffered.

        With `stop`, for a task that was stopped, its threads and pool jobs are stopped first.
        Returns what the model and the person should know, such as a failed write, or nothing.
        """

    async def variables(self) -> dict[str, str]:
        """Each name that the code has defined, with its shape."""

    async def values(self, names: Sequence[str]) -> dict[str, str]:
        """Those of the variables that are numbers or short texts."""

    async def preview(self, paths: Sequence[str], task: str) -> dict[str, str]:
        """A brief description of each data file that can be read, to follow its name."""

    async def inspect(self, statement: str) -> Inspection: ...

    async def stash(self, text: str) -> str:
        """Keep long text where code can read it. Returns a short expression that yields it."""

    async def manual(self, package: str, notify: Callable[[str], None]) -> list[Article]:
        """An installed package's public functions and classes. The namespace is not touched."""

    async def put(self, values: Mapping[str, Any], *, rename: bool = False) -> dict[str, str]:
        """Set variables. Returns each name with its shape. With `rename`, none is overwritten."""

    async def get(self, name: str, rows: int = 0) -> Any:
        """A variable, as data. With `rows`, a preview of that many if it is a table."""

    async def save(self, *, final: bool = True) -> "Saved":
        """Serialise the variables, inside the sandbox. `final` is for the end of a task."""

    async def load(self, data: bytes, files: Mapping[str, Opener] = {}) -> dict[str, str]:
        """Bring saved variables back. Returns those that could not be, each with the reason."""

    async def close(self) -> None:
        """Let the interpreter exit as CPython does, for a few seconds at most. Then stop it, and
        every process that it started.
        """


@dataclass(frozen=True, slots=True)
class Saved:
    data: bytes = field(repr=False)
    """Opaque and untrusted: only ever opened inside a sandbox."""
    lost: dict[str, str]
    """The variables that could not be kept, each with the reason."""
    files: Mapping[str, Opener] = field(default_factory=dict)
    """The large variables, which `data` names. They can be read until the save after next."""
