"""Rebuilds a conversation from its log, and tells the model what was lost. Nothing is run."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from midstream.events import (
    AccessGranted,
    CallEnded,
    CallStarted,
    Event,
    FileEdited,
    HistoryCompacted,
    MessageAdded,
    Notice,
    Rewound,
    StatementEnded,
    StatementQueued,
    StatementStarted,
    TaskEnded,
    TaskStarted,
)
from midstream.kernel.protocol import Kernel
from midstream.messages import Call, CallResult, Message, Part, Text, Usage
from midstream.runtime.feedback import signature
from midstream.runtime.history import History
from midstream.store.log import Journal
from midstream.text import clip, join
from midstream.tools.executor import NOT_MADE

_UNKNOWN = "outcome unknown"


@dataclass
class ResumeState:
    """How a conversation stood when its log ended. Give it each logged event, in order."""

    messages: list[Message] = field(default_factory=list)
    mid_task: bool = False
    """Whether the host died during a task."""
    time: float = 0
    """That of the last event."""
    last_statement: int = 0
    """The sequence number at which a statement last started."""
    untold: dict[str, tuple[str, str]] = field(default_factory=dict)
    """What was done after the last feedback: by id, the effect and how it ended."""
    grants: list[AccessGranted] = field(default_factory=list)
    _sources: dict[str, str] = field(default_factory=dict)

    @property
    def unknown(self) -> list[str]:
        return [effect for effect, status in self.untold.values() if status == _UNKNOWN]

    def observe(self, number: int, event: Event) -> None:
        self.time = event.time
        if isinstance(event, StatementStarted):
            self.last_statement = number
        elif isinstance(event, AccessGranted):
            self.grants.append(event)
        self._note_effect(str(number), event)
        if not event.roles:
            self._note_history(event)

    def notice(self, variables: str) -> Message | None:
        """The turn that makes the history valid and true again."""
        last = self.messages[-1].parts if self.messages else ()
        parts: list[Part] = [
            CallResult(call.id, "Its result was lost. See below for what ran.", failed=True)
            for call in last
            if isinstance(call, Call)
        ]
        effects = [f"- {effect}: {status}" for effect, status in self.untold.values()]
        text = join(
            "The program was killed during the last task." if self.mid_task else "",
            "In its last step:" if effects else "",
            clip("\n".join(effects), 8_000),
            "Check before you repeat anything whose outcome is unknown." if self.unknown else "",
            variables,
        )
        if text:
            parts.append(Text(text))
        return Message("user", tuple(parts)) if parts else None

    def _note_history(self, event: Event) -> None:
        match event:
            case MessageAdded(message):
                self.messages.append(message)
                if message.role == "user":
                    self.untold.clear()
                    self._sources.clear()
            case HistoryCompacted(messages) | Rewound(messages=messages):
                self.messages = list(messages)
            case TaskStarted() | TaskEnded():
                self.mid_task = isinstance(event, TaskStarted)

    def _note_effect(self, number: str, event: Event) -> None:
        match event:
            case StatementQueued():
                self._sources[event.id] = clip(event.source.strip(), 400)
            case StatementStarted(id):
                self.untold[id] = f"the statement `{self._sources.get(id, '')}`", _UNKNOWN
            case CallStarted(id, tool, arguments, read_only=False):
                self.untold[id] = f"the call {signature(tool, arguments)}", _UNKNOWN
            case CallEnded(id, "cancelled", result) if result == NOT_MADE:
                self.untold.pop(id, None)
            case StatementEnded(id, status) | CallEnded(id, status) if id in self.untold:
                self.untold[id] = self.untold[id][0], _UNKNOWN if status == "cancelled" else status
            case FileEdited(path):
                self.untold[number] = f"an edit of {path}", "done"


async def restore(
    past: ResumeState,
    journal: Journal,
    kernel: Kernel | None,
    history: History,
    emit: Callable[[Event], None],
    *,
    was_asking: bool,
) -> TaskEnded | None:
    """Load the saved variables, and say how things stand. Returns a killed task's logged end."""
    for effect in past.unknown:
        emit(Notice(f"The program was killed during {effect}: {_UNKNOWN}.", "warning"))
    variables = await _load(past, journal, kernel, emit) if kernel else ""
    if notice := past.notice(variables):
        history.add(notice)
    if not past.mid_task:
        return None
    ended = TaskEnded("failed", None, Usage(), "It was killed.", time=past.time)
    if was_asking:  # The request stands, and a later run can answer it.
        ended = replace(ended, status="waiting", detail="It waits for an approval.")
    journal.record(ended)
    return ended


async def _load(
    past: ResumeState, journal: Journal, kernel: Kernel, emit: Callable[[Event], None]
) -> str:
    saved = await asyncio.to_thread(journal.variables)
    if not (saved or past.last_statement):
        return ""
    lost = saved.lost | await kernel.load(saved.data, saved.files) if saved else {}
    if lost:
        emit(Notice(f"These variables could not be kept: {', '.join(lost)}.", "warning"))
    kept = ", ".join(await kernel.variables())
    stale = saved is None or saved.sequence < past.last_statement
    return join(
        "The kernel was restarted.",
        f"These variables were restored: {kept}." if kept else "No variables were restored.",
        "What the latest statements did to variables was not saved." if stale else "",
        *(f"{name} could not be kept: {reason}" for name, reason in lost.items()),
    )
