"""Does Toolformer's filter know a helpful call, where the model cannot do the sum itself?

    python -m benchmarks.toolformer GSM8K_DIR

At a hard sum in a GSM8K solution, three constructed calls are scored. The true one is the
solution's own. The wrong one has its numbers and another operation, and the irrelevant one is
another solution's. Each has its real result.
"""

import random
import re
from pathlib import Path

from benchmarks.arms import read_lines, share, shared_flags
from midstream.train import silent
from midstream.train.examples import MARK
from midstream.train.lessons import lessons_for
from midstream.train.stages import Candidate, Passage
from midstream.train.taught.arithmetic import calculator
from midstream.train.taught.text import asking

KINDS = ("true", "wrong", "irrelevant")
OTHER = {"+": "-", "-": "+", "*": "+", "/": "*"}


def is_hard(a, sign, b, result):
    """Judged by significant digits: two in each factor, or three in each term."""
    numbers = (b, result) if sign == "/" else (a, b)
    return all(len(each.strip("0")) >= (2 if sign in "*/" else 3) for each in numbers)


def hard_sums(path):
    """Each solution's first whose result is new to its text. The earliest are quickest to score."""
    found = []
    for number, row in enumerate(read_lines(path)):
        marked = f"{asking(row['question'])} {row['answer']}"
        for mark in MARK.finditer(marked):
            sum_ = re.fullmatch(r"(\d+)([-+*/])(\d+)=(\d+)", f"{mark[1]}={mark[2]}")
            before = MARK.sub("", marked[: mark.start()]).rstrip(" $")
            if sum_ and is_hard(*sum_.groups()) and mark[2] not in before.replace(",", ""):
                found.append(
                    (number, MARK.sub("", marked), len(before), " ".join(sum_.groups()[:3]))
                )
                break
    return sorted(found, key=lambda site: site[2])


def try_filter(options, lesson):
    from midstream.train.filtering import measure
    from midstream.train.student import Student

    sites = hard_sums(options.data / "train.jsonl")[: options.sums]
    student = None
    for index, (id, text, position, true) in enumerate(sites):
        if id in options.rows.of("filter"):
            continue
        student = student or Student(options.model, silent)
        wrong = re.sub(r"[-+*/]", lambda sign: OTHER[sign[0]], true)
        others = (each for *_, each in [*sites[index + 1 :], *sites])
        irrelevant = next(each for each in others if calculator(each) != calculator(true))
        calls = tuple(
            Candidate(position, "calculator", {"expression": each}, 1, str(calculator(each)))
            for each in (true, wrong, irrelevant)
        )
        scored = measure(student, Passage(text, calls), [lesson.taught], every_loss=True)
        gains = {kind: round(x.losses.gain, 4) for kind, x in zip(KINDS, scored, strict=True)}
        options.rows.add("filter", id, **gains)


def auc(rows, kind):
    """The chance that a true call gains more than one of this kind."""
    pairs = [(one["true"], other[kind]) for one in rows for other in rows]
    return sum((a > b) + (a == b) / 2 for a, b in pairs) / len(pairs)


def report_filter(rows, margin):
    for kind in KINDS:
        kept = sum(row[kind] >= margin for row in rows)
        print(f"{kind} calls kept at a margin of {margin}: {share(kept, len(rows))}")
    chance = random.Random(0)
    for kind in KINDS[1:]:
        draws = sorted(auc(chance.choices(rows, k=len(rows)), kind) for _ in range(200))
        print(f"AUC against {kind}: {auc(rows, kind):.3f} ({draws[5]:.2f} to {draws[-6]:.2f})")


def main():
    parser = shared_flags("toolformer", __doc__, "local:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("data", type=Path, help="the folder of GSM8K's train.jsonl")
    parser.add_argument("--sums", type=int, default=100)
    options = parser.parse_args()
    [lesson] = lessons_for([], None)
    try_filter(options, lesson)
    report_filter([*options.rows.of("filter").values()], lesson.margin)


if __name__ == "__main__":
    main()
