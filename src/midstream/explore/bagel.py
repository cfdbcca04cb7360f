"""BAGEL's round trip: label a trajectory, carry the label out afresh, and judge the pair."""

import re
from pathlib import Path

from midstream import events as e
from midstream.agent import Agent
from midstream.environment import Choice, Environment
from midstream.explore.episodes import Episode
from midstream.explore.trails import Recorder, Trail
from midstream.messages import Message, Text
from midstream.models.protocol import Model, Request
from midstream.runtime.model_use import reply_text
from midstream.search.skills import Skill, Skills, write_skill
from midstream.util.templates import template

_INSTRUCTION_CHARS = 400
_REPLY_CHARS = 100_000


class Bagel:
    """Takes an episode on by one stage at a time."""

    def __init__(
        self, agent: Agent, model: Model, env: Environment, skills: Path, rounds: int
    ) -> None:
        self._agent = agent.replace(env=env, model=model)
        self._model, self._env, self._skills, self._rounds = model, env, skills, rounds
        self._known = Skills(skills, lambda warning: None)

    async def advance(self, episode: Episode) -> None:
        if episode.stage == "label":
            await self._label(episode)
        elif episode.stage == "execute":
            await self._execute(episode)
        else:
            await self._judge(episode)

    async def _label(self, episode: Episode) -> None:
        trail = episode.trail
        start, steps = f"Start:\n{trail.start}", f"Steps:\n{trail.steps(changes=True)}"
        if trail.moves:
            reply = await self._ask("bagel_label", f"{start}\n{steps}\nInstruction:")
        else:
            reply = await self._ask("bagel_invent", f"{start}\nInstruction:")
        instruction = _first_line(reply, "instruction")[:_INSTRUCTION_CHARS]
        if not instruction or _folded(instruction) in map(_folded, episode.instructions):
            episode.stage = "dropped"  # It would only go round in a circle.
        else:
            episode.instructions.append(instruction)
            episode.stage = "execute"

    async def _execute(self, episode: Episode) -> None:
        recorder = Recorder()
        started: dict[str, Choice] = {}

        def watch(event: e.Event) -> None:
            match event:
                case e.Observed(text):
                    recorder.saw(text)
                case e.CallStarted(id, tool, arguments, read_only=False):
                    started[id] = Choice(tool, arguments)
                case e.CallEnded(id, "done") if id in started:
                    recorder.did(started[id])

        await self._agent.arun(episode.instructions[-1], on_event=watch, seed=episode.seed)
        recorder.saw((await self._env.observe()).text)
        if recorder.trail.moves:
            episode.trail, episode.stage = recorder.trail, "judge"
        else:
            self._go_round(episode)

    async def _judge(self, episode: Episode) -> None:
        instruction, trail = episode.instructions[-1], episode.trail
        question = f"Instruction: {instruction}\nSteps:\n{trail.steps(changes=True)}\nAnswer:"
        verdict = _first_line(await self._ask("bagel_filter", question), "answer")
        if re.match(r"\W*yes\b", verdict, re.IGNORECASE):
            episode.stage = "kept" if self._store(instruction, trail) else "duplicate"
        else:
            self._go_round(episode)

    def _go_round(self, episode: Episode) -> None:
        episode.stage = "label" if len(episode.instructions) < self._rounds else "dropped"

    def _store(self, instruction: str, trail: Trail) -> bool:
        scope, body = self._env.name, trail.demonstration()
        for known in self._known:
            has_same_steps = known.body.partition("\n\n")[0] == trail.steps()
            is_same = has_same_steps or _folded(known.description) == _folded(instruction)
            if is_same and known.scope == scope:
                return False
        write_skill(self._skills, Skill(instruction, instruction, body, scope, {"source": "bagel"}))
        return True

    async def _ask(self, prompt: str, question: str) -> str:
        message = Message("user", (Text(question),))
        request = Request(
            template(prompt, "explore"), (message,), (), self._agent.limits.reply_tokens
        )
        return await reply_text(self._model, request, _REPLY_CHARS)


def _first_line(reply: str, label: str) -> str:
    """Less the label that a model may have repeated, or a bullet copied from the steps."""
    text = re.sub(rf"^\W*{label}\W*?:\**", "", reply.strip(), flags=re.IGNORECASE).strip()
    return text.partition("\n")[0].removeprefix("- ").strip()


def _folded(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
