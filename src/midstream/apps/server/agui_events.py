"""Turns one task's events into AG-UI 1.0 events. The same log always gives the same events."""

import json
from dataclasses import dataclass, field
from typing import Any

from midstream import events as e
from midstream.apps import transcript as t
from midstream.apps.server.encoding import strict_json
from midstream.apps.wording import call_text
from midstream.messages import Usage
from midstream.runtime.builtins import RUN_CODE
from midstream.text import clip

Json = dict[str, Any]

INTERRUPT = "approval-"
"""An interrupt's id is this, and then the number of the request's event."""
_RESULT_CHARS = 200_000
# AG-UI has events of its own for these. The rest are passed on as CUSTOM.
_NATIVE = (
    *(e.TaskStarted, e.TaskEnded, e.StepStarted, e.StepEnded, e.ReplyEnded, e.MessageAdded),
    *(e.TextWritten, e.ReasoningWritten, e.BlockStarted, e.CodeWritten, e.HistoryCompacted),
    *(e.CallStarted, e.CallEnded, e.ApprovalRequested),
)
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
    """The AG-UI messages that the agent, or one call of a role, has open."""

    tag: Json
    """The `subagentRunId`, for a role."""
    opening: Json
    step: str = ""
    text: str = ""
    reasoning: str = ""
    block: _Block | None = None


class Translator:
    """A request for approval ends a run. The events after it make the run that continues."""

    def __init__(self, thread: str, run: str) -> None:
        self.run_over = False
        self._identity = {"threadId": thread, "runId": run}
        self._transcript = t.Transcript()
        self._agent = _Speaker({}, {})
        self._roles: dict[t.Task, _Speaker] = {}
        self._announced: set[str] = set()
        self._usage = Usage()
        self._sequence = 0
        self._out: list[Json] = []

    def begin_run(self) -> list[Json]:
        self.run_over, self._usage, self._out = False, Usage(), []
        self._add(None, "RUN_STARTED", **self._identity, protocolVersion="1.0")
        for speaker in (self._agent, *self._roles.values()):
            if speaker.tag:
                self._add(speaker, "SUBAGENT_STARTED", **speaker.opening)
            if speaker.step:
                self._add(speaker, "STEP_STARTED", stepName=speaker.step)
        return self._out

    def translate(self, sequence: int, event: e.Event) -> list[Json]:
        self._sequence, self._out, speaker = sequence, [], self._agent
        is_late = isinstance(event, e.CallEnded) and event.id not in self._announced
        for change in self._transcript.read(event):
            part = change.part
            speaker = self._roles.get(part if isinstance(part, t.Task) else part.task, self._agent)
            self._draw(speaker, change)
        if isinstance(event, e.ApprovalRequested):
            self._announce(speaker, event.id, event.tool, event.arguments)
            self._interrupt(speaker, event)
        elif is_late or not isinstance(event, _NATIVE):
            self._add(speaker, "CUSTOM", name=f"midstream.{event.type}", value=event.to_dict())
        for each in self._out:
            each["timestamp"] = int(event.time * 1000)
        return self._out

    def _draw(self, speaker: _Speaker, change: t.Change) -> None:
        match change:
            case t.Opened(t.Task(call=t.Call() as call) as task):
                self._begin_role(task, call)
            case t.Closed(t.Task(end=e.TaskEnded() as end) as task):
                (self._end_role if task.roles else self._end_task)(task, end)
            case t.Wrote(t.Prose(_, is_reasoning), text):
                (self._think if is_reasoning else self._say)(speaker, text)
            case t.Opened(t.Block(_, language)):
                self._open_block(speaker, language)
            case t.Wrote(t.Block(_, language), text):
                block = speaker.block
                if not (block and block.growing):  # An interrupt came in the middle of it.
                    block = self._open_block(speaker, language)
                delta = json.dumps(text, ensure_ascii=False)[1:-1]
                self._add(speaker, "TOOL_CALL_ARGS", toolCallId=block.id, delta=delta)
            case t.Changed(t.Statement(state="waiting") as asked):  # Its block has the output.
                self._add_result(speaker, asked.id, asked.error or "It was approved.")
            case t.Wrote(t.Statement(), text) | t.Closed(t.Statement(error=text)) if speaker.block:
                speaker.block.output.append(text)
            case t.Opened(t.Call() as call) if call.id:
                self._announce(speaker, call.id, call.tool, call.arguments)
            case t.Changed(t.Call(state="detached") as call) | t.Closed(t.Call() as call):
                if call.id in self._announced:  # A call has one result. A later end is CUSTOM.
                    failed = "It failed. " if call.state == "failed" else ""
                    self._add_result(speaker, call.id, failed + call.result)
            case t.Noted(_, event):
                self._note(speaker, event)

    def _note(self, speaker: _Speaker, event: e.Event) -> None:
        match event:
            case e.StepStarted(number):
                speaker.step = f"step {number}"
                self._add(speaker, "STEP_STARTED", stepName=speaker.step)
            case e.StepEnded(usage=usage):
                self._settle(speaker)
                self._add(speaker, "STEP_FINISHED", stepName=speaker.step)
                speaker.step, self._usage = "", self._usage + usage
            case e.HistoryCompacted(usage=usage):
                self._usage += usage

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

    def _open_block(self, speaker: _Speaker, language: str) -> _Block:
        self._settle(speaker)
        speaker.block = block = _Block(self._new_id("code"))
        self._add(speaker, "TOOL_CALL_START", toolCallId=block.id, toolCallName=RUN_CODE.name)
        start = f'{{"language": "{language}", "code": "'
        self._add(speaker, "TOOL_CALL_ARGS", toolCallId=block.id, delta=start)
        return block

    def _announce(self, speaker: _Speaker, id: str, tool: str, arguments: Json) -> None:
        if id not in self._announced:
            self._announced.add(id)
            self._end_messages(speaker)
            self._add(speaker, "TOOL_CALL_START", toolCallId=id, toolCallName=tool)
            self._add(speaker, "TOOL_CALL_ARGS", toolCallId=id, delta=strict_json(arguments))
            self._add(speaker, "TOOL_CALL_END", toolCallId=id)

    def _add_result(self, speaker: _Speaker, call: str, content: str) -> None:
        self._announced.discard(call)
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

    def _begin_role(self, task: t.Task, call: t.Call) -> None:
        opening = {"name": task.roles[-1], "parentToolCallId": call.id}
        if call.task.call:
            opening["parentSubagentRunId"] = call.task.call.id
        self._roles[task] = speaker = _Speaker({"subagentRunId": call.id}, opening)
        self._add(speaker, "SUBAGENT_STARTED", **opening)

    def _end_role(self, task: t.Task, event: e.TaskEnded) -> None:
        speaker = self._roles.pop(task, self._agent)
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

    def _end_task(self, task: t.Task, event: e.TaskEnded) -> None:
        if event.status == "answered":
            if (answer := task.unshown_answer) is not None:  # Pages show messages, not results.
                self._say(self._agent, answer or " ")
            outcome = {"type": "success"}
            self._end_run("RUN_FINISHED", **self._identity, outcome=outcome, **_result(event))
        elif event.status == "cut":
            self._end_run("RUN_FINISHED", **self._identity, outcome={"type": "cancelled"})
        else:
            self._end_run("RUN_ERROR", message=event.detail, code=event.status)

    def _end_run(self, kind: str, /, **members: Any) -> None:
        for speaker in reversed([self._agent, *self._roles.values()]):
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
