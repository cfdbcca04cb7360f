"""Holds call repair to the reference calls of the Berkeley Function Calling Leaderboard.

Run as `python -m benchmarks.repair PATH`. The folder holds, from the PyPI package bfcl-eval,
simple_python, multiple and multi_turn_base as NAME.jsonl and NAME.answers.jsonl, and the
multi-turn schemas as multi_turn_functions.jsonl. The manglings are constructed.
"""

import argparse
import ast
import json
import random
import sys
import time
from collections import Counter
from pathlib import Path

from jsonschema import Draft202012Validator

from midstream.tools.repair import Ready, repair_call
from midstream.tools.tool import Tool
from midstream.tools.toolset import ToolSet
from tests.tools.manglings import MANGLINGS, Sent, cuts, exact, mangle, outcome

TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": None}


def rows(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines() if line]


def json_schema(schema):
    """BFCL writes Python's names for types."""
    made = dict(schema, type=TYPES.get(schema.get("type"), schema.get("type")))
    if made["type"] is None:
        del made["type"]
    if "properties" in made:
        made["properties"] = {key: json_schema(each) for key, each in made["properties"].items()}
    if isinstance(made.get("items"), dict):
        made["items"] = json_schema(made["items"])
    return made


def toolset(functions):
    return ToolSet(
        Tool(dict, name=each["name"], parameters=json_schema(each["parameters"]))
        for each in functions
    )


def first_choice(value):
    """An answer lists the values accepted for each key, where "" means that it may be left out."""
    if isinstance(value, list):
        return [first_choice(each) for each in value]
    if not isinstance(value, dict):
        return value
    listed = {key: each if isinstance(each, list) else [each] for key, each in value.items()}
    given = {key: [one for one in each if one != ""] for key, each in listed.items()}
    return {key: first_choice(each[0]) for key, each in given.items() if each}


def reference_calls(folder):
    """Each call's tools, name and arguments."""
    for part in ("simple_python", "multiple"):
        tasks = {task["id"]: task for task in rows(folder / f"{part}.jsonl")}
        for answer in rows(folder / f"{part}.answers.jsonl"):
            tools = toolset(tasks[answer["id"]]["function"])
            for call in answer["ground_truth"]:
                for name, arguments in call.items():
                    yield tools, name, first_choice(arguments)
    tools = toolset(rows(folder / "multi_turn_functions.jsonl"))
    for answer in rows(folder / "multi_turn_base.answers.jsonl"):
        for source in (source for turn in answer["ground_truth"] for source in turn):
            call = ast.parse(source, mode="eval").body
            keys = tools.get(call.func.id).parameters["properties"]
            given = dict(zip(keys, call.args, strict=False))
            given |= {each.arg: each.value for each in call.keywords}
            arguments = {key: ast.literal_eval(node) for key, node in given.items()}
            yield tools, call.func.id, json.loads(json.dumps(arguments))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of BFCL files")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    tried, passed = Counter(), Counter()
    total, seconds = 0, 0.0

    def record(row, ok, sent):
        tried[row] += 1
        passed[row] += ok
        if not ok and tried[row] - passed[row] <= 3:
            print(f"failed, {row}: {sent}", file=sys.stderr)

    for tools, name, arguments in reference_calls(options.data):
        total += 1
        tool = next(each for each in tools if each.name == name)
        if not Draft202012Validator(tool.parameters).is_valid(arguments):
            continue
        call = Sent(tools.alias(tool), arguments, tool.parameters)
        expected = exact([[name, arguments]])
        started = time.process_time()
        mended = repair_call(call.name, call.text, tools)
        seconds += time.process_time() - started
        record("unchanged", outcome(mended) == expected and not mended.repairs, call.text)
        for kinds in [*([kind] for kind in MANGLINGS), rng.sample(list(MANGLINGS), 3)]:
            if sent := mangle(call, kinds, rng):
                same = outcome(repair_call(sent.name, sent.text, tools)) == expected
                record(kinds[0] if len(kinds) == 1 else "up to three at once", same, sent.text)
        for sent_name, text in cuts(call):
            members = repair_call(sent_name, text, tools).members
            record("cut, and not run", not any(isinstance(m, Ready) for m in members), text)

    print(f"{tried['unchanged']} of {total} reference calls fit their schema.")
    for row in ["unchanged", *MANGLINGS, "up to three at once", "cut, and not run"]:
        print(f"{row:<24}{passed[row]:>8} of {tried[row]}")
    print(f"A valid call takes {seconds / tried['unchanged'] * 1e6:.0f} µs of CPU.")
    sys.exit(passed != tried)


if __name__ == "__main__":
    main()
