"""Runs a scripted agent on a real kernel, and keeps what happened."""

from dataclasses import dataclass

from midstream import Agent
from midstream import events as e
from midstream.messages import Call, CallResult
from midstream.models import ScriptedModel

call = ScriptedModel.call


def python(code):
    return f"```python\n{code}\n```\n"


@dataclass
class Ran:
    result: object
    events: list
    model: ScriptedModel
    history: tuple

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    @property
    def output(self):
        return "".join(event.text for event in self.of(e.OutputWritten))

    @property
    def endings(self):
        return [event.ending for event in self.of(e.StepEnded) if not event.roles]

    @property
    def statements(self):
        sources = {event.id: event.source.strip() for event in self.of(e.StatementQueued)}
        return [(sources[event.id], event.status) for event in self.of(e.StatementEnded)]

    def reply(self, step):
        return [each for each in self.history if each.role == "assistant"][step - 1]

    def feedback(self, step):
        """What the model was told after that step, counted from 1."""
        return self.model.requests[step].messages[-1].text


async def run(workspace, *replies, on_event=None, model=None, **options):
    """`on_event` gets the conversation and each event."""
    model = model or ScriptedModel(*replies)
    events = []
    async with Agent(model, workspace=workspace, **options).conversation() as chat:
        async for event in chat.send("Do the task."):
            events.append(event)
            if on_event:
                on_event(chat, event)
        ran = Ran(chat.result, events, model, chat.history)
    check(ran)
    return ran


def check(ran):
    """What holds for every task, however it went."""
    assert isinstance(ran.events[-1], e.TaskEnded) and not ran.events[-1].roles
    for began, ended in [
        (e.StatementQueued, e.StatementEnded),
        (e.CallStarted, e.CallEnded),
        (e.ApprovalRequested, e.ApprovalAnswered),
    ]:
        assert sorted(x.id for x in ran.of(began)) == sorted(x.id for x in ran.of(ended))
    assert len(ran.of(e.TaskStarted)) == len(ran.of(e.TaskEnded))
    assert len(ran.of(e.StepStarted)) == len(ran.of(e.StepEnded))
    for message, following in zip(ran.history, [*ran.history[1:], None], strict=True):
        if calls := [part.id for part in message.parts if isinstance(part, Call)]:
            assert [p.call_id for p in following.parts if isinstance(p, CallResult)] == calls
    for event in ran.events:
        assert e.Event.from_dict(event.to_dict()) == event
