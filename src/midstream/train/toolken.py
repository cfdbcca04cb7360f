"""ToolkenGPT: one output row for each tool, on a frozen model. See docs/toolken.md."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import save

from midstream.errors import MidstreamError
from midstream.models.loading import MANIFEST
from midstream.tools.invoke import Refusal, check
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet
from midstream.train import Report, silent
from midstream.train.examples import NO_TOOL, Example
from midstream.train.files import claim_folder
from midstream.train.rows import Score, fit, score, tune_bias
from midstream.train.states import CACHE, Reader
from midstream.train.student import Student
from midstream.train.taught.arithmetic import BUILT_IN
from midstream.train.taught.manifest import ROWS, Manifest, TaughtTool
from midstream.train.taught.scores import read_rows
from midstream.train.taught.text import Piece, Use, with_calls
from midstream.util.files import write_file

_FEWEST = 5
"""Examples of a tool: one to show, one to hold out, and some to learn from."""
_SHOWN, _SHOWN_IN_TOOL_MODE = 4, 3
_HELD_OUT = 0.15


@dataclass(frozen=True)
class Trained:
    tools: tuple[TaughtTool, ...]
    """Those that this job taught."""
    held_out: Score
    """On the examples that chose the bias."""


def train_toolken(
    student: Student,
    examples: Sequence[Example],
    out: Path,
    *,
    tools: Sequence[Tool] = (),
    epochs: int = 100,
    seed: int = 0,
    retrain: bool = False,
    report: Report = silent,
) -> Trained:
    """Teach the tools that the examples call. Those that `out` knows stay, unless `retrain`."""
    by_length = sorted(examples, key=lambda example: len(example.text))
    found = _tools_in(by_length, ToolSet(tools))
    old = _earlier_work(student, out)
    again = {tool.name for tool in found if retrain}
    kept = [tool for tool in (old.tools if old else ()) if tool.name not in again]
    new = [tool for tool in found if tool.name not in {each.name for each in kept}]
    if not new:
        raise MidstreamError(
            f"{out} knows all of these tools. To learn them again, pass --retrain."
        )

    shown = _first_of_each(by_length, found)[:_SHOWN]
    prompt = old.prompt if old and kept else "".join(f"{each.text}\n\n" for each in shown)
    train, dev = _split([each for each in examples if each.text not in prompt], new, seed)
    names = [tool.name for tool in (*kept, *new)]
    reader = Reader(student, prompt, names, out)
    reader.check([*train, *dev])
    if not old:
        claim_folder(out, CACHE)
    train_states = reader.states(train, "Reading the examples", report)
    dev_states = reader.states(dev, "Reading the held-out examples", report)

    frozen = read_rows(out, kept) if kept else torch.zeros(0, train_states.hidden.shape[1])
    rows = fit(frozen.to(student.device), len(new), train_states, epochs, report)
    biases = tune_bias(rows, [tool.bias for tool in kept], dev_states)
    taught = tuple(replace(tool, bias=biases[-1]) for tool in new)
    write_file(out, ROWS, save({n: row.cpu().clone() for n, row in zip(names, rows, strict=True)}))
    Manifest("toolken", student.base, (*kept, *taught), prompt).write(out)
    return Trained(taught, score(rows, biases, dev_states))


def _earlier_work(student: Student, out: Path) -> Manifest | None:
    if not (out / MANIFEST).exists():
        return None
    manifest = Manifest.read(out)
    if manifest.method != "toolken":
        raise MidstreamError(f"{out} holds another method's model. Pass a new folder as --out.")
    manifest.base.require(student.base, out)
    return manifest


def _tools_in(by_length: Sequence[Example], given: ToolSet) -> list[TaughtTool]:
    """Each tool that is called, with its shortest examples as its prompt."""
    parameters: dict[str, dict[str, None]] = {}
    for example in by_length:
        for use in example.uses:
            _check(use, example.place, given)
            parameters.setdefault(use.tool, {}).update(dict.fromkeys(use.arguments))
    if not parameters:
        raise MidstreamError("No example calls a tool. docs/toolken.md shows how to mark a call.")
    tools = [
        TaughtTool(name, (*keys,), built_in=not given.get(name) and _is_built_in(name, [*keys]))
        for name, keys in sorted(parameters.items())
    ]
    prompts = (
        "".join(f"{with_calls(_spellable(each), tools)}\n\n" for each in shown)
        for shown in (_calling(by_length, tool)[:_SHOWN_IN_TOOL_MODE] for tool in tools)
    )
    return [replace(tool, prompt=prompt) for tool, prompt in zip(tools, prompts, strict=True)]


def _is_built_in(name: str, keys: list[str]) -> bool:
    return name in BUILT_IN and keys == [*BUILT_IN[name].parameters["properties"]]


def _check(use: Use, place: str, given: ToolSet) -> None:
    if tool := given.get(use.tool):
        try:
            check(tool, use.arguments)
        except Refusal as refusal:
            faults = refusal.message.partition("\n")[2]
            raise MidstreamError(f"{place} calls {use.tool} wrongly:\n{faults}") from None
    elif len(given) and not _is_built_in(use.tool, [*use.arguments]):
        raise MidstreamError(f"{place} calls {use.tool}, which is not among the --tools.")


def _spellable(example: Example) -> list[Piece]:
    return [p.result if isinstance(p, Use) and p.tool == NO_TOOL else p for p in example.pieces]


def _calling(examples: Sequence[Example], tool: TaughtTool) -> list[Example]:
    return [each for each in examples if any(use.tool == tool.name for use in each.uses)]


def _first_of_each(examples: Sequence[Example], tools: Sequence[TaughtTool]) -> list[Example]:
    firsts = (each for tool in tools for each in _calling(examples, tool)[:1])
    return [*{id(each): each for each in firsts}.values()]


def _split(
    examples: list[Example], tools: Sequence[TaughtTool], seed: int
) -> tuple[list[Example], list[Example]]:
    """For training, and held out. Every tool is among those held out."""
    for tool in tools:
        if len(_calling(examples, tool)) + 1 < _FEWEST:
            raise MidstreamError(
                f"Too few examples call {tool.name}. It takes {_FEWEST} different ones, and does "
                "better with dozens. Add some, or raise --limit."
            )
    random.Random(seed).shuffle(examples)
    share = examples[: round(len(examples) * _HELD_OUT)]
    held = {id(each) for each in (*share, *_first_of_each(examples, tools))}
    return [e for e in examples if id(e) not in held], [e for e in examples if id(e) in held]
