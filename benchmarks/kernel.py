"""The kernel's start, round trip, checkpoint and idle memory, beside a bare interpreter's.

Run: python -m benchmarks.kernel
"""

import asyncio
import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median
from time import perf_counter

from midstream.kernel.client import start_kernel
from midstream.kernel.protocol import Source
from midstream.kernel.sandbox import Sandbox
from midstream.limits import Limits

STARTS, STATEMENTS = 15, 200
BARE = "import sys\nprint()\nfor line in sys.stdin: exec(line); print()"


class Quiet:
    """A host with no tools."""

    def output(self, statement: str, text: str) -> None:
        pass


def descendants(pid: str = "self") -> list[str]:
    files = Path(f"/proc/{pid}/task").glob("*/children")
    children = [child for file in files for child in file.read_text().split()]
    return children + [pid for child in children for pid in descendants(child)]


def megabytes(field: str) -> float:
    """Summed over every process that we started. `Pss` counts a shared page once."""
    rollups = [Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in descendants()]
    return sum(int(text.split(f"\n{field}:")[1].split()[0]) for text in rollups) / 1024


async def milliseconds(action: Callable[[], Awaitable[object]]) -> float:
    began = perf_counter()
    await action()
    return (perf_counter() - began) * 1000


async def idle_memory() -> dict[str, float]:
    if sys.platform != "linux":
        return {}
    return {f"idle {field.upper()}, MB": megabytes(field) for field in ("Pss", "Rss")}


async def bare() -> dict[str, float]:
    began = perf_counter()
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-u", "-c", BARE, stdin=-1, stdout=-1
    )
    await process.stdout.readline()
    figures = {"start, ms": (perf_counter() - began) * 1000}

    async def run() -> None:
        process.stdin.write(b"x = 1\n")
        await process.stdout.readline()

    figures["round trip, ms"] = median([await milliseconds(run) for _ in range(STATEMENTS)])
    figures |= await idle_memory()
    await process.communicate(b"")
    return figures


async def sandboxed(workspace: Path) -> dict[str, float]:
    began = perf_counter()
    kernel = await start_kernel(workspace, Sandbox(), Limits(), print)
    figures = {"start, ms": (perf_counter() - began) * 1000}
    block = await kernel.open("python", [], Quiet())
    source = Source("s", "x = 1")
    trips = [await milliseconds(lambda: block.run(source)) for _ in range(STATEMENTS)]
    await block.close()
    figures["round trip, ms"] = median(trips)
    figures["checkpoint, ms"] = await milliseconds(kernel.checkpoint)
    figures |= await idle_memory()
    await kernel.close()
    return figures


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        runs = [(await sandboxed(Path(folder)), await bare()) for _ in range(STARTS)]
    print(f"{f'Median of {STARTS}':18}{'kernel':>9}{'bare':>9}{'ratio':>8}")
    for name in runs[0][0]:
        ours = median(run[0][name] for run in runs)
        row = f"{name:18}{ours:9.2f}"
        if name in runs[0][1]:
            theirs = median(run[1][name] for run in runs)
            row += f"{theirs:9.2f}{ours / theirs:8.1f}"
        print(row)


if __name__ == "__main__":
    asyncio.run(main())
