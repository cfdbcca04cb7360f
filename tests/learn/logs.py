"""Constructed message logs."""

import json

from midstream.learn.message_logs import read_runs
from midstream.learn.mining import mine
from midstream.learn.source import write
from midstream.learn.tape import Recording


def conversation(*turns):
    """A turn is what the person said, or a call as `(tool, arguments, result)`."""
    messages = [{"role": "system", "content": "Help."}]
    for number, turn in enumerate(turns):
        if isinstance(turn, str):
            messages.append({"role": "user", "content": turn})
            continue
        name, arguments, result = turn
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"c{number}", "type": "function", "function": function}
        text = result if isinstance(result, str) else json.dumps(result)
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": f"c{number}", "content": text},
        ]
    return messages


def user(n, orders=2):
    ids = [f"o{n}{letter}" for letter in "abcdef"[:orders]]
    return "get_user", {"name": f"u{n}"}, {"email": f"u{n}@x.test", "orders": ids}


def order(id):
    return "get_order", {"id": id}, {"id": id, "items": [{"sku": f"{id}-1"}, {"sku": f"{id}-2"}]}


def orders_of(n, count=2):
    return [f"I am u{n}.", user(n, count), *map(order, user(n, count)[2]["orders"])]


def recording(folder, runs):
    path = folder / "log.json"
    path.write_text(json.dumps([conversation(*turns) for turns in runs]))
    read = read_runs(path)
    return Recording(read, {c.tool for run in read for c in run.calls if c.tool[:4] == "get_"})


def learned(recorded):
    return write(mine(recorded, 3), recorded.reads, recorded.stand_ins)
