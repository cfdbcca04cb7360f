"""`midstream doctor --live`: one small real conversation, reported without keys or addresses."""

import platform
import secrets
import time
from collections.abc import Callable
from importlib.metadata import version

from midstream import TEMPORARY
from midstream import events as e
from midstream.agent import Agent
from midstream.apps.wording import usage_text
from midstream.limits import Limits
from midstream.store.scrub import Scrubber
from midstream.tools.tool import Tool

_WRITTEN = e.TextWritten | e.CodeWritten | e.ReasoningWritten | e.CallStarted
_LIMITS = Limits(steps=6, reply_tokens=4_000)
_COUNT = "Count from 1 to 200 in words, one to a line. Run no code."
_CORRECTION = "Stop counting. Call password(), and answer with what it returns."


async def try_model(agent: Agent, row: Callable[[str, object], None]) -> list[str]:
    """Stream a reply, cut it, go on from a correction, and call a tool. Returns the problems."""
    word, seen, began = secrets.token_hex(3), list[e.Event](), time.time()

    def password() -> str:
        """Today's password."""
        return word

    trial = Agent(
        agent.model,
        tools=[Tool(password, read_only=True)],
        protocol=agent.protocol,
        sandbox=agent.sandbox,
        workspace=TEMPORARY,
        limits=_LIMITS,
        log=False,
    )
    first: e.Event | None = None
    async with trial.conversation() as chat:
        async for event in chat.send(_COUNT):
            seen.append(event)
            if first is None and isinstance(event, _WRITTEN):
                first = event
                chat.cut(_CORRECTION)
    assert chat.result
    result, scrub = chat.result, Scrubber().text
    steps = [each for each in seen if isinstance(each, e.StepEnded)]
    sdks = ", ".join(f"{name} {version(name)}" for name in ("anthropic", "openai"))
    row("Live", f"{platform.platform()}; {sdks}")
    row("Protocol", agent.protocol or getattr(agent.model, "protocol", "fence"))
    row("Steps", ", ".join(each.ending for each in steps))
    for notice in (each for each in seen if isinstance(each, e.Notice)):
        row("Notice", scrub(notice.text))
    checks = {
        "Stream": first and f"the first token came after {first.time - began:.1f} s",
        "Cut": any(each.ending == "person" for each in steps) and "the reply was stopped",
        "Call": any(isinstance(each, e.CallEnded) for each in seen) and "the tool was called",
        "Going on": word in str(result.answer) and "the answer holds the tool's result",
    }
    for name, outcome in checks.items():
        row(name, f"ok: {outcome}" if outcome else "FAILED")
    counted = sum(not each.usage.estimated for each in steps)
    row(
        "Usage",
        f"{usage_text(result.usage)}; the provider counted {counted} of {len(steps)} replies",
    )
    if all(checks.values()):
        return []
    return [scrub(result.detail or f"The model answered {str(result.answer)[:200]!r}.")]
