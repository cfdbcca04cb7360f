"""Draws the transcript as session updates. Those that wait are merged, so that none pile up."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acp import schema

from midstream import events as e
from midstream.apps import transcript as t
from midstream.apps.acp import diffs
from midstream.apps.acp.cards import Card, Status, image_block, text_block
from midstream.apps.acp.markdown import fenced
from midstream.apps.commands import Reply
from midstream.apps.printable import printable
from midstream.apps.wording import rewind_text, score_text
from midstream.messages import Image
from midstream.runtime.builtins import EDIT_FILE

Chunk = schema.UserMessageChunk | schema.AgentMessageChunk | schema.AgentThoughtChunk
Update = Chunk | schema.ToolCallStart | schema.ToolCallProgress | schema.AgentPlanUpdate

_STATUSES: dict[str, Status] = {
    **dict.fromkeys(["waiting", "asking", "approved"], "pending"),
    **dict.fromkeys(["running", "detached"], "in_progress"),
    "done": "completed",
}
_NOTES = {
    "interrupted": "It was stopped.",
    "skipped": "It did not run.",
    "unknown": "Its outcome is unknown.",
}


@dataclass
class _Words:
    kind: type[Chunk]
    texts: list[str]


class Updates:
    """With `replay`, the person's own messages are included, and old notices are not."""

    def __init__(self, workspace: Path, *, replay: bool = False) -> None:
        self._workspace, self._replay = workspace, replay
        self._transcript = t.Transcript()
        self._waiting: list[Update | _Words | Card] = []
        self._changed: set[Card] = set()
        self._cards: dict[t.Part, Card] = {}
        """A block's card is its statement that is still being written."""
        self._asked: dict[str, Card] = {}
        self._mid_paragraph = self._gap_due = self._images_due = False

    def take(self) -> list[Update]:
        waiting, self._waiting, self._changed = self._waiting, [], set()
        updates: list[Update] = []
        for each in waiting:
            if isinstance(each, _Words):
                updates.append(each.kind(content=text_block("".join(each.texts))))
            elif not isinstance(each, Card):
                updates.append(each)
            elif update := each.update():
                updates.append(update)
        return updates

    def tool_call(self, id: str) -> schema.ToolCallUpdate:
        """What a request for approval is about."""
        card = self._asked.pop(id)
        return schema.ToolCallUpdate(tool_call_id=card.id, **card.fields())

    def read(self, event: e.Event) -> None:
        for change in self._transcript.read(event):
            self._draw(change)

    def break_off(self) -> None:
        for change in self._transcript.break_off():
            self._draw(change)

    def reply(self, reply: Reply) -> None:
        """Show what a slash command gave."""
        for edit in reply.edits:
            self._say(fenced(printable(edit.diff), "diff"))
        column = max((len(name) for name, _ in reply.rows), default=0)
        lines = [*(f"{name:<{column}}  {about}" for name, about in reply.rows), reply.text]
        if text := "\n".join(lines).strip():
            self._say(fenced(printable(text)))
        self._mid_paragraph = self._gap_due = False

    def _say(self, text: str) -> None:
        """A paragraph of its own. Editors join chunks, so it needs a gap on each side."""
        self._gap_due = self._mid_paragraph
        if text:
            self._write(schema.AgentMessageChunk, text)
            self._gap_due = True

    def _draw(self, change: t.Change) -> None:
        match change:
            case t.Noted():
                self._note(change)
            case t.Opened(t.Task(prompt, roles=())) if self._replay:
                self._waiting.append(schema.UserMessageChunk(content=text_block(prompt)))
                self._images_due = True
            case t.Closed(t.Task(roles=()) as task):
                self._end_task(task)
            case t.Wrote(t.Prose(task, is_reasoning), text):
                aside = is_reasoning or task.roles
                self._write(schema.AgentThoughtChunk if aside else schema.AgentMessageChunk, text)
            case t.Wrote(t.Block() as block):
                self._draw_unfinished(block)
            case t.Closed(t.Block() as block) if block in self._cards:
                card = self._card(block)
                card.status, card.note = "failed", _NOTES["skipped"]
            case t.Wrote(t.Statement() as statement, text):
                self._card(statement).write(text)
            case _ if isinstance(change.part, t.Statement):
                self._draw_statement(change.part)
            case _ if isinstance(change.part, t.Call):
                self._draw_call(change.part, is_new=isinstance(change, t.Opened))

    def _note(self, noted: t.Noted) -> None:
        match noted.event:
            case e.MessageAdded(message) if self._images_due:
                self._images_due = False
                for image in (part for part in message.parts if isinstance(part, Image)):
                    self._waiting.append(schema.UserMessageChunk(content=image_block(image)))
            case e.StepEnded(roles=()):
                self._say("")
            case e.Notice(text) if not self._replay:
                self._say(fenced(printable(text)))
            case e.Rewound() as rewound:
                self._say(fenced(printable(rewind_text(rewound))))
            case e.HistoryCompacted():
                self._say("The earlier conversation was summarised.")
            case e.Scored() as scored:
                self._say(fenced(printable(score_text(scored))))
            case e.Observed(text, images):
                seen = Card(noted.task.roles, "read", "Observation", "completed")
                seen.write(text)
                seen.images.extend(images)
                self._waiting.append(seen)
            case e.PlanUpdated(steps, done):
                entries = [_plan_entry(step, number - done) for number, step in enumerate(steps)]
                self._waiting.append(schema.AgentPlanUpdate(entries=entries))
            case e.ImageShown(_, image) if isinstance(noted.part, t.Task):
                self._waiting.append(schema.AgentMessageChunk(content=image_block(image)))
            case e.ImageShown(_, image) if not isinstance(noted.part, t.Task):
                self._card(noted.part).images.append(image)

    def _draw_unfinished(self, block: t.Block) -> None:
        """A statement is shown while it is being written, so that a person can cut it early."""
        if block in self._cards or block.has_rest:
            card = self._card(block)
            card.code, card.language = block.rest, block.language

    def _draw_statement(self, statement: t.Statement) -> None:
        if is_new := statement not in self._cards:
            self._card(statement.block)
            self._cards[statement] = self._cards.pop(statement.block)
        card = self._card(statement)
        card.code = "final_answer(…)" if statement.only_answers else statement.source
        card.language, card.whole = statement.block.language, True
        card.status = _STATUSES.get(statement.state, "failed")
        card.note = statement.error or _NOTES.get(statement.state, "")
        if statement.state == "asking":
            self._asked[statement.id] = card
        if is_new:
            self._draw_unfinished(statement.block)

    def _draw_call(self, call: t.Call, *, is_new: bool) -> None:
        # A loop may make thousands of calls, so most from code are lines in its own card.
        needs_card = call.edit or call.state in ("asking", "detached", "unknown")
        if call.statement and not (needs_card or call in self._cards):
            card = self._card(call.statement)
            card.note = call.progress
            card.calls += [f"→ {call.text}"] * is_new
            return
        card = self._cards.setdefault(call, Card(call.task.roles, "other"))
        self._card(call)
        card.title, card.status = call.text, _STATUSES.get(call.state, "failed")
        if call.tool == EDIT_FILE.name and "path" in call.arguments:
            card.kind, card.title = "edit", f"Edit {call.arguments.get('path')}"
        elif call.read_only:
            card.kind = "read"
        card.note = call.progress or ("" if call.edit else call.outcome)
        if call.edit:
            card.diffs, line = diffs.applied(self._workspace, call.edit)
            path = str(self._workspace / call.edit.path)
            card.location = schema.ToolCallLocation(path=path, line=line)
        elif call.state == "asking":
            self._asked[call.id] = card
            card.diffs = (
                diffs.proposed(self._workspace, call.arguments) if card.kind == "edit" else []
            )
            if not card.diffs:  # A person must see all that they approve.
                card.code = json.dumps(call.arguments, indent=2, ensure_ascii=False)
                card.language, card.whole = "json", True

    def _end_task(self, task: t.Task) -> None:
        # Live, a fault is the turn's error.
        unsaid = ("answered", "cut") if self._replay else ("answered", "cut", "failed")
        if (answer := task.unshown_answer) is not None:
            self._say(answer)
        elif task.end and task.end.status not in unsaid:
            self._say(fenced(printable(task.end.detail)))
        self._mid_paragraph = self._gap_due = False
        self._cards = {p: card for p, card in self._cards.items() if card.status == "in_progress"}
        self._asked.clear()

    def _card(self, part: t.Block | t.Statement | t.Call) -> Card:
        """The card that shows the part, which is about to change."""
        if isinstance(part, t.Call) and part.statement and part not in self._cards:
            part = part.statement
        if (card := self._cards.get(part)) is None:
            card = self._cards[part] = Card(part.task.roles, "execute")
        if card not in self._changed:
            self._changed.add(card)
            self._waiting.append(card)
        return card

    def _write(self, kind: type[Chunk], text: str) -> None:
        if kind is schema.AgentMessageChunk:
            text = f"\n\n{text}" if self._gap_due else text
            self._mid_paragraph, self._gap_due = True, False
        last = self._waiting[-1] if self._waiting else None
        if isinstance(last, _Words) and last.kind is kind:
            last.texts.append(text)
        else:
            self._waiting.append(_Words(kind, [text]))


def _plan_entry(step: str, ahead: int) -> schema.PlanEntry:
    status: Any = "completed" if ahead < 0 else "pending" if ahead else "in_progress"
    return schema.PlanEntry(content=printable(step), priority="medium", status=status)
