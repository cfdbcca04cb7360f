"""Turns one task's events into AG-UI 1.0 events. The same log always gives the same events."""

import json
from dataclasses import dataclass, field
from typing import Any

from midstream import events as e
from midstream.apps.server.encoding import strict_json
from midstream.apps.wording import answer_text, call_text
from midstream.messages import Usage
from midstream.runtime.builtins import RUN_CODE
from midstream.text import clip

Json = dict[str, Any]

INTERRUPT = "approval-"
"""Then the number of the request's event."""
_RESULT_CHARS = 200_000
_TROUBLE = {"failed": "It failed. ", "cancelled": "It was stopped."}
_ANSWER_SCHEMA = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "note": {"type": "string"}},
    "required": ["approved"],
}


@dataclass
class _Block:
    id: str
    growing: bool = True
    output: list[str] = field(default_factory=list)


@dataclass
class _Speaker:
    """What the agent, or one call of a role, has open."""

    tag: Json
    """The `subagentRunId`, for a role."""
    opening: Json
    step: str = ""
    text: str = ""
    reasoning: str = ""
    language: str = ""
    block: _Block | None = None
    ending: str = ""


class Translator:
    """A request for approval ends a run. The events after it make the run that continues."""

    def __init__(self, thread: str, run: str) -> None:
        self.run_over = False
        self._identity = {"threadId": thread, "runId": run}
        self._speakers: dict[str | None, _Speaker] = {None: _Speaker({}, {})}
        self._calls: dict[str, tuple[str, str | None]] = {}
        """By id, each announced call's tool and speaker."""
        self._usage = Usage()
        self._sequence = 0
        self._out: list[Json] = []

    def begin_run(self) -> list[Json]:
        self.run_over, self._usage, self._out = False, Usage(), []
        self._add(None, "RUN_STARTED", **self._identity, protocolVersion="1.0")
        for speaker in self._speakers.values():
            if speaker.tag:
                self._add(speaker, "SUBAGENT_STARTED", **speaker.opening)
            if speaker.step:
                self._add(speaker, "STEP_STARTED", stepName=speaker.step)
        return self._out

    def translate(self, sequence: int, event: e.Event) -> list[Json]:
        self._sequence, self._out = sequence, []
        if isinstance(event, e.TaskStarted) and event.parent:
            self._begin_role(event, event.parent)
        speaker = self._speakers.get(event.parent) or self._speakers[None]
        if not (self._write(speaker, event) or self._frame(speaker, event)):
            self._act(speaker, event)
        for each in self._out:
            each["timestamp"] = int(event.time * 1000)
        return self._out

    def _write(self, speaker: _Speaker, event: e.Event) -> bool:
        match event:
            case e.TextWritten(text):
                if text and (speaker.text or text.strip()):
                    self._say(speaker, text)
            case e.ReasoningWritten(text):
                if text:
                    self._think(speaker, text)
            case e.BlockStarted(_, language):
                speaker.language = language
                self._open_block(speaker)
            case e.CodeWritten(_, text):
                block = speaker.block
                if not (block and block.growing):  # an interrupt came in the middle of it
                    block = self._open_block(speaker)
                delta = json.dumps(text, ensure_ascii=False)[1:-1]
                self._add(speaker, "TOOL_CALL_ARGS", toolCallId=block.id, delta=delta)
            case _:
                return False
        return True

    def _frame(self, speaker: _Speaker, event: e.Event) -> bool:
        match event:
            case e.StepStarted(number):
                speaker.step = f"step {number}"
                self._add(speaker, "STEP_STARTED", stepName=speaker.step)
            case e.StepEnded(_, ending, usage):
                self._settle(speaker)
                self._add(speaker, "STEP_FINISHED", stepName=speaker.step)
                speaker.step, speaker.ending = "", ending
                self._usage += usage
            case e.TaskEnded(parent=None):
                self._end_task(speaker, event)
            case e.TaskEnded() if speaker.tag:
                self._end_role(speaker, event)
            case e.HistoryCompacted(usage=usage):
                self._usage += usage
            case e.TaskStarted() | e.ReplyEnded() | e.MessageAdded():
                pass
            case _:
                return False
        return True

    def _act(self, speaker: _Speaker, event: e.Event) -> None:
        match event:
            case e.CallStarted():
                return self._announce(speaker, event)
            case e.CallEnded(id, status, result):
                return self._add_result(speaker, id, _TROUBLE.get(status, "") + result)
            case e.ApprovalRequested():
                self._announce(speaker, event)
                return self._interrupt(speaker, event)
            case e.ApprovalAnswered(id, False, note):
                self._add_result(speaker, id, f"It was not approved. {note}".strip())
            case e.ApprovalAnswered(id) if self._calls[id][0] == RUN_CODE.name:
                self._add_result(speaker, id, "It was approved.")  # its block has the output
            case e.OutputWritten(_, text) | e.StatementEnded(_, _, text) if speaker.block:
                speaker.block.output.append(text)
        return self._add(speaker, "CUSTOM", name=f"midstream.{event.type}", value=event.to_dict())

    def _add(self, speaker: _Speaker | None, kind: str, /, **members: Any) -> None:
        self._out.append({"type": kind, **(speaker.tag if speaker else {}), **members})

    def _new_id(self, kind: str) -> str:
        return f"{kind}-{self._sequence}"

    def _say(self, speaker: _Speaker, text: str) -> None:
        if not speaker.text:
            self._settle(speaker)
            speaker.text = self._new_id("text")
            self._add(speaker, "TEXT_MESSAGE_START", messageId=speaker.text, role="assistant")
        self._add(speaker, "TEXT_MESSAGE_CONTENT", messageId=speaker.text, delta=text)

    def _think(self, speaker: _Speaker, text: str) -> None:
        if not speaker.reasoning:
            self._settle(speaker)
            speaker.reasoning = id = self._new_id("reasoning")
            self._add(speaker, "REASONING_START", messageId=id)
            self._add(speaker, "REASONING_MESSAGE_START", messageId=id, role="reasoning")
        self._add(speaker, "REASONING_MESSAGE_CONTENT", messageId=speaker.reasoning, delta=text)

    def _open_block(self, speaker: _Speaker) -> _Block:
        self._settle(speaker)
        speaker.block = block = _Block(self._new_id("code"))
        self._add(speaker, "TOOL_CALL_START", toolCallId=block.id, toolCallName=RUN_CODE.name)
        start = f'{{"language": "{speaker.language}", "code": "'
        self._add(speaker, "TOOL_CALL_ARGS", toolCallId=block.id, delta=start)
        return block

    def _announce(self, speaker: _Speaker, call: e.CallStarted | e.ApprovalRequested) -> None:
        if call.id in self._calls:
            return
        self._calls[call.id] = call.tool, call.parent
        self._end_messages(speaker)
        self._add(speaker, "TOOL_CALL_START", toolCallId=call.id, toolCallName=call.tool)
        self._add(speaker, "TOOL_CALL_ARGS", toolCallId=call.id, delta=strict_json(call.arguments))
        self._add(speaker, "TOOL_CALL_END", toolCallId=call.id)

    def _add_result(self, speaker: _Speaker, call: str, content: str) -> None:
        members = {"messageId": f"result-{call}", "toolCallId": call, "content": content}
        self._add(speaker, "TOOL_CALL_RESULT", **members, role="tool")

    def _end_messages(self, speaker: _Speaker) -> None:
        if speaker.text:
            self._add(speaker, "TEXT_MESSAGE_END", messageId=speaker.text)
        if speaker.reasoning:
            self._add(speaker, "REASONING_MESSAGE_END", messageId=speaker.reasoning)
            self._add(speaker, "REASONING_END", messageId=speaker.reasoning)
        speaker.text = speaker.reasoning = ""

    def _end_writing(self, speaker: _Speaker) -> None:
        self._end_messages(speaker)
        if (block := speaker.block) and block.growing:
            block.growing = False
            self._add(speaker, "TOOL_CALL_ARGS", toolCallId=block.id, delta='"}')
            self._add(speaker, "TOOL_CALL_END", toolCallId=block.id)

    def _settle(self, speaker: _Speaker) -> None:
        """What follows a block is shown only once the block has run, so its result is known."""
        self._end_writing(speaker)
        if block := speaker.block:
            self._add_result(speaker, block.id, clip("".join(block.output), _RESULT_CHARS))
            speaker.block = None

    def _begin_role(self, event: e.TaskStarted, call: str) -> None:
        opening = {"name": event.roles[-1], "parentToolCallId": call}
        if caller := self._calls[call][1]:
            opening["parentSubagentRunId"] = caller
        self._speakers[call] = speaker = _Speaker({"subagentRunId": call}, opening)
        self._add(speaker, "SUBAGENT_STARTED", **opening)

    def _end_role(self, speaker: _Speaker, event: e.TaskEnded) -> None:
        del self._speakers[event.parent]
        if event.status == "answered":
            self._add(speaker, "SUBAGENT_FINISHED", **_result(event))
        else:
            self._add(speaker, "SUBAGENT_ERROR", message=event.detail, code=event.status)

    def _interrupt(self, speaker: _Speaker, request: e.ApprovalRequested) -> None:
        interrupt = {
            **speaker.tag,
            "id": f"{INTERRUPT}{self._sequence}",
            "reason": "tool_call",
            "message": f"Allow {call_text(request.tool, request.arguments, 500)}?",
            "toolCallId": request.id,
            "responseSchema": _ANSWER_SCHEMA,
        }
        outcome = {"type": "interrupt", "interrupts": [interrupt]}
        self._end_run("RUN_FINISHED", **self._identity, outcome=outcome)

    def _end_task(self, speaker: _Speaker, event: e.TaskEnded) -> None:
        if event.status == "answered":
            if speaker.ending == "answer":  # front ends show messages, not results
                self._say(speaker, answer_text(event.answer) or " ")
            outcome = {"type": "success"}
            self._end_run("RUN_FINISHED", **self._identity, outcome=outcome, **_result(event))
        elif event.status == "cut":
            self._end_run("RUN_FINISHED", **self._identity, outcome={"type": "cancelled"})
        else:
            self._end_run("RUN_ERROR", message=event.detail, code=event.status)

    def _end_run(self, kind: str, /, **members: Any) -> None:
        for speaker in reversed(self._speakers.values()):
            self._end_writing(speaker)
            if speaker.step:
                self._add(speaker, "STEP_FINISHED", stepName=speaker.step)
            if speaker.tag and kind == "RUN_FINISHED":
                self._add(speaker, "SUBAGENT_FINISHED", outcome={"type": "suspended"})
        usage = {
            "inputTokens": self._usage.input_tokens,
            "outputTokens": self._usage.output_tokens,
            "cachedInputTokens": self._usage.cached_tokens,
        }
        self._add(None, kind, **members, usage=[usage])
        self.run_over = True


def _result(event: e.TaskEnded) -> Json:
    return {} if event.answer is None else {"result": event.answer}
