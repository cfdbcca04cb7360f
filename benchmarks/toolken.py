"""Do toolkens choose among many tools better than search or a list in the prompt?

    python -m benchmarks.toolken BFCL_DIR

The queries are the turns of BFCL's multi-turn tasks that call one tool, `cd` aside. A tool takes
part if it has seven. Only the choice is scored, not the arguments. BFCL has no results, so in an
example the tool's name stands for one.
"""

import ast
import asyncio
import random
from collections import defaultdict
from contextlib import aclosing
from pathlib import Path

from benchmarks.arms import read_lines, shared_flags
from benchmarks.retrieval import as_tool
from midstream.messages import Message, Text, Usage
from midstream.models import Request, load_model
from midstream.search.functions import ToolSearch
from midstream.search.index import Entry, Index
from midstream.tools.toolset import ToolSet
from midstream.train import silent
from midstream.train.examples import Example
from midstream.train.taught.text import Use

ARMS = ("bm25", "nearest example", "list", "toolkens")
TAUGHT, TESTED = range(5, 11), range(2, 5)
"""Queries of each tool."""
SHOWN = 4
"""Examples in a prompt, as in that of the toolkens."""


def split(folder):
    """The examples to learn from and those to test on."""
    answers = read_lines(folder / "multi_turn_base.answers.jsonl")
    turns = defaultdict(dict)
    for task, answer in zip(read_lines(folder / "multi_turn_base.jsonl"), answers, strict=True):
        for number, calls in enumerate(answer["ground_truth"]):
            names = {ast.parse(call, mode="eval").body.func.id for call in calls} - {"cd"}
            if len(names) == 1:
                query = task["question"][number][-1]["content"]
                turns[names.pop()][query] = f"{task['id']}:{number}"
    chance, train, test = random.Random(0), [], []
    for name, queries in sorted(turns.items()):
        answer = "I will use ", Use(name, {}, name)
        examples = [Example(id, query, answer) for query, id in queries.items()]
        chance.shuffle(examples)
        if (held := min(len(examples) - TAUGHT[0], TESTED[-1])) in TESTED:
            test += examples[:held]
            train += examples[held:][: TAUGHT[-1]]
    return train, test


def wanted(example):
    return example.uses[0].tool


def by_bm25(options, train, test, functions):
    tools = ToolSet(map(as_tool, functions))
    index = ToolSearch(tools, [*tools], ()).index
    for example in test:
        yield [tools.get(each.name).name for each in index.search(example.question, 1)], 0


def by_nearest(options, train, test, functions):
    entries = {Entry("", each.question): wanted(each) for each in train}
    index = Index(entries)
    for example in test:
        yield [entries[each] for each in index.search(example.question, 1)], 0


def by_list(options, train, test, functions):
    """The model sees each tool's name and description, and can write only a name."""
    listed = (
        f"`{x['name']}`: {x['description'].rpartition('description: ')[2]}" for x in functions
    )
    system = "\n".join(["Name the one tool that does what the user asks. The tools:", *listed])
    grammar = "start: " + " | ".join(f'"{each["name"]}`"' for each in functions)
    model = load_model(options.model)
    shown = [
        Message(role, (Text(text),))
        for each in random.Random(0).sample(train, SHOWN)
        for role, text in (("user", each.question), ("assistant", f"The tool is `{wanted(each)}`"))
    ]

    async def choose(query):
        request = Request(
            system,
            (*shown, Message("user", (Text(query),))),
            max_tokens=20,
            guide=lambda decode: decode("The tool is `", grammar, None),
        )
        async with aclosing(model.stream(request)) as stream:
            deltas = [delta async for delta in stream]
        usage = [each for each in deltas if isinstance(each, Usage)][-1]
        return ["".join(x for x in deltas if isinstance(x, str)).strip("`")], usage.input_tokens

    with asyncio.Runner() as loop:
        yield from (loop.run(choose(example.question)) for example in test)


def by_toolkens(options, train, test, functions):
    """The best toolken at the place of the call. Like the other arms, it must choose one."""
    from midstream.train.states import Reader
    from midstream.train.student import Student
    from midstream.train.taught.manifest import Manifest
    from midstream.train.taught.scores import read_rows
    from midstream.train.toolken import train_toolken

    student = Student(options.model, silent)
    train_toolken(student, train, options.out, retrain=True)
    manifest = Manifest.read(options.out)
    names, rows = [each.name for each in manifest.tools], read_rows(options.out, manifest.tools)
    reader = Reader(student, manifest.prompt, names, options.out)
    for example in test:
        hidden = reader.states([example], "", silent).hidden[-1].cpu()
        tokens = student.encode(manifest.prompt + "".join(example.pieces[:-1]).rstrip())[0]
        yield [names[(rows @ hidden).argmax()]], len(tokens)


def main():
    parser = shared_flags("toolken", __doc__, "local:HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    train, test = split(options.data)
    described = read_lines(options.data / "multi_turn_functions.jsonl")
    functions = [each for each in described if each["name"] in {*map(wanted, train)}]
    for arm, choices in zip(ARMS, (by_bm25, by_nearest, by_list, by_toolkens), strict=True):
        if left := [each for each in test if each.place not in options.rows.of(arm)]:
            made = choices(options, train, left, functions)
            for example, (chosen, tokens) in zip(left, made, strict=True):
                right = chosen == [wanted(example)]
                options.rows.add(arm, example.place, right=right, prompt_tokens=tokens)
    print(f"{len(functions)} tools, {len(train)} examples")
    options.rows.compare(ARMS, "prompt_tokens")


if __name__ == "__main__":
    main()
