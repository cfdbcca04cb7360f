"""Asks a person, or a callback, whether a call may run."""

from collections.abc import Awaitable, Callable
from functools import partial

from midstream.events import ApprovalRequested
from midstream.tools.threads import call

Approve = Callable[[ApprovalRequested], bool | str | Awaitable[bool | str]]
"""Returns `True` to allow the call, and `False` or a note for the model to refuse it."""


async def ask(approve: Approve | None, request: ApprovalRequested) -> tuple[bool, str]:
    """Whether the call may run, and a note. Only `True` is a yes.

    A sync callback runs on a thread, so it may wait for a person.
    """
    if approve is None:
        return False, "It needs a person's approval, and there is nobody to ask."
    try:
        answer = await call(partial(approve, request))
    except Exception as error:
        return False, f"Asking for approval failed: {type(error).__name__}: {error}"
    return answer is True, answer if isinstance(answer, str) else ""
