"""One episode in an environment, with one limit on the replies of an agent and its roles."""

from midstream import events as e
from midstream.explore.goalless import Goalless


class KeptOpen(Goalless):
    """The task as it is, in a world that outlasts the conversation."""

    async def reset(self, seed=None):
        return await self._world.reset(seed)

    async def outcome(self, answer=None):
        return await self._world.outcome(answer)


def go_on(answer):
    """As a `check`. An episode that is won has ended, so any answer comes too soon."""
    return "The task is not done yet. Go on."


async def play(agent, seed, replies, show):
    events = []

    def of(kind):
        return [event for event in events if isinstance(event, kind)]

    def watch(event):
        events.append(event)
        if show and isinstance(event, e.MessageAdded):
            print(f"{'/'.join(event.roles)}> {event.message.text}", flush=True)
        # A caller's reply counts from its start, as it ends only after those of its roles.
        if isinstance(event, e.StepEnded) and len(of(e.StepStarted)) >= replies:
            chat.cut()

    async with agent.conversation(seed=seed, on_event=watch) as chat:
        async for _ in chat.send(""):
            pass
        if chat.result.status == "failed":
            raise SystemExit(chat.result.detail)
        outcome = await agent.env.outcome()
    usages = [step.usage for step in of(e.StepEnded) if step.usage.output_tokens]
    return {
        "right": outcome.success,
        "replies": len(usages),
        "failed": sum(each.status == "failed" for each in of(e.StatementEnded)),
        "prompt_tokens": sum(usage.input_tokens for usage in usages),
        "pushes": len(of(e.TaskStarted)) - 1,
        **outcome.metrics,
    }
