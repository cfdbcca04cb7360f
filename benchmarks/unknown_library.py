"""Whether docs help a real model with a library that it cannot know. Its code is run.

    python -m benchmarks.unknown_library [--model NAME] [--split dev] [--arms ARM ...] [--show]

The library and the tasks are constructed and model-written. Some tasks need no library, to show
what docs cost where they cannot help. The docs also hold four modules of the standard library.
`--scores` prints the reranker's logits, from which its threshold was chosen on the dev split.
"""

import argparse
import asyncio
import json
import time
from pathlib import Path
from statistics import fmean

from midstream import Agent, Limits
from midstream.evals.answers import matches
from midstream.evals.statistics import paired
from midstream.evals.workspace import folder_with
from midstream.models import ScriptedModel, load_model
from midstream.models.default import DEFAULT_MODEL
from midstream.search.reranker import USUAL_RERANKER

DOCS = ("quay", "statistics", "itertools", "textwrap", "calendar")
ARMS = {"none": {}, "bm25": {"docs": DOCS}, "reranked": {"docs": DOCS, "reranker": USUAL_RERANKER}}
FUNCTIONS = [
    ("berth_levy(length)", "The fee for mooring a boat of this length in metres, for one night."),
    ("pilot_rate(tonnage)", "What a harbour pilot charges to guide in a ship of this tonnage."),
    ("tow_quote(miles)", "The price of a tug for a tow of this many nautical miles."),
    ("keel_margin(draught)", "The least safe depth of water for a vessel with this draught."),
    ("lift_window(boxes)", "The minutes that a crane needs to unload this many containers."),
    ("bunker_need(hours)", "The litres of diesel that a ferry burns in this many hours."),
    ("watch_size(passengers)", "How many crew the law requires for this many passengers."),
    ("rode_scope(depth)", "How much anchor chain to let out in water of this depth."),
    ("demurrage(days)", "The penalty for leaving cargo on the dock this many days too long."),
    ("reefer_draw(units)", "The electric power used by this many refrigerated containers."),
    ("hull_cover(area)", "The litres of antifouling paint for a hull of this area."),
    ("lock_cycle(rise)", "The seconds that the canal lock takes to fill, for this rise in level."),
    ("ballast_for(cargo)", "The tonnes of water to pump out after loading this weight of cargo."),
    ("fender_count(length)", "How many fenders to hang on a yacht of this length."),
    ("haul_out(weight)", "The cost of lifting a boat of this weight onto dry land for winter."),
    ("ice_order(catch)", "The kilograms of ice that keep this weight of fish fresh."),
    ("beam_reach(height)", "How far away a lighthouse of this height can be seen."),
    ("silt_load(months)", "The volume of mud to dredge from the channel after this many months."),
    ("duty_band(value)", "The customs tax on imported goods of this value."),
    ("raft_count(people)", "How many life rafts must be aboard for this many people."),
    ("slop_charge(litres)", "The charge for disposing of this much oily waste."),
    ("warp_gauge(tonnes)", "The thickness of mooring rope for a ship of this displacement."),
]
QUESTIONS = [
    "What does a {} metre boat pay to moor overnight?",
    "How much does a pilot cost for a ship of {} tons?",
    "Get the price of being towed {} miles.",
    "How deep must the water be for a draught of {}?",
    "How long will it take to unload {} containers?",
    "How much fuel does the ferry use in {} hours?",
    "How big a crew is needed to carry {} passengers?",
    "How much chain should we drop when anchoring at a depth of {}?",
    "Our cargo stayed {} days too long. What is the fine?",
    "How much electricity do {} refrigerated containers use?",
    "How much paint does a hull with an area of {} need?",
    "How long does the lock take to fill when the rise is {}?",
    "We loaded {} tonnes. How much water must be pumped out?",
    "How many fenders does a {} metre yacht need?",
    "What does it cost to store a boat weighing {} ashore for the winter?",
    "How much ice do we need for {} kilograms of fish?",
    "From what distance is a lighthouse {} metres tall visible?",
    "How much must be dredged after {} months?",
    "What is the import tax on goods worth {}?",
    "How many life rafts do {} people need?",
    "What do we pay to get rid of {} litres of waste oil?",
    "How thick must the rope be to tie up a ship of {} tonnes?",
]
PLAIN = [
    ("What is the sum of the first 40 odd numbers?", 1600),
    ("How many letters are in the longest word of 'a boat pays its mooring'?", 7),
    ("A tank holds 90 litres and loses 4 an hour. How many are left after 7 hours?", 62),
    ("What is the largest prime below 500?", 499),
    ("How many digits does 2 to the power of 70 have?", 22),
    ("A ship sails 18 miles an hour. How many miles does it cover in 150 minutes?", 45),
    ("How many vowels are in 'refrigerated containers'?", 9),
    ("What is the range of the numbers 14, 3, 27 and 9?", 24),
    ("A crew of 12 shares a fee of 900 equally. How much does each get?", 75),
    ("How many multiples of 7 lie between 1 and 300?", 42),
    ("What is the product of the digits of 4729?", 504),
    ("How many days are there from 3 March 2021 to 9 April 2021?", 37),
]


def value(number, given):
    return (number + 3) * given + 17 * number + 5


def library():
    return "\n\n".join(
        f'def {head}:\n    """{about}"""\n'
        f"    return {value(n, 1) - value(n, 0)} * {head.partition('(')[2][:-1]} + {value(n, 0)}\n"
        for n, (head, about) in enumerate(FUNCTIONS)
    )


def tasks(split):
    """Each task's id, its words and its answer. Every third is for tuning."""
    found = [
        (f"library-{n}", f"Use the quay library. {question.format(20 + n)}", value(n, 20 + n))
        for n, question in enumerate(QUESTIONS)
    ]
    found += [(f"plain-{n}", *each) for n, each in enumerate(PLAIN)]
    return [each for n, each in enumerate(found) if (n % 3 == 0) == (split == "dev")]


async def print_scores(workspace, split):
    agent = Agent(ScriptedModel(), workspace=workspace, **ARMS["reranked"])
    async with agent.conversation() as chat:
        index = chat.tools[0].index
    for id, task, _ in tasks(split):
        best = index.search(task, 5)
        logits = index._reranker.score(task, [each.passage for each in best])
        print(
            id, *(f"{x.name} {logit:.1f}" for x, logit in zip(best, logits, strict=True)), sep=", "
        )


def report(rows):
    for kind in "library", "plain":
        own = [row for row in rows if row["id"].startswith(kind)]
        right = {arm: [row["right"] for row in own if row["arm"] == arm] for arm in ARMS}
        for arm in (each for each in ARMS if right[each]):
            seconds = fmean(row["seconds"] for row in own if row["arm"] == arm)
            given = sum(row["docs_given"] for row in own if row["arm"] == arm)
            print(f"{kind}, {arm}: {sum(right[arm])} of {len(right[arm])} right,", end=" ")
            print(f"docs given for {given}, {seconds:.0f} s a task")
            if arm != "none" and len(right["none"]) == len(right[arm]):
                gap = paired(right["none"], right[arm])
                print(f"    {gap.difference:+.2f} ({gap.low:+.2f} to {gap.high:+.2f})")


def run(options, workspace, rows):
    model, done = load_model(options.model), {(row["id"], row["arm"]) for row in rows}
    limits = Limits(steps=3, reply_tokens=100, output_chars=1500)
    for arm in options.arms:
        agent = Agent(model, workspace=workspace, limits=limits, **ARMS[arm])
        for id, task, answer in (x for x in tasks(options.split) if (x[0], arm) not in done):
            began = time.monotonic()
            result = agent.run(task)
            row = {"id": id, "arm": arm, "docs_given": result.history[0].text != task}
            row["right"] = result.status == "answered" and matches(result.answer, answer)
            rows.append(row | {"seconds": round(time.monotonic() - began, 1)})
            print(*(each.text for each in result.history * options.show), rows[-1], sep="\n")
            with options.rows.open("a") as file:
                print(json.dumps(rows[-1]), file=file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=[*ARMS])
    parser.add_argument("--rows", type=Path, default=Path("benchmarks/rows/unknown_library.jsonl"))
    parser.add_argument("--scores", action="store_true")
    parser.add_argument("--show", action="store_true", help="Print each conversation.")
    options = parser.parse_args()
    with folder_with({"quay.py": library()}) as workspace:
        if options.scores:
            asyncio.run(print_scores(workspace, options.split))
            return
        options.rows.touch()
        rows = [json.loads(line) for line in options.rows.read_text().splitlines()]
        run(options, workspace, rows)
    report(rows)


if __name__ == "__main__":
    main()
