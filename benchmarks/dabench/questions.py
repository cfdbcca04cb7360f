"""The questions, split by table, and how an answer to one is scored."""

import json
import random
import re
from zlib import crc32

from midstream.evals.tagged import has_tags, tags
from midstream.evals.tasks import read_tasks

NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:e-?\d+)?")


def questions(folder, split):
    """In a fixed random order. A quarter of the tables are for tuning."""
    path = folder / "questions.jsonl"
    levels = {str(x["id"]): x["level"] for x in map(json.loads, path.read_text().splitlines())}
    tasks = read_tasks(path)
    random.Random(0).shuffle(tasks)
    chosen = [x for x in tasks if (crc32(min(x.files).encode()) % 4 == 0) == (split == "tune")]
    return [(task, levels[task.id]) for task in chosen]


def score(answer, expected):
    return {"right": has_tags(answer, expected), "by_value": holds_values(answer, expected)}


def holds_values(answer, expected):
    """Whether each expected value is in the answer, in any format and to any more decimals."""
    text = str(answer).lower()
    numbers = [float(each) for each in NUMBER.findall(text)]

    def holds(value):
        if not NUMBER.fullmatch(value):
            word = re.escape(value.lower().strip("'\" ["))
            return bool(re.search(rf"(?<![\w])(?<!not )(?<!non-){word}(?!\w)", text))
        decimals = len(value.partition(".")[2])
        return any(round(each, decimals) == float(value) for each in numbers)

    return has_tags(answer, expected) or all(map(holds, tags(expected).values()))
