"""How often search finds the right tools, how fast, and how large the prompt is.

python -m benchmarks.retrieval BFCL_DIR [--embeddings MODEL]

BFCL_DIR holds the Berkeley Function Calling Leaderboard's files, whose tools make one pool.
"""

import argparse
import asyncio
import json
import re
import statistics
import tempfile
import time
import timeit
from dataclasses import asdict
from functools import partial
from itertools import cycle, islice
from pathlib import Path

from benchmarks.arms import read_lines, rows_flag, write_lines
from midstream import Agent, Limits, Tool
from midstream.models import ScriptedModel
from midstream.search.functions import ToolSearch
from midstream.search.index import Index
from midstream.tools.toolset import ToolSet

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
RANKS = (1, 5, 10)
TYPES = {"dict": "object", "float": "number", "tuple": "array"}

Queries = list[tuple[str, set[str]]]
"""Each with the names that should be found."""


def as_tool(function: dict, name: str = "") -> Tool:
    def mend(value: dict) -> dict:
        if value.get("type") == "any":
            del value["type"]
        elif isinstance(value.get("type"), str):
            value["type"] = TYPES.get(value["type"], value["type"])
        return value

    parameters = json.loads(json.dumps(function["parameters"]), object_hook=mend)
    name, about = name or function["name"], function["description"]
    return Tool(lambda **_: 0, name=name, description=about, parameters=parameters, read_only=True)


def bfcl(folder: Path) -> tuple[list[dict], dict[str, Queries]]:
    """Of the functions that share a name, the pool has the first."""
    functions = {each["name"]: each for each in read_lines(folder / "multi_turn_functions.jsonl")}
    sets: dict[str, Queries] = {}
    for name in ("simple_python", "multiple", "multi_turn_base"):
        answers = {a["id"]: a["ground_truth"] for a in read_lines(folder / f"{name}.answers.jsonl")}
        sets[name] = []
        for task in read_lines(folder / f"{name}.jsonl"):
            for function in task.get("function", ()):
                functions.setdefault(function["name"], function)
            for turn, calls in zip(task["question"], answers[task["id"]], strict=True):
                if wanted := {re.match(r"[\w.]+", call)[0] for call in calls}:
                    sets[name].append((turn[-1]["content"], wanted))
    return list(functions.values()), sets


def recalls(label: str, index: Index, queries: Queries, key) -> list[list[int]]:
    """For each query, the right tools: in all, and among the best 1, 5 and 10."""
    index.search("first", 1)
    outcomes, seconds = [], []
    for query, wanted in queries:
        began = time.perf_counter()
        found = index.search(query, 10)
        seconds.append(time.perf_counter() - began)
        outcomes.append([len(wanted), *(len(wanted & {*map(key, found[:k])}) for k in RANKS)])
    at = {k: [each[place] / each[0] for each in outcomes] for place, k in enumerate(RANKS, 1)}
    margin = 1.96 * statistics.stdev(at[10]) / len(queries) ** 0.5
    figures = "  ".join(f"@{k} {statistics.mean(values):.3f}" for k, values in at.items())
    print(f"{label:42} n={len(queries):<4} {figures} ±{margin:.3f}  {milliseconds(seconds)}")
    return outcomes


def milliseconds(seconds: list[float]) -> str:
    slow = statistics.quantiles(seconds, n=20)[-1]
    return f"median {1000 * statistics.median(seconds):.1f} ms, p95 {1000 * slow:.1f} ms"


def tools_recall(functions: list[dict], sets: dict[str, Queries], embeddings: str | None):
    tools = ToolSet(map(as_tool, functions))
    search = ToolSearch(tools, [*tools], ())
    print(f"BFCL: recall among {len(tools):,} tools")
    for model in dict.fromkeys([None, embeddings]):
        index = Index(search.index.entries, model)
        for name, queries in sets.items():
            arm = "embeddings" if model else "bm25"
            outcomes = recalls(f"{name}, {arm}", index, queries, lambda x: tools.get(x.name).name)
            yield {"arm": arm, "id": name, "outcomes": outcomes}


def thousand(functions: list[dict]) -> list[Tool]:
    """The pool, made up to 1,000 with renamed copies."""
    return [
        as_tool(function, function["name"] + "_v2" * (number // len(functions)))
        for number, function in enumerate(islice(cycle(functions), 1000))
    ]


async def prompt_sizes(tools: list[Tool], tasks: list[str], workspace: str) -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(TOKENIZER, "tokenizer.json"))

    async def first_request(task: str, **options: object) -> int:
        model = ScriptedModel("Done.")
        await Agent(model, tools=tools, workspace=workspace, log=False, **options).arun(task)
        request = model.requests[0]
        specs = json.dumps([asdict(spec) for spec in request.tools])
        return len(tokenizer.encode(request.system + specs + request.messages[0].text))

    search = ToolSearch(ToolSet(tools), tools, ())
    longest = sorted(tasks, key=lambda task: len(tokenizer.encode(search.for_task(task) + task)))
    print(f"1,000 tools: tokens in the first request, task included, over {len(tasks):,} tasks")
    for options in ({"protocol": "fence"}, {"protocol": "native"}, {"code": False}):
        median = await first_request(longest[len(longest) // 2], **options)
        most = await first_request(longest[-1], **options)
        print(f"{options!s:26} median {median:,}  most {most:,}")
    listed = await first_request(longest[len(longest) // 2], limits=Limits(listed_tools=1000))
    print(f"{'all listed, under fence':26} median {listed:,}")
    seconds = [timeit.timeit(partial(search, task), number=1) for task in tasks]
    print(f"search_tools, with its text written: {milliseconds(seconds)}")


async def delays(tools: list[Tool], workspace: str) -> None:
    """Medians, once the first conversation of the process has built the index."""
    for count in (10, len(tools)):
        agent = Agent(ScriptedModel(), tools=tools[:count], workspace=workspace, log=False)
        opens, blocks = [], []
        for _ in range(5):
            began = time.perf_counter()
            async with agent.conversation() as chat:
                opens.append(time.perf_counter() - began)
                for _ in range(5):
                    began = time.perf_counter()
                    async for _ in chat.execute("n = 1", remember=False):
                        pass
                    blocks.append(time.perf_counter() - began)
        opening, block = (1000 * statistics.median(each) for each in (opens, blocks))
        print(f"{count:,} tools: {opening:.0f} ms to open a conversation, {block:.0f} ms a block")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bfcl", type=Path)
    parser.add_argument("--embeddings", metavar="MODEL")
    rows_flag(parser, "retrieval", Path)
    arguments = parser.parse_args()
    functions, sets = bfcl(arguments.bfcl)
    write_lines(arguments.rows, tools_recall(functions, sets, arguments.embeddings))
    tools, tasks = thousand(functions), [task for each in sets.values() for task, _ in each]
    with tempfile.TemporaryDirectory() as workspace:
        asyncio.run(prompt_sizes(tools, tasks, workspace))
        asyncio.run(delays(tools, workspace))


if __name__ == "__main__":
    main()
