"""Do toolkens call at the right places, and do they help on large numbers?

    python -m benchmarks.toolken --gsm8k FOLDER --svamp SVAMP.json --out FOLDER

Four toolkens are trained on short GSM8K solutions, and on the first steps of others with their
numbers enlarged (constructed). Their calls are scored on short solutions of its test set, as
published. The large-number problems are constructed too: SVAMP's one-step problems with their two
numbers enlarged and the answer recomputed. Every arm sees the same four worked examples.
The defaults take about 10 minutes on two cores. For about 45, pass
`--train 400 --enlarged 300 --test 150 --longest 320 --problems 104`.
"""

import json
import random
import re
from dataclasses import asdict, replace

from benchmarks.teaching import (
    report_answers,
    report_seconds,
    share,
    shared_flags,
    solve,
    timed,
    write,
)
from midstream.evals.tasks import read_tasks
from midstream.models import load_model
from midstream.train.examples import read_examples
from midstream.train.taught.manifest import WEIGHTS, Manifest, TaughtTool
from midstream.train.taught.text import Use, with_calls

ARMS = ("toolkens", "prompted", "no tools")
SIGNS = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/"}
# Constructed. As the shortest examples of their tools, they become the prompt.
WORKED = [
    ("Al had 31 pens and lost 7. How many are left?", "He has 31 - 7 = <<31-7=24>>24.\n#### 24"),
    ("A box holds 12 eggs. How many do 6 hold?", "They hold 12 * 6 = <<12*6=72>>72.\n#### 72"),
    ("Jo has 25 nuts and gets 18. How many now?", "She has 25 + 18 = <<25+18=43>>43.\n#### 43"),
    ("4 boys share 52 figs. How many for each?", "Each gets 52 / 4 = <<52/4=13>>13.\n#### 13"),
]


def short_examples(path, count, longest, seed):
    found = [each for each in read_examples(path) if each.uses and len(each.text) <= longest]
    random.Random(seed).shuffle(found)
    return found[:count]


def large_sum(sign, chance):
    """Two operands and their result."""
    big, small = chance.randrange(10**5, 10**6), chance.randrange(10**4, 10**5)
    x, y = chance.randrange(1000, 10**4), chance.randrange(100, 1000)
    return {
        "+": (big, small, big + small),
        "-": (big, small, big - small),
        "*": (x, y, x * y),
        "/": (x * y, y, x),
    }[sign]


def renumbered(text, larger):
    return re.sub(r"\d+(?:[.,]\d+)*", lambda number: str(larger.get(number[0], number[0])), text)


def enlarged_first_steps(examples, seed):
    """Solutions cut after their first calculation, whose two numbers are enlarged throughout."""
    chance, groups = random.Random(seed), {tool: [] for tool in SIGNS}
    for example in examples:
        match example.answer:
            case [str(before), Use(tool, {"numbers": [a, b]}), str(after), *_] if a != b:
                said = re.findall(r"\d+(?:[.,]\d+)*", before)
                if said != [str(a), str(b)] or not all(each in example.question for each in said):
                    continue
                *numbers, result = large_sum(SIGNS[tool], chance)
                larger = dict(zip(said, numbers, strict=True))
                use = Use(tool, {"numbers": numbers}, str(result))
                answer = renumbered(before, larger), use, after.partition("\n")[0]
                question = renumbered(example.question, larger)
                groups[tool].append(replace(example, question=question, answer=answer))
    return in_turn(groups)


def in_turn(groups):
    return [each for four in zip(*groups.values(), strict=False) for each in four]


def large_problems(path, seed):
    """Those whose text has just the two numbers of their equation, a quarter for each operation."""
    chance, groups = random.Random(seed), {sign: [] for sign in SIGNS.values()}
    for task, row in zip(read_tasks(path), json.loads(path.read_text()), strict=True):
        step = re.fullmatch(r"\( (\d+)\.0 (\S) (\d+)\.0 \)", row["Equation"])
        if not step or step[1] == step[3]:
            continue
        if sorted(re.findall(r"\d+", task.task)) != sorted(step.group(1, 3)):
            continue
        a, b, answer = large_sum(step[2], chance)
        text = renumbered(task.task, {step[1]: a, step[3]: b})
        groups[step[2]].append(replace(task, task=text, answer=answer))
    for group in groups.values():
        chance.shuffle(group)
    return in_turn(groups)


def train(options):
    from midstream.train.rows import score
    from midstream.train.states import Reader
    from midstream.train.student import Student
    from midstream.train.taught.scores import read_rows
    from midstream.train.toolken import train_toolken

    out, folder = options.out, options.out / "toolkens"
    longest, seed = options.longest, options.seed
    write(out / "worked.jsonl", ({"question": q, "answer": a} for q, a in WORKED))
    worked = [*read_examples(out / "worked.jsonl")]
    examples = short_examples(options.gsm8k / "train.jsonl", options.train, longest, seed)
    others = sorted(read_examples(options.gsm8k / "train.jsonl"), key=lambda each: len(each.text))
    large = enlarged_first_steps([each for each in others if each not in examples], seed)
    examples += large[: options.enlarged]
    test = short_examples(options.gsm8k / "test.jsonl", options.test, longest, seed)
    with timed(out) as report:
        student = Student(options.model, report)
        every = [*worked, *examples]
        train_toolken(student, every, folder, seed=seed, retrain=True, report=report)
        manifest = Manifest.read(folder)
        reader = Reader(student, manifest.prompt, [tool.name for tool in manifest.tools], folder)
        states = reader.states(test, "Reading the test examples", report)
    rows, biases = read_rows(folder, manifest.tools), [tool.bias for tool in manifest.tools]
    calls = asdict(score(rows.to(student.device), biases, states))
    write_prompted(out / "prompted", student, worked)
    sizes = {"train": len(examples), "test": len(test), "tokens": len(states.labels)}
    (out / "calls.json").write_text(json.dumps(calls | sizes | {"bias": biases[0]}))


def write_prompted(folder, student, worked):
    """The untrained model, shown the calls spelled out. It calls when `[` is its first choice."""
    tools = tuple(TaughtTool(name, ("numbers",), built_in=True) for name in SIGNS)
    repeated = (
        [part for p in each.pieces for part in ((p, f" {p.result}") if isinstance(p, Use) else [p])]
        for each in worked
    )
    folder.mkdir(exist_ok=True)
    (folder / WEIGHTS).unlink(missing_ok=True)
    (folder / WEIGHTS).symlink_to(student.folder)
    prompt = "".join(f"{with_calls(pieces, tools)}\n\n" for pieces in repeated)
    Manifest("toolformer", student.base, tools, prompt).write(folder)


def report(out):
    if (out / "calls.json").exists():
        calls = json.loads((out / "calls.json").read_text())
        print("Trained on {train} solutions, 15% of which chose the bias, {bias}.".format(**calls))
        print("Calls at the {tokens} tokens of {test} held-out solutions:".format(**calls))
        print(f"  precision: {share(calls['right'], calls['made'])}")
        print(f"  recall: {share(calls['right'], calls['wanted'])}")
    print("Constructed one-step problems with large numbers:")
    report_answers(out, ARMS)
    report_seconds(out)


def main():
    parser = shared_flags(__doc__, "local:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--train", type=int, default=80)
    parser.add_argument("--enlarged", type=int, default=80)
    parser.add_argument("--test", type=int, default=40)
    parser.add_argument("--longest", type=int, default=260, help="characters in an example")
    parser.add_argument("--problems", type=int, default=32)
    options = parser.parse_args()
    out = options.out
    if not options.report:
        out.mkdir(parents=True, exist_ok=True)
        if not (out / "calls.json").exists():
            train(options)
        base = (out / "prompted" / WEIGHTS).resolve()  # By one name, the weights load once.
        models = (
            load_model(f"local:{out / 'toolkens'}", base=base),
            load_model(f"local:{out / 'prompted'}", call_rank=1, max_calls=4),
            load_model(f"local:{out / 'toolkens'}", base=base, max_calls=0),
        )
        tasks = large_problems(options.svamp, options.seed)[: options.problems]
        solve(dict(zip(ARMS, models, strict=True)), tasks, out, reply_tokens=80)
    report(out)


if __name__ == "__main__":
    main()
