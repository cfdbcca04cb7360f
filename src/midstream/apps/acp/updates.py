"""Turns events into session updates. Those that wait to be sent are merged, so none pile up."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acp import schema

from midstream import events as e
from midstream.apps.acp import diffs
from midstream.apps.acp.cards import Card, image_block, text_block
from midstream.apps.acp.markdown import fenced
from midstream.apps.printable import printable
from midstream.apps.wording import answer_text, call_text, score_text
from midstream.ids import new_id
from midstream.messages import Image
from midstream.runtime.builtins import EDIT_FILE

Chunk = schema.UserMessageChunk | schema.AgentMessageChunk | schema.AgentThoughtChunk
Update = Chunk | schema.ToolCallStart | schema.ToolCallProgress | schema.AgentPlanUpdate

_DID_NOT_RUN = "It did not run."
_MORE_THAN_COMMENTS = re.compile(r"^[ \t]*[^\s#/]", re.MULTILINE)


@dataclass
class _Words:
    kind: type[Chunk]
    texts: list[str]


class Updates:
    """With `replay`, the person's own messages are included, and old notices are not."""

    def __init__(self, workspace: Path, *, replay: bool = False) -> None:
        self._workspace, self._replay = workspace, replay
        self._waiting: list[Update | _Words | Card] = []
        self._changed: set[Card] = set()
        self._cards: dict[str, Card] = {}
        """By the id of a statement, a call or a request for approval, until the task ends."""
        self._statement_of: dict[str, str] = {}
        # These are by the call that started a role, as roles may write side by side.
        self._drafts: dict[str | None, Card] = {}
        self._edits: dict[str | None, Card] = {}
        self._ending: e.Ending | None = None
        self._mid_paragraph = self._gap_due = False
        self._images_due = False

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
        card = self._cards[id]
        return schema.ToolCallUpdate(tool_call_id=card.id, **card.fields())

    def read(self, event: e.Event) -> None:
        self._read_words(event)
        self._read_code(event)
        self._read_calls(event)
        if isinstance(event, e.StepEnded):
            self._end_step(event)
        elif isinstance(event, e.TaskEnded) and not event.roles:
            self._end_task(event)

    def _read_words(self, event: e.Event) -> None:
        match event:
            case e.TaskStarted(task, roles=()) if self._replay:
                self._waiting.append(schema.UserMessageChunk(content=text_block(task)))
                self._images_due = True
            case e.MessageAdded(message) if self._images_due:
                self._images_due = False
                for image in (part for part in message.parts if isinstance(part, Image)):
                    self._waiting.append(schema.UserMessageChunk(content=image_block(image)))
            case e.TextWritten(text, roles=()):
                self._say(schema.AgentMessageChunk, text)
            case e.TextWritten(text) | e.ReasoningWritten(text):
                self._say(schema.AgentThoughtChunk, text)
            case e.Notice(text) if not self._replay:
                self._paragraph(fenced(printable(text)))
            case e.Observed(text, images):
                seen = Card(new_id(), event.roles, event.parent, "read", "Observation", "completed")
                seen.write(text)
                seen.images.extend(images)
                self._mark(seen)
            case e.Scored():
                self._paragraph(fenced(printable(score_text(event))))
            case e.PlanUpdated(steps, done):
                entries = [_plan_entry(step, number - done) for number, step in enumerate(steps)]
                self._waiting.append(schema.AgentPlanUpdate(entries=entries))
            case e.ImageShown(origin, image):
                if card := self._touch(origin):
                    card.images.append(image)
                else:
                    self._waiting.append(schema.AgentMessageChunk(content=image_block(image)))

    def _read_code(self, event: e.Event) -> None:
        match event:
            case e.BlockStarted(_, language):
                self._drafts[event.parent] = _draft(event, language)
            case e.CodeWritten(_, text):
                draft = self._drafts[event.parent]
                draft.code += text
                self._show_draft(draft)
            case e.StatementQueued(id, source=source):
                card = self._cards[id] = self._drafts[event.parent]
                rest = self._drafts[event.parent] = _draft(event, card.language)
                rest.code, card.code = card.code.partition(source.strip())[2], source
                card.whole = True
                self._mark(card)
                self._show_draft(rest)
            case e.StatementStarted(id) if started := self._touch(id):
                started.status = "in_progress"
            case e.OutputWritten(id, text) if running := self._touch(id):
                running.write(text)
            case e.StatementEnded(id, status, error) if ended := self._touch(id):
                ended.status = "completed" if status == "done" else "failed"
                usual = {"interrupted": "It was stopped.", "skipped": _DID_NOT_RUN}
                ended.note = error or usual.get(status, "")

    def _read_calls(self, event: e.Event) -> None:
        match event:
            case e.ApprovalRequested(id, tool, arguments) if id not in self._cards:
                asked = self._add_call(event, id, tool, arguments)
                if tool == EDIT_FILE.name:
                    asked.diffs = diffs.proposed(self._workspace, arguments)
                if not asked.diffs:  # a person must see all that they approve
                    asked.code = json.dumps(arguments, indent=2, ensure_ascii=False)
                    asked.language, asked.whole = "json", True
            case e.ApprovalAnswered(id, approved=False) if card := self._touch(id):
                card.status, card.note = "failed", "It was not approved."
            case e.CallStarted():
                self._start_call(event)
            case e.CallProgressed(id, progress, total, message) if card := self._touch(id):
                card.note = f"{message} {progress:g}{f' of {total:g}' if total else ''}".strip()
            case e.CallEnded(id, status, result) if card := self._touch(id):
                card.note = ""
                if id not in self._statement_of:
                    card.status = "completed" if status == "done" else "failed"
                    card.write("It was stopped." if status == "cancelled" else result)
            case e.CallRefused(tool, _, detail):
                refused = self._add_call(event, new_id(), tool, {})
                refused.title, refused.status, refused.note = tool, "failed", detail
            case e.FileEdited(path):
                card = self._edits.get(event.parent)
                if card is None or card.status in ("completed", "failed"):
                    card = self._add_call(event, new_id(), EDIT_FILE.name, {"path": path})
                card.diffs, line = diffs.applied(self._workspace, event)
                card.location = schema.ToolCallLocation(path=str(self._workspace / path), line=line)
                card.status = "completed"
                self._mark(card)

    def _start_call(self, call: e.CallStarted) -> None:
        """A loop may make thousands of calls, so those from code are lines in its own card."""
        if call.id not in self._cards and (statement := self._touch(call.statement or "")):
            self._statement_of[call.id] = call.statement or ""
            statement.calls.append(f"→ {call_text(call.tool, call.arguments)}")
            return
        card = self._touch(call.id) or self._add_call(call, call.id, call.tool, call.arguments)
        card.status, card.kind = "in_progress", "read" if call.read_only else card.kind

    def _add_call(self, event: e.Event, id: str, tool: str, arguments: dict[str, Any]) -> Card:
        card = Card(id, event.roles, event.parent, "other", call_text(tool, arguments))
        if tool == EDIT_FILE.name:
            card.kind, card.title = "edit", f"Edit {arguments.get('path')}"
            self._edits[event.parent] = card
        self._cards[id] = card
        self._mark(card)
        return card

    def _show_draft(self, draft: Card) -> None:
        """A statement is shown while it is being written, so that a person can cut it early."""
        if draft.id in self._cards or _MORE_THAN_COMMENTS.search(draft.code):
            self._cards[draft.id] = draft
            self._mark(draft)

    def _end_step(self, step: e.StepEnded) -> None:
        self._close_cards(_DID_NOT_RUN, lambda card: card.parent == step.parent)
        if not step.roles:
            self._ending = step.ending
            self._paragraph("")

    def _end_task(self, task: e.TaskEnded) -> None:
        self._close_cards("Its outcome is unknown.", lambda _: True)
        if task.status == "answered" and self._ending == "answer":
            self._paragraph(answer_text(task.answer))
        elif task.status == "limit" or (task.status == "failed" and self._replay):
            self._paragraph(fenced(printable(task.detail)))
        self._ending, self._mid_paragraph, self._gap_due = None, False, False
        for table in (self._cards, self._statement_of, self._drafts, self._edits):
            table.clear()

    def _close_cards(self, note: str, chosen: Callable[[Card], bool]) -> None:
        for card in self._cards.values():
            if card.status in ("pending", "in_progress") and chosen(card):
                card.status, card.note = "failed", note
                self._mark(card)

    def _touch(self, id: str) -> Card | None:
        """The card, which is about to change."""
        if card := self._cards.get(self._statement_of.get(id, id)):
            self._mark(card)
        return card

    def _mark(self, card: Card) -> None:
        if card not in self._changed:
            self._changed.add(card)
            self._waiting.append(card)

    def _paragraph(self, text: str) -> None:
        """Editors join chunks, so what does not go on from the last one needs a gap."""
        self._gap_due = self._mid_paragraph
        if text:
            self._say(schema.AgentMessageChunk, text)
            self._gap_due = True

    def _say(self, kind: type[Chunk], text: str) -> None:
        if kind is schema.AgentMessageChunk:
            text = f"\n\n{text}" if self._gap_due else text
            self._mid_paragraph, self._gap_due = True, False
        last = self._waiting[-1] if self._waiting else None
        if isinstance(last, _Words) and last.kind is kind:
            last.texts.append(text)
        else:
            self._waiting.append(_Words(kind, [text]))


def _draft(event: e.Event, language: str) -> Card:
    return Card(new_id(), event.roles, event.parent, "execute", language=language)


def _plan_entry(step: str, ahead: int) -> schema.PlanEntry:
    status: Any = "completed" if ahead < 0 else "pending" if ahead else "in_progress"
    return schema.PlanEntry(content=printable(step), priority="medium", status=status)
