"""Agent Workflow Memory (Wang, Mao, Fried and Neubig, 2024): routines from runs that went well."""

import re
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from midstream.agent import Agent
from midstream.errors import MidstreamError
from midstream.evals.setups import digest
from midstream.learn.episodes import Episode
from midstream.learn.induction import Workflow, batches, by_rule, from_reply, induction_prompt
from midstream.learn.variables import PLACEHOLDER
from midstream.messages import Message, Text
from midstream.models.default import default_model
from midstream.models.protocol import Request
from midstream.runtime.model_use import lease_models, reply_text
from midstream.search.index import words
from midstream.search.skills import Skill, Skills, telling_words, write_skill
from midstream.text import clip
from midstream.util.templates import template

Judge = Literal["person", "reward", "model"]
Induce = Literal["rule", "model"]

_LABELS = {"person": "the person's mark", "reward": "the true reward", "model": "a model"}
_STATUS = re.compile(r"status\W{0,6}(success|fail)", re.IGNORECASE)
_SEEN_CHARS = 600
_RECORD_CHARS = 12_000
_REPLY_CHARS = 40_000
_NAME_WORDS = 4


@dataclass(frozen=True)
class Proposal:
    skill: Skill
    support: int
    """How many runs it comes from."""


class Memory:
    """The workflows among an agent's skills, and how more are learned.

    A person's mark always counts. `judge` says what else does: nothing, the true reward, or the
    agent's model, which is then not told the reward.
    """

    def __init__(
        self, agent: Agent, warn: Callable[[str], None], judge: Judge, induce: Induce = "rule"
    ) -> None:
        self.agent, self.judge, self._induce = agent, judge, induce
        self.workspace = agent.workspace or Path.cwd()
        self._skills = Skills(agent.skills, warn, self.workspace) if agent.skills else ()

    @property
    def folder(self) -> Path:
        if self.agent.skills is None:
            raise MidstreamError("Say where to keep the workflows, with --skills DIR.")
        return self.agent.skills

    async def succeeded(self, episode: Episode) -> bool | None:
        """`None` if nothing says."""
        if episode.mark is not None or self.judge == "person":
            return episode.mark
        if self.judge == "reward":
            return episode.reward
        if not episode.answered:
            return False
        verdicts = _STATUS.findall(await self._ask(_judging_prompt(episode)))
        return verdicts[-1].lower() == "success" if verdicts else None

    def worth_judging(self, episodes: Iterable[Episode]) -> list[Episode]:
        """Those that could add a workflow."""
        alone = (workflow for each in episodes for workflow in by_rule([each]))
        return [workflow.episodes[0] for workflow in self._unknown(alone)]

    async def propose(self, successes: Iterable[Episode]) -> AsyncIterator[Proposal]:
        """Workflows that the folder lacks. Later ones can build on those kept meanwhile."""
        runs = self._unknown(by_rule(successes))
        if self._induce == "rule":
            for workflow in runs:
                yield self._proposal(workflow)
            return
        for batch in batches(runs):
            known = [s for s in self._skills if s.scope == batch[0].scope and "marks" in s.origin]
            reply = await self._ask(induction_prompt(batch, known))
            distinct = {each.shape: each for each in from_reply(reply, batch, known)}
            for workflow in self._unknown(distinct.values()):
                yield self._proposal(workflow)

    def keep(self, proposal: Proposal) -> Path:
        return write_skill(self.folder, proposal.skill, self.workspace)

    async def learn(self, success: Episode) -> list[Path]:
        """Keep all that one run teaches. Returns the files written."""
        return [self.keep(each) async for each in self.propose([success])]

    def _unknown(self, workflows: Iterable[Workflow]) -> list[Workflow]:
        """A workflow is known by its marks, which outlast a person's edits."""
        known = {mark for each in self._skills for mark in each.origin.get("marks", "").split()}
        return [each for each in workflows if known.isdisjoint(_marks(each))]

    def _proposal(self, workflow: Workflow) -> Proposal:
        judges = (self.judge if each.mark is None else "person" for each in workflow.episodes)
        origin = {
            "judged-by": ", ".join(sorted({_LABELS[judge] for judge in judges})),
            "induced-by": self._induce,
            "marks": " ".join(_marks(workflow)),
        }
        description = workflow.description
        skill = Skill(_name(description), description, workflow.body, workflow.scope, origin)
        return Proposal(skill, len(workflow.episodes))

    async def _ask(self, prompt: str) -> str:
        model, said = self.agent.model or default_model(), Message("user", (Text(prompt),))
        request = Request("", (said,), max_tokens=self.agent.limits.reply_tokens)
        async with lease_models(self.agent, model):
            return await reply_text(model, request, _REPLY_CHARS)


def _marks(workflow: Workflow) -> list[str]:
    """One for its actions, and one for its template of task."""
    return [digest([workflow.scope, each]) for each in (workflow.shape, workflow.template)]


def _name(description: str) -> str:
    plain = PLACEHOLDER.sub(" ", description)
    telling = telling_words(plain)
    kept = [word for word in re.findall(r"\w\w+", plain.lower()) if telling & {*words(word)}]
    return "-".join(list(dict.fromkeys(kept))[:_NAME_WORDS]) or "workflow"


def _judging_prompt(episode: Episode) -> str:
    lines = [clip(episode.start, _SEEN_CHARS)]
    for action in episode.actions:
        outcome = "Output" if action.ran else "Not done"
        seen = clip(action.seen.strip(), _SEEN_CHARS)
        lines += [action.code, f"{outcome}: {seen}" if seen or not action.ran else ""]
    return template("judge", "learn").format(
        task=clip("\n".join([episode.task, *episode.said]), _RECORD_CHARS // 2),
        record=clip("\n".join(filter(None, lines)), _RECORD_CHARS),
        answer=clip(str(episode.answer), _RECORD_CHARS // 4),
    )
