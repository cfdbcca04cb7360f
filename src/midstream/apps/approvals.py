"""What a person is asked when something needs a yes, and what each answer means."""

from typing import Literal

from midstream.events import ApprovalRequested
from midstream.kernel.sandbox.grants import REQUEST_ACCESS, Grant
from midstream.runtime.builtins import EDIT_FILE, KEEP_FUNCTION, RUN_CODE
from midstream.tools.approval import Allow

Choice = Literal["once", "conversation", "always", "no"]

KEYS: dict[str, Choice] = {"y": "once", "c": "conversation", "a": "always", "n": "no"}


def question(request: ApprovalRequested) -> str:
    if grant := Grant.requested(request):
        return f"May the sandbox {grant}?"
    if request.tool == RUN_CODE.name:
        return "Run this?"
    if request.tool == KEEP_FUNCTION:
        return "Keep this learned function, which has effects?"
    if request.tool == EDIT_FILE.name and "path" in request.arguments:
        return f"Edit {request.arguments['path']}?"
    return f"Call {request.tool}?"


def choices(request: ApprovalRequested) -> dict[Choice, str]:
    """Each answer, with its label. Only a grant to the sandbox can outlast the conversation."""
    if request.tool == REQUEST_ACCESS:
        return {"once": "once", "conversation": "this conversation", "always": "always", "no": "no"}
    lasting = "run on" if request.tool == RUN_CODE.name else "this conversation"
    return {"once": "yes", "conversation": lasting, "no": "no"}


class Approvals:
    """Remembers the tools that the person has allowed for the rest of one conversation.

    The sandbox remembers its own grants, each by its target, so they never count here.
    """

    def __init__(self) -> None:
        self.tools: set[str] = set()

    def answer(self, request: ApprovalRequested, choice: Choice) -> bool | Allow:
        """What an approver returns for the person's choice."""
        if choice in ("once", "no"):
            return choice == "once"
        if request.tool == REQUEST_ACCESS:
            return Allow(choice)
        self.tools.add(request.tool)
        return True
