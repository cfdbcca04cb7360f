"""Does Toolformer's filter know a helpful call, and does the tuned model gain from its calls?

    python -m benchmarks.toolformer --gsm8k FOLDER --svamp SVAMP.json --out FOLDER

The filter: at a marked calculation of a GSM8K test solution, three constructed calls are scored.
The true one is the mark's. The wrong one has its numbers and another operation, and the irrelevant
one is another solution's. Each has its real result.
The pipeline: short GSM8K training solutions without their marks, LoRA, and then SVAMP. The model
predicts easy sums unaided, and almost no call reaches the paper's margin. So the solutions are
those with a result of three significant digits or more, and the margin is a tenth of the paper's.
The defaults take about 10 minutes on two cores. For about 45, pass
`--sites 275 --passages 220 --problems 170`.
"""

import random
import re
from dataclasses import replace
from itertools import product

from benchmarks import teaching
from benchmarks.teaching import append, load, share, shared_flags, timed
from midstream.evals.tasks import read_tasks
from midstream.models import load_model
from midstream.models.loading import MANIFEST
from midstream.train import stages
from midstream.train.examples import MARK
from midstream.train.stages import Candidate, Passage, read_corpus, read_stage
from midstream.train.taught.arithmetic import calculator
from midstream.train.taught.text import asking

ARMS = ("calls on", "calls off", "plain tuning")
KINDS = ("true", "wrong", "irrelevant")
OTHER = {"+": "-", "-": "+", "*": "+", "/": "*"}
PAPERS_MARGIN = 0.5
HARD = re.compile(r"= ?\$?[1-9][\d,.]+[1-9]")
"""A result of three significant digits or more."""


def marked_sites(path, longest, seed):
    """One calculation of two numbers from each short solution: text, position and expression."""
    chance, sites = random.Random(seed), []
    for row in load(path):
        marked = f"{asking(row['question'])} {row['answer']}"
        marks = [m for m in MARK.finditer(marked) if re.fullmatch(r"[1-9]\d*[-+*/][1-9]\d*", m[1])]
        if marks and len(text := MARK.sub("", marked)) <= longest:
            mark = chance.choice(marks)
            position = len(MARK.sub("", marked[: mark.start()]).rstrip(" $"))
            sites.append((text, position, re.sub(r"\D", r" \g<0> ", mark[1])))
    chance.shuffle(sites)
    return sites


def try_filter(student, lesson, options, report):
    from midstream.train.filtering import measure

    path = options.out / "filter.jsonl"
    sites = marked_sites(options.gsm8k / "test.jsonl", options.longest + 50, options.seed)
    for index in range(len(load(path)), min(options.sites, len(sites))):
        report("Trying the filter", index, options.sites)
        text, position, true = sites[index]
        wrong = re.sub(r"[-+*/]", lambda sign: OTHER[sign[0]], true)
        others = (each for _, _, each in [*sites[index + 1 :], *sites])
        irrelevant = next(each for each in others if calculator(each) != calculator(true))
        calls = tuple(
            Candidate(position, "calculator", {"expression": each}, 1, str(calculator(each)))
            for each in (true, wrong, irrelevant)
        )
        scored = measure(student, Passage(text, calls), [lesson.taught], every_loss=True)
        append(path, {kind: call.losses.gain for kind, call in zip(KINDS, scored, strict=True)})


def train(options):
    from midstream.train.lessons import lessons_for
    from midstream.train.sampling import Sampling
    from midstream.train.student import Student
    from midstream.train.toolformer import NothingKept, train_toolformer
    from midstream.train.tuning import Tuning, tune

    out, seed, tuning = options.out, options.seed, Tuning(options.epochs)
    [usual] = lessons_for([], None)
    sampling = Sampling(0, options.positions, options.samples, tokens=20)
    lesson = replace(usual, sampling=sampling, margin=options.margin)
    corpus = read_corpus(options.gsm8k / "train.jsonl")
    texts = [text for text in corpus if len(text) <= options.longest and HARD.search(text)]
    random.Random(seed).shuffle(texts)
    with timed(out) as report:
        student = Student(options.model, report)
        try_filter(student, lesson, options, report)
        texts = texts[: options.passages]
        try:
            passages = train_toolformer(
                student, texts, [lesson], out / "toolformer", tuning, seed=seed, report=report
            )
        except NothingKept:
            return  # A null result, which the report shows.
        same = [each.text for each in passages if any(not call.rejected for call in each.calls)]
        (out / "plain").mkdir(exist_ok=True)
        tune(student, same, (), out / "plain", tuning, seed, report)


def answer(options):
    out = options.out
    models = (
        load_model(f"local:{out / 'toolformer'}"),
        load_model(f"local:{out / 'toolformer'}", max_calls=0),
        load_model(f"local:{out / 'plain'}"),
    )
    tasks = read_tasks(options.svamp)
    random.Random(options.seed).shuffle(tasks)
    arms = dict(zip(ARMS, models, strict=True))
    teaching.solve(arms, tasks[: options.problems], out, reply_tokens=80)


def auc(rows, kind):
    """The chance that a true call gains more than one of this kind."""
    pairs = [(one["true"], other[kind]) for one in rows for other in rows]
    return sum((a > b) + (a == b) / 2 for a, b in pairs) / len(pairs)


def next_number(text):
    found = re.search(r"\d*\.?\d+", re.sub(r"(?<=\d),(?=\d{3})", "", text))
    return found and float(found[0])


def report(out, margin):
    if rows := load(out / "filter.jsonl"):
        print(f"The filter on constructed calls at {len(rows)} positions:")
        for least, kind in product((PAPERS_MARGIN, margin), KINDS):
            count = sum(row[kind] >= least for row in rows)
            print(f"  {kind} kept at margin {least}: {share(count, len(rows))}")
        chance = random.Random(0)
        for kind in KINDS[1:]:
            draws = sorted(auc(chance.choices(rows, k=len(rows)), kind) for _ in range(200))
            interval = f"{draws[5]:.2f} to {draws[-6]:.2f}"
            print(f"  AUC, true against {kind}: {auc(rows, kind):.2f} ({interval})")
    if (path := out / "toolformer" / stages.FILTERED).exists():
        passages = [*read_stage(path)]
        calls = [(each.text, call) for each in passages for call in each.calls]
        kept = [(text, call) for text, call in calls if not call.rejected]
        print(
            f"The pipeline: {len(passages)} passages, {len(calls)} calls sampled, "
            f"{len(kept)} kept, in {len({text for text, _ in kept})} passages."
        )
        for name, group in (("scored", [c for c in calls if c[1].losses]), ("kept", kept)):
            right = sum(next_number(text[c.position :]) == float(c.result) for text, c in group)
            print(f"  {name} calls whose result is the next number: {share(right, len(group))}")
    print("SVAMP:")
    teaching.report_answers(out, ARMS)
    teaching.report_seconds(out)


def main():
    parser = shared_flags(__doc__, "local:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--sites", type=int, default=60)
    parser.add_argument("--passages", type=int, default=50)
    parser.add_argument("--longest", type=int, default=300, help="characters in a passage")
    parser.add_argument("--positions", type=int, default=2)
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--margin", type=float, default=0.05)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--problems", type=int, default=40)
    options = parser.parse_args()
    out = options.out
    if not options.report:
        out.mkdir(parents=True, exist_ok=True)
        last = out / "plain" / MANIFEST
        if not last.exists():
            train(options)
        if last.exists():
            answer(options)
    report(out, options.margin)


if __name__ == "__main__":
    main()
