"""Whether docs help a real model to name the right functions: none, retrieved and oracle.

python -m benchmarks.docprompting MODEL CONALA_DIR --out DIR [--n N] [--embeddings MODEL] [--report]

The model writes one line of Python for each query. The docs are chosen and laid out as an agent's
are, but the code is not run, as the queries' variables do not exist. An item's score is the share
of the reference's function and attribute names that the line has too.
"""

import argparse
import asyncio
import json
import random
import re
from contextlib import aclosing
from pathlib import Path
from statistics import mean

from benchmarks.retrieval import conala, read_lines
from midstream.evals.statistics import paired
from midstream.messages import Message, Text
from midstream.models import load_model
from midstream.models.protocol import Model, Request
from midstream.search.functions import DocSearch
from midstream.util.templates import template

ARMS = ("none", "retrieved", "oracle")
REPLY_TOKENS = 40
SYSTEM = "Answer each task with one line of Python and nothing else."
EXAMPLES = (
    "Task: round the number `x` up",
    "math.ceil(x)",
    f"{template('found_docs')}\nshutil.copy(src, dst):\n    Copy a file.\n"
    "os.link(src, dst):\n    Make a hard link.\n\nTask: copy the file `a` to `b`",
    "shutil.copy(a, b)",
)


def names(code: str) -> set[str]:
    bare = re.sub(r"""'[^'\n]*'|"[^"\n]*"|#.*""", "''", code)
    return {*re.findall(r"(\w+)\(", bare), *re.findall(r"\.([A-Za-z_]\w*)", bare)} - {"print"}


async def write(model: Model, docs: str, task: str) -> str:
    briefing = docs and f"{template('found_docs')}\n{docs}\n\n"
    turns = [*EXAMPLES, f"{briefing}Task: {task}"]
    messages = (Message(("user", "assistant")[n % 2], (Text(t),)) for n, t in enumerate(turns))
    async with aclosing(model.stream(Request(SYSTEM, (*messages,), (), REPLY_TOKENS))) as deltas:
        return "".join([delta async for delta in deltas if isinstance(delta, str)])


async def run(arguments: argparse.Namespace, saved: Path) -> None:
    pool, queries = conala(arguments.conala, arguments.split)
    queries = [query for query in queries if names(query["cmd"])]
    random.Random(0).shuffle(queries)
    search, model = DocSearch(pool.values()), load_model(arguments.model)
    await search.get_ready(arguments.embeddings, print)
    for query in queries[len(read_lines(saved)) : arguments.n]:
        oracle = [pool[doc] for doc in dict.fromkeys(query["oracle_man"])]
        docs = ["", search.for_task(query["nl"]), search.written(oracle)]
        lines = {arm: await write(model, d, query["nl"]) for arm, d in zip(ARMS, docs, strict=True)}
        with saved.open("a", encoding="utf-8") as file:
            print(
                json.dumps({"id": query["question_id"], "reference": query["cmd"]} | lines),
                file=file,
            )
    await model.aclose()


def report(saved: Path) -> None:
    rows = read_lines(saved)
    print(f"n = {len(rows)}: function-name recall, and the difference from no docs (95% interval)")
    wanted = [names(row["reference"]) for row in rows]
    scores = {
        arm: [
            len(want & names(row[arm])) / len(want) for row, want in zip(rows, wanted, strict=True)
        ]
        for arm in ARMS
    }
    for arm in ARMS if rows else ():
        gain = paired(scores["none"], scores[arm])
        against = f"{gain.difference:+.3f} ({gain.low:+.3f} to {gain.high:+.3f}), p = {gain.p:.3f}"
        print(f"{arm:10} {mean(scores[arm]):.3f}  {against * (arm != 'none')}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("conala", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--n", type=int, default=100)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--embeddings", metavar="MODEL")
    parser.add_argument("--report", action="store_true")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    (saved := arguments.out / "items.jsonl").touch()
    if not arguments.report:
        asyncio.run(run(arguments, saved))
    report(saved)


if __name__ == "__main__":
    main()
