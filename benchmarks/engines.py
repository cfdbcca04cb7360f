"""How fast each local engine reads and writes, and its memory. Each runs in a process of its own.

python -m benchmarks.engines [MODEL]
"""

import asyncio
import json
import subprocess
import sys
import time

import psutil

from midstream.messages import Message, Text, Usage
from midstream.models import Request, load_model
from midstream.models.default import DEFAULT_MODEL
from midstream.util.templates import template

ENGINES = {
    "transformers": {"engine": "transformers"},
    "llama.cpp": {"prompt_lookup": False},
    "llama.cpp, with prompt lookup": {"prompt_lookup": True},
}
TASK = """In orders.csv, find the mean and median of net_amount for paid and refunded orders.
Answer in the form <paid_mean: x> <paid_median: x> <refunded_mean: x> <refunded_median: x>.

orders.csv has 900 rows. Its columns, with a value:
{'order_id': 1, 'order_status': 'paid', 'net_amount': 12.5}"""


async def measure(name, engine):
    model, limit = load_model(name, **ENGINES[engine]), 30 if engine == "transformers" else 200
    hello = Request("", (Message("user", (Text("Hi"),)),), max_tokens=1)
    async for _ in model.stream(hello):
        pass
    system = f"{template('fence')}\n\n{template('examples_form')}"
    began, first = time.monotonic(), None
    async for delta in model.stream(Request(system, (Message("user", (Text(TASK),)),), (), limit)):
        if isinstance(delta, Usage):
            usage = delta
        elif isinstance(delta, str) and delta:
            first = first or time.monotonic()
    wrote, processes = time.monotonic() - first, [psutil.Process(), *psutil.Process().children()]
    return {
        "prompt tokens/s": round((usage.input_tokens - usage.cached_tokens) / (first - began), 1),
        "written tokens/s": round((usage.output_tokens - 1) / wrote, 1),
        "GB": round(sum(each.memory_info().rss for each in processes) / 1e9, 1),
    }


if __name__ == "__main__":
    name = sys.argv[1] if sys.argv[1:] else DEFAULT_MODEL
    if sys.argv[2:]:
        print(sys.argv[2], json.dumps(asyncio.run(measure(name, sys.argv[2]))))
    else:
        for engine in ENGINES:
            subprocess.run([sys.executable, "-m", "benchmarks.engines", name, engine], check=True)
