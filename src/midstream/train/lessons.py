"""For each tool that Toolformer teaches: its annotation prompt, its settings, and running it."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.limits import Limits
from midstream.records import read_text
from midstream.text import describe
from midstream.tools.executor import CallRecord, ToolExecutor
from midstream.tools.invoke import Refusal
from midstream.tools.stubs import signature
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet
from midstream.train.examples import result_text
from midstream.train.filtering import looks_ahead
from midstream.train.sampling import Sampling
from midstream.train.stages import Candidate, Passage
from midstream.train.taught.arithmetic import BUILT_IN, calculator
from midstream.train.taught.manifest import TaughtTool
from midstream.train.taught.text import read_call
from midstream.util.templates import template

RESULT_CHARS = 500
_SECONDS = 60
_USUAL = Sampling(0.05, 5, 5), 1.0
_FOR_THE_CALCULATOR = Sampling(0, 20, 10, tokens=32), 0.5
_CALL = re.compile(r" ?\[(\w+\(.*?\))\]")


@dataclass(frozen=True)
class Lesson:
    tool: Tool
    taught: TaughtTool
    prompt: str
    sampling: Sampling
    margin: float


def lessons_for(tools: Sequence[Tool], examples: Path | None) -> list[Lesson]:
    """With the paper's settings. With no tools, the calculator."""
    known = ToolSet(tools or [calculator])
    taught = {
        tool: TaughtTool(
            known.alias(tool), (*known.keywords(tool).values(),), tool in BUILT_IN.values()
        )
        for tool in known
    }
    shown = [*_demonstrations(examples, [*taught.values()])] if examples else []
    lessons = []
    for tool, entry in taught.items():
        lines = [line for name, line in shown if name == entry.name]
        if tool is calculator:
            lines = lines or template("calculator_calls", "train").splitlines()
        if lines and (tool.approve or not tool.read_only):
            raise MidstreamError(
                f"Training runs {tool.name} many times, unasked, so it must be "
                "@tool(read_only=True) and need no approval."
            )
        if lines:
            usual = _FOR_THE_CALCULATOR if tool is calculator else _USUAL
            lessons.append(Lesson(tool, entry, _prompt(tool, entry.name, lines), *usual))
    if not lessons:
        raise MidstreamError(
            "Toolformer needs a few examples of each tool. Pass --examples FILE, with lines such "
            'as: It is [temperature("Oslo")] 12 degrees in Oslo.'
        )
    return lessons


def _demonstrations(path: Path, tools: Sequence[TaughtTool]) -> Iterator[tuple[str, str]]:
    for number, line in enumerate(read_text(path).splitlines(), 1):
        calls = [read_call(text, tools) for text in _CALL.findall(line)]
        names = {call[0] if call else "" for call in calls}
        if len(names) == 1 and all(names):
            yield names.pop(), line.strip()
        elif line.strip():
            raise MidstreamError(
                f"{path}, line {number} must call one tool, as [name(arguments)]. "
                f"The tools are: {', '.join(tool.name for tool in tools)}."
            )


def _prompt(tool: Tool, name: str, lines: Sequence[str]) -> str:
    task = template("annotate", "train").format(
        signature=signature(tool, name), description=tool.description
    )
    shown = (f"Input: {_CALL.sub('', line)}\nOutput: {line}" for line in lines)
    return "".join(f"{part}\n\n" for part in (task.strip(), *shown))


async def execute(passage: Passage, lessons: Sequence[Lesson]) -> list[Candidate]:
    """The passage's calls, each with its result or the reason that it has none."""
    tools = {lesson.taught.name: lesson.tool for lesson in lessons}
    return [await _execute(passage.text, call, tools[call.tool]) for call in passage.calls]


async def _execute(text: str, call: Candidate, tool: Tool) -> Candidate:
    if looks_ahead(text, call):
        return replace(call, rejected="an argument appears only later in the text")
    executor = ToolExecutor(limits=Limits(tool_result_mb=RESULT_CHARS / 2**20))
    try:
        async with asyncio.timeout(_SECONDS):
            returned = await executor.execute(CallRecord(tool, call.arguments))
    except Refusal as refusal:
        return replace(call, rejected=f"its arguments are refused: {refusal.cause}")
    except Exception as error:
        return replace(call, rejected=f"it failed: {describe(error)[:200].rstrip('.')}")
    if returned.value is None or not (result := result_text(returned.value)):
        return replace(call, rejected="its result is empty")
    return replace(call, result=result)
