"""Toolformer's filter: does a call's result help the model to predict what follows?"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import torch

from midstream.train.stages import Candidate, Losses, Passage
from midstream.train.student import Student
from midstream.train.taught.manifest import TaughtTool
from midstream.train.taught.text import bracketed, spell

_FADING = [1 - 0.2 * t for t in range(5)]
_WEIGHTS = [weight / sum(_FADING) for weight in _FADING]
_NUMBER_OR_NAME = re.compile(r"\d+(?:\.\d+)?|\b[A-Z]\w+")


def looks_ahead(text: str, call: Candidate) -> bool:
    """Whether an argument, or a number or name in one, is in the text only after the call."""
    before, after = (_ungrouped(part) for part in (text[: call.position], text[call.position :]))
    for value in _leaves(call.arguments):
        for atom in {value, *_NUMBER_OR_NAME.findall(value)} - {""}:
            whole = re.compile(
                rf"(?<!\w)(?<!\d\.){re.escape(atom)}(?!\d|\.\d*[1-9])", re.IGNORECASE
            )
            if whole.search(after) and not whole.search(before):
                return True
    return False


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield _ungrouped(str(value)).strip()


def _ungrouped(text: str) -> str:
    """Without thousands separators, and with `x` for times set apart from its numbers."""
    return re.sub(r"(?<=\d)x(?=\d)", " ", re.sub(r"(?<=\d),(?=\d{3})", "", text))


def measure(
    student: Student, passage: Passage, tools: Sequence[TaughtTool], *, every_loss: bool = False
) -> list[Candidate]:
    """The passage's calls, with their losses where they have a result.

    A result that loses to no call is never kept, so its third pass is saved, unless `every_loss`.
    """
    order = {tool.name: tool.parameters for tool in tools}
    ran = {n: call for n, call in enumerate(passage.calls) if call.result and not call.rejected}
    spelled = {n: spell(call.tool, call.arguments, order[call.tool]) for n, call in ran.items()}

    def given(results: dict[int, str]) -> dict[int, float]:
        fronts = {n: f"{bracketed(spelled[n], said).lstrip()}\n" for n, said in results.items()}
        return _losses(student, passage, fronts)

    no_call = _losses(student, passage, dict.fromkeys(ran, ""))
    with_result = given({n: str(call.result) for n, call in ran.items()})
    call_only = given({n: "" for n in ran if every_loss or with_result[n] <= no_call[n]})
    losses = {n: Losses(no_call[n], with_result[n], call_only.get(n)) for n in ran}
    return [replace(call, losses=losses.get(n)) for n, call in enumerate(passage.calls)]


def _losses(student: Student, passage: Passage, fronts: dict[int, str]) -> dict[int, float]:
    """For each call, by its index. Calls with the same front share a pass."""
    sharing = defaultdict(list)
    for index, front in fronts.items():
        sharing[front].append(index)
    found: dict[int, float] = {}
    for front, indices in sharing.items():
        positions = [passage.calls[index].position for index in indices]
        found |= zip(indices, weighted_losses(student, front, passage.text, positions), strict=True)
    return found


@torch.no_grad()
def weighted_losses(student: Student, front: str, text: str, positions: list[int]) -> list[float]:
    """The loss of the text's own tokens from each position on, with `front` before the whole."""
    opening = student.encode(front)[0]
    own = [(token, end) for token, (_, end) in zip(*student.encode(text), strict=True) if end]
    tokens = [*opening, *(token for token, _ in own)]
    # A space or a currency sign is as likely with any result, and would take the heaviest weight.
    rests = (text[position:] for position in positions)
    firsts = (len(text) - len(rest.lstrip(" $€£") or rest) for rest in rests)
    starts = [len(opening) + sum(end <= first for _, end in own) for first in firsts]
    windows = [range(start, min(start + len(_WEIGHTS), len(tokens))) for start in starts]
    wanted = sorted({index for window in windows for index in window})
    logits = student.network(
        student.tensor([tokens[: wanted[-1]]]),
        use_cache=False,
        logits_to_keep=student.tensor(wanted) - 1,
    ).logits[0]
    targets = student.tensor([tokens[index] for index in wanted])
    each = torch.nn.functional.cross_entropy(logits.float(), targets, reduction="none")
    loss = dict(zip(wanted, each.tolist(), strict=True))
    return [sum(w * loss[n] for w, n in zip(_WEIGHTS, window, strict=False)) for window in windows]
