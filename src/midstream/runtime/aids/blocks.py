"""Aids around a block: the values that a silent one set, and an early cut of a repeated one."""

import re
from collections.abc import Sequence

from midstream.kernel.protocol import Kernel, Source
from midstream.runtime.aids.state import Aids
from midstream.tools.executor import CallRecord

REPEATED = (
    "You are sending your last block again, so it was stopped. Its variables still exist. "
    "Write only what is new, or call final_answer."
)
_ASSIGNED = re.compile(r"^ *(\w+(?: *, *\w+)*) *[-+*/]?=(?!=)", re.MULTILINE)
_MOST_VALUES = 8
_MOST_RESULTS, _RESULT_CHARS = 4, 120
_SAME_BEFORE_CUT = 4


async def assigned_values(aids: Aids, kernel: Kernel, statements: Sequence[str]) -> str:
    if "values" not in aids.on:
        return ""
    # What a statement spells out, such as `n = 3`, is no news.
    targets = (
        x
        for each in statements
        if re.search(r"[(\[]|= *[A-Za-z_]", each)
        for x in _ASSIGNED.findall(each)
    )
    names = list(dict.fromkeys(name.strip() for each in targets for name in each.split(",")))
    found = await kernel.values(names) if names else {}
    return "\n".join(
        [f"{name} = {found[name][:80]}" for name in names if name in found][-_MOST_VALUES:]
    )


def returned_values(aids: Aids, calls: Sequence[CallRecord]) -> str:
    """A small model that sees no result takes the call to have failed, and makes it again."""
    if not (aids.small and "values" in aids.on):
        return ""
    results = [(x.tool.name, x.result.text) for x in calls if x.result and x.state == "made"]
    short = [f"{name} returned {text}" for name, text in results if len(text) <= _RESULT_CHARS]
    said = [each for each in short if not each.endswith(" null")][-_MOST_RESULTS:]
    return "\n".join(said)


def is_repeating(aids: Aids, ran: Sequence[Source], upcoming: Source) -> bool:
    """Whether to cut a block that has so far copied the last one. It is cut only once."""
    last = aids.last_block
    if len(ran) + 1 != _SAME_BEFORE_CUT or len(last) <= _SAME_BEFORE_CUT + 1:
        return False
    # A capable model may have a reason, so it gets one whole repeat.
    may_cut = "repeats" in aids.on and (aids.small or aids.repeats) and "sleep" not in "".join(last)
    return (
        bool(may_cut) and tuple(each.text for each in (*ran, upcoming)) == last[:_SAME_BEFORE_CUT]
    )


def note_block(aids: Aids, statements: Sequence[str]) -> None:
    """Give no statements for an action that is not a block which printed and succeeded."""
    block = tuple(statements)
    aids.repeats = aids.repeats + 1 if block and block == aids.last_block else 0
    aids.last_block = block
