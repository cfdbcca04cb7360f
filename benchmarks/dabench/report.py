"""Each arm beside Midstream with every aid, on the questions that both have had."""

from itertools import groupby

from midstream.evals.statistics import paired

SCORES = "right", "by_value"


def report(rows):
    base = {row["id"]: row for row in rows if row["arm"] == "midstream"}
    for (split, arm), group in groupby(sorted(rows, key=_arm), _arm):
        own = [row for row in group if row["id"] in base]
        ours = [base[row["id"]] for row in own]
        print(f"{arm}, on {len(own)} {split} questions: {_totals(own)}")
        if own and arm != "midstream":
            print(f"  with every aid: {_totals(ours)}")
            for score in SCORES:
                gain = paired(*([row[score] for row in each] for each in (own, ours)))
                interval = f"{gain.low:+.0%} to {gain.high:+.0%}"
                print(f"  {score}: {gain.difference:+.0%} ({interval}), p = {gain.p:.3f}")


def _arm(row):
    return row["split"], row["arm"]


def _totals(rows):
    sums = {key: sum(row[key] for row in rows) for key in (*SCORES, "made_up", "steps", "tokens")}
    if sums["right"] and all(row["seconds"] for row in rows):
        sums["seconds for a right answer"] = round(sum(x["seconds"] for x in rows) / sums["right"])
    return ", ".join(f"{key} {value}" for key, value in sums.items())
