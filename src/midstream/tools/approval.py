"""Asks a person, or a callback, whether a call may run."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from fnmatch import fnmatchcase
from functools import partial
from typing import Any, Final

from midstream.events import ApprovalRequested
from midstream.text import describe
from midstream.tools.context import Context, wants_context
from midstream.tools.introspection import signature_of
from midstream.tools.tool import Tool
from midstream.util.threads import call


class Later(Enum):
    LATER = "later"

    def __repr__(self) -> str:
        return "LATER"


LATER: Final = Later.LATER
"""As `approve=`, or as its answer: the task ends as `waiting`, and a later run gives the answer."""


class Allow(Enum):
    """A yes to a request for access, with how long it lasts. `True` means `ONCE`."""

    ONCE = "once"
    """Until the running task ends."""
    CONVERSATION = "conversation"
    ALWAYS = "always"
    """In every conversation in this workspace."""


Answer = bool | str | Later | Allow
Approve = Callable[[ApprovalRequested], Answer | Awaitable[Answer]] | Later
"""Returns `True` to allow the call, and `False` or a note for the model to refuse it."""


@dataclass(frozen=True, slots=True)
class Decision:
    approved: bool
    note: str = ""
    later: bool = False
    """Nobody has refused, and somebody will answer in a later run."""
    lasts: Allow = Allow.ONCE

    @staticmethod
    def of(answer: object) -> "Decision":
        """Only `True`, or an `Allow`, is a yes."""
        if isinstance(answer, Allow):
            return Decision(True, lasts=answer)
        return Decision(answer is True, answer if isinstance(answer, str) else "", answer is LATER)


async def ask(approvers: Sequence[Approve], request: ApprovalRequested) -> Decision:
    """All must agree. A sync callback runs on a thread, so it may wait for a person."""
    decision = Decision(False, "It needs a person's approval, and there is nobody to ask.")
    later = False
    for approve in approvers:
        try:
            answer = approve if approve is LATER else await call(partial(approve, request))
        except Exception as error:
            return Decision(False, f"Asking for approval failed: {describe(error)}")
        decision = Decision.of(answer)
        if not (decision.approved or decision.later):
            return decision
        later |= decision.later
    return Decision.of(LATER) if later else decision


async def tool_asks(tool: Tool, values: dict[str, Any], context: Context) -> bool:
    """Whether the tool's own `approve` wants a yes for these validated arguments."""
    if not callable(predicate := tool.approve):
        return bool(predicate)
    try:
        keywords = {}
        for each in signature_of(predicate).parameters.values():
            if each.kind is each.VAR_KEYWORD:
                keywords.update(values)
            elif each.name in values:
                keywords[each.name] = values[each.name]
            elif wants_context(each, predicate):
                keywords[each.name] = context
        answer = predicate(**keywords)
        return bool(await answer if inspect.isawaitable(answer) else answer)
    except Exception:  # A predicate that breaks must not let the call through.
        return True


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a tool's name fits a glob pattern, in any letter case and with any separators."""
    return any(
        fnmatchcase(name, pattern) or fnmatchcase(_plain(name), _plain(pattern))
        for pattern in patterns
    )


def _plain(text: str) -> str:
    return re.sub(r"[-_. ]+(?![^\[]*\])", "_", text.strip()).casefold()
