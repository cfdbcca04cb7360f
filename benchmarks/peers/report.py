"""The saved results, as Markdown tables and a chart."""

from statistics import median

from benchmarks.peers.sides import BARE, OURS, PEERS, WAITING

_COSTS = {
    "start": "From a new process to the first step's feedback, s",
    "task": "From a new task to its first step's feedback, ms",
    "whole": "A whole task of one step, ms",
    "step": "An unpaced step, ms",
    "cpu": "Its CPU time in all processes, ms",
    "memory": "Memory of all processes (PSS), MB",
}


def tables(results):
    sides = [OURS, WAITING, *PEERS]
    races = [["Workload", "Limit", *(side.name for side in sides), "Best peer / ours"]]
    for name, race in results.get("races", {}).items():
        cells = [
            _figure(race["times"].get(x.name)) + "*" * bool(race["wrong"].get(x.name))
            for x in sides
        ]
        best = min(_medians(race, PEERS).values())
        steps = f" ({race['steps']} steps)" if race["steps"] > 1 else ""
        ratio = best / median(race["times"][OURS.name])
        races.append([name + steps, f"{race['limit']:.2f}", *cells, f"{ratio:.2f}"])
    sides = [OURS, *PEERS, BARE]
    costs = [["Cost", *(side.name for side in sides)]]
    for name, found in results.get("costs", {}).items():
        costs.append([_COSTS[name], *(_figure(found[side.name]) for side in sides)])
    sizes = [f"{results['sizes'][side.environment]:.0f}" for side in sides[:-1]]
    costs.append(["Installed, MB", *sizes, ""])
    return f"{_table(races)}\n\n* Some step's result differed from CPython's.\n\n{_table(costs)}"


def chart(results, path):
    import matplotlib.pyplot as plt

    races = results.get("races", {})
    figure, axes = plt.subplots(figsize=(8, 1.4 + 0.34 * len(races)), layout="constrained")
    marks = ["o", "o", "s", "D", "^", "x"]
    colours = ["#0b57d0", "#9ec1f7", "#d6336c", "#e599b7", "#e8890c", "#222222"]
    for index, side in enumerate([OURS, WAITING, *PEERS]):
        points = [
            (time / race["limit"], row + 0.09 * (index - 2.5))
            for row, race in enumerate(races.values())
            for time in _medians(race, [side]).values()
        ]
        if points:
            ratios, rows = zip(*points, strict=True)
            axes.scatter(ratios, rows, 30, colours[index], marks[index], label=side.name, zorder=3)
    axes.set_yticks(range(len(races)), list(races))
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 5, 10, 20, 50], ["1×", "2×", "5×", "10×", "20×", "50×"])
    axes.set_xlabel("Time, as a multiple of the limit that the pace allows")
    axes.invert_yaxis()
    axes.grid(color="#e5e5e5")
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=110)


def _medians(race, sides):
    return {x.name: median(race["times"][x.name]) for x in sides if x.name in race["times"]}


def _figure(values):
    """The median, and half of the range."""
    if not values:
        return ""
    digits = 0 if median(values) >= 100 else 2 if max(values) < 10 else 1
    spread = f" ±{(max(values) - min(values)) / 2:.{digits}f}" * (len(values) > 1)
    return f"{median(values):.{digits}f}{spread}"


def _table(rows):
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])
