"""The bounds on one task."""

from dataclasses import dataclass, fields

from midstream.errors import MidstreamError

_OPTIONAL = ("steps", "output_chars")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on a task. Reaching one keeps the work so far. `None` means unbounded."""

    steps: int | None = 30
    """Model replies in one task. Each role counts its own."""
    timeout: float = 300
    """Seconds for one statement or direct call, not counting waits for approvals and roles."""
    seconds: float | None = None
    """Seconds for the whole task."""
    tokens: int | None = None
    """Input plus output tokens for the task, its roles included."""
    cost: float | None = None
    """US dollars for the task, its roles included."""
    reply_tokens: int | None = None
    """Tokens in one reply. `None` leaves it to the model."""
    context_tokens: int | None = None
    """The context window that compaction keeps within. `None` asks the model."""
    output_chars: int | None = 8_000
    """Characters of output, or of a native call's result, that the model sees in one step.
    `None` lets it grow with the model's context window."""
    listed_tools: int = 40
    """With more tools than this, they are found by search instead of being listed."""
    tool_result_mb: float = 32
    """Size of one tool call's result, as JSON."""
    table_mb: float = 1_024
    """Size of the tables and arrays in one argument, result or variable, to or from code."""
    saved_mb: float = 2_048
    """Size of the variables that are saved for a resume, a rewind or a crash."""
    memory_mb: int = 8_192
    """Memory of the kernel."""
    processes: int = 256
    """Processes in the sandbox."""
    depth: int = 4
    """How deeply roles may call roles."""
    answers: int = 5
    """Answers in one task that may fail the `output` type or the `check`."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is None and (field.default is None or field.name in _OPTIONAL):
                continue
            if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
                raise MidstreamError(f"The limit {field.name} must be above 0, not {value!r}.")
