"""From a conversation's history to the one running text that a taught model goes on with."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from midstream.messages import Call, CallResult, Message, Text
from midstream.models.protocol import ModelError
from midstream.train.taught.text import Piece, Use, asking

FORMAT = "taught"
"""Our key in a call's `extra`. It holds what the model wrote between its last call and this one."""
FINAL_ANSWER = "final_answer"


@dataclass
class Transcript:
    opening: str = ""
    """The earlier questions with their answers, and then the question in hand."""
    answer: list[Piece] = field(default_factory=list)
    calls: int = 0
    """Made for this answer, with those that failed."""
    failed: list[str] = field(default_factory=list)
    """The tools that have failed at the very end of `answer`."""


def transcribe(messages: Sequence[Message]) -> Transcript:
    now, said = Transcript(), ""
    calls: dict[str, Call] = {}
    for message in messages:
        results = [part for part in message.parts if isinstance(part, CallResult)]
        if message.role == "assistant":
            said += "".join(part.text for part in message.parts if isinstance(part, Text))
            calls = {part.id: part for part in message.parts if isinstance(part, Call)}
        elif not results:
            earlier = f"{now.opening} {said.strip()}\n\n" if now.opening else ""
            now, said = Transcript(earlier + asking(message.text)), ""
        for result in results:
            call = calls[result.call_id]
            if call.name == FINAL_ANSWER and result.failed and message is messages[-1]:
                raise ModelError(f"The taught model's answer does not fit. {result.text}")
            if FORMAT in call.extra:
                _add(now, call, result)
    return now


def _add(now: Transcript, call: Call, result: CallResult) -> None:
    now.calls += 1
    if before := call.extra[FORMAT]["before"]:
        now.answer.append(before)
        now.failed = []
    if result.failed:
        now.failed.append(call.name)
    else:
        now.answer.append(Use(call.name, call.arguments, result.text.strip()))
        now.failed = []
