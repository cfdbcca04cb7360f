"""Turns successful runs into workflows, by rule or with a model."""

import builtins
import keyword
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from midstream.learn.episodes import Action, Episode
from midstream.learn.variables import PLACEHOLDER, Variables
from midstream.runtime.builtins import FINAL_ANSWER
from midstream.search.skills import Skill
from midstream.util.templates import template

MAX_STEPS = 40
MAX_BODY_CHARS = 4_000
"""A longer run is a record, and no routine."""
_TASK_CHARS = 300
_REASON_CHARS = 200
_PROMPT_CHARS = 12_000
_CALL = re.compile(r"\b([A-Za-z_]\w*)\(")
_SHAPE = re.compile(r"""\b[A-Za-z_]\w*(?=\()|"[^"\n]*"|'[^'\n]*'""")
_NO_ACTION = {"print", FINAL_ANSWER}
_DEFINITION = re.compile(r"(?:import|from|def) |\w+ *=(?!=)")
_SECTION = re.compile(
    r"^(?:#+|Workflow[ \d]*:) *([^\n]+)\n(?:(?!#|```)[^\n]*\n)*```(?:py\w*)?[ \t]*\n(.*?)^```",
    re.MULTILINE | re.DOTALL | re.IGNORECASE,
)


@dataclass(frozen=True)
class Workflow:
    description: str
    steps: Sequence[Action]
    episodes: Sequence[Episode]
    """Those that it comes from. They have one scope."""
    general: "Workflow | None" = None
    """As its first run alone gives it, before any value was found to be constant."""

    @property
    def scope(self) -> str:
        return self.episodes[0].scope

    @property
    def template(self) -> str:
        """The same for tasks that differ only in their values."""
        described = PLACEHOLDER.sub("_", (self.general or self).description)
        return " ".join(re.findall(r"\w+", described.casefold()))

    @property
    def shape(self) -> tuple[str, ...]:
        """Its sequence of actions: what it calls, and with which constants."""
        found: list[str] = []
        for step in (self.general or self).steps:
            code = PLACEHOLDER.sub("", step.code)
            found += _SHAPE.findall(code) if step.language == "python" else code.split()
        return tuple(
            word for each in found if (word := each.strip("'\"")) and word not in _NO_ACTION
        )

    @property
    def body(self) -> str:
        blocks = []
        for language, steps in groupby(self.steps, lambda step: step.language):
            comment = "//" if language.endswith("script") else "#"
            code = "\n".join(
                f"{comment} {step.reason}\n{step.code}" if step.reason else step.code
                for step in steps
            )
            fence = max(["``", *re.findall("`+", code)], key=len) + "`"
            blocks.append(f"{fence}{language}\n{code}\n{fence}")
        return "\n".join(blocks)

    def is_routine(self) -> bool:
        acting = sum(
            step.language != "python" or bool({*_CALL.findall(step.code)} - _NO_ACTION)
            for step in self.steps
        )
        return acting >= 2 and bool(self.description) and len(self.body) <= MAX_BODY_CHARS


def valid_actions(episode: Episode) -> list[Action]:
    """Without those that failed, or only set a name up again as a block was sent anew."""
    kept: list[Action] = []
    for action in episode.actions:
        again = _DEFINITION.match(action.code) and action.code in (each.code for each in kept)
        if action.ran and not again:
            kept.append(action)
    return kept if len(kept) <= MAX_STEPS else []


def by_rule(episodes: Iterable[Episode]) -> list[Workflow]:
    """One for each sequence of actions and each template of task, the best supported first."""
    alike = defaultdict(list)
    for episode in episodes:
        variables = Variables(episode, valid_actions(episode))
        if (workflow := _abstracted([episode], variables)).is_routine():
            alike[workflow.scope, workflow.shape].append((workflow, variables))
    workflows = []
    for group in alike.values():
        runs, (general, variables) = [each.episodes[0] for each, _ in group], group[0]
        if len({run.task for run in runs}) > 2:  # Two may share a value by chance.
            variables.keep(set(variables.names).intersection(*(each.names for _, each in group)))
        workflows.append(replace(_abstracted(runs, variables), general=general))
    best: dict[tuple[str, str], Workflow] = {}
    for each in sorted(workflows, key=lambda each: (-len(each.episodes), len(each.steps))):
        best.setdefault((each.scope, each.template), each)
    return list(best.values())


def _abstracted(episodes: Sequence[Episode], variables: Variables) -> Workflow:
    steps = [
        replace(
            action,
            code=variables.in_code(action).rstrip(),
            reason=_line(variables.in_text(action.reason), _REASON_CHARS),
        )
        for action in valid_actions(episodes[0])
    ]
    return Workflow(_line(variables.in_text(episodes[0].task), _TASK_CHARS), steps, episodes)


def _line(text: str, limit: int) -> str:
    line = " ".join(text.split())
    return line if len(line) <= limit else line[:limit].rpartition(" ")[0] + " ..."


def batches(workflows: Sequence[Workflow]) -> Iterator[list[Workflow]]:
    """As many of one scope as fit a prompt."""
    for _, same in groupby(sorted(workflows, key=lambda w: w.scope), lambda w: w.scope):
        batch: list[Workflow] = []
        for workflow in same:
            if batch and sum(len(each.body) for each in [*batch, workflow]) > _PROMPT_CHARS:
                yield batch
                batch = []
            batch.append(workflow)
        yield batch


def induction_prompt(runs: Sequence[Workflow], known: Sequence[Skill]) -> str:
    """`runs` are as the rules left them. The newest of the `known` are there to build on."""
    earlier, room = "", _PROMPT_CHARS // 2
    for skill in reversed(known):
        if len(section := f"## {skill.description}\n{skill.body}\n\n") <= room - len(earlier):
            earlier += section
    return template("induce", "learn").format(
        known=earlier and f"Known workflows. Build on them, and do not repeat them:\n{earlier}",
        runs="\n\n".join(f"Task: {each.description}\n{each.body}" for each in runs),
    )


def from_reply(reply: str, runs: Sequence[Workflow], known: Sequence[Skill]) -> list[Workflow]:
    """Those with a reason for each step, and no function that the model made up."""
    shown = "\n".join([*(each.body for each in runs), *(each.body for each in known)])
    real = {*_CALL.findall(shown), *vars(builtins), *keyword.kwlist, FINAL_ANSWER}
    workflows = []
    for description, code in _SECTION.findall(reply.replace("\r\n", "\n")):
        steps = _steps(code)
        called = {name for step in steps for name in _CALL.findall(step.code)}
        behind = [run for run in runs if (called - _NO_ACTION) & {*run.shape}]
        episodes = [episode for run in behind for episode in run.episodes]
        if episodes and called <= real and all(step.reason for step in steps):
            workflows.append(
                Workflow(_line(description.strip("#* "), _TASK_CHARS), steps, episodes)
            )
    return [each for each in workflows if each.is_routine()]


def _steps(code: str) -> list[Action]:
    """Each comment at the margin opens one."""
    steps = [Action("")]
    for line in filter(str.strip, code.split("\n")):
        if not line.startswith("#"):
            steps[-1].code = f"{steps[-1].code}\n{line}".strip("\n")
        elif steps[-1].code:
            steps.append(Action("", line.lstrip("# ")))
        else:
            steps[-1].reason = f"{steps[-1].reason} {line.lstrip('# ')}".strip()
    return [step for step in steps if step.code]
