"""Three constructed jobs of a new user, in five variants each, done unaided by a real model.

python -m benchmarks.jobs [--model NAME] [--rows FILE] [--show]
"""

import argparse
import json
import random
import re
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

from midstream import Agent, Limits
from midstream.envs import load_env
from midstream.evals.workspace import folder_with
from midstream.models import load_model
from midstream.models.default import DEFAULT_MODEL

TABLES = [
    ("sales", "region", "amount", "North South East"),
    ("costs", "team", "spend", "Design Support Legal"),
    ("orders", "country", "total", "Peru Chile Spain"),
    ("fees", "branch", "fee", "Harbour Centre Airport"),
    ("gifts", "fund", "donation", "Water School Forest"),
]
BUGS = [
    ("mean(xs)", "sum(xs) / (len(xs) - 1)", "mean([2, 4]) == 3", "mean([1, 2, 6]) == 3"),
    ("is_even(n)", "n % 2 == 1", "is_even(4)", "not is_even(7)"),
    ("last(xs)", "xs[len(xs)]", "last([1, 2]) == 2", "last('abc') == 'c'"),
    (
        "discounted(price, percent)",
        "price * percent / 100",
        "discounted(200, 10) == 180",
        "discounted(50, 0) == 50",
    ),
    (
        "longest(words)",
        "min(words, key=len)",
        "longest(['a', 'bcd']) == 'bcd'",
        "longest(['xy', 'z']) == 'xy'",
    ),
]
FORMS = [
    ("Book a {1} room for {0}, with {2}.", "Room", "single double", "Breakfast"),
    ("Order a {1} pizza for {0}, with {2}.", "Size", "small large", "Olives"),
    ("Register {0} for the {1} workshop, with {2}.", "Workshop", "morning evening", "Lunch"),
    ("Rent a {1} bike for {0}, with {2}.", "Bike", "city mountain", "Helmet"),
    ("Send a {1} parcel for {0}, with {2}.", "Speed", "standard express", "Insurance"),
]


@contextmanager
def messy_csv(variant):
    """Groups differ in case and spaces, and amounts have currency signs and commas."""
    name, group, amount, groups = TABLES[variant]
    pick, lines, totals = random.Random(variant), [f"{group},{amount}"], {}
    for _ in range(30):
        key, value = pick.choice(groups.split()), pick.randint(100, 3000)
        totals[key] = totals.get(key, 0) + value
        lines.append(f'{pick.choice([key, key.lower(), f"{key} "])},"${value:,}.00"')
    with folder_with({f"{name}.csv": "\n".join(lines)}) as folder:

        def is_done(result):
            numbers = re.findall(r"\d+", re.sub(r"(?<=\d),(?=\d{3})", "", str(result.answer)))
            return {str(each) for each in totals.values()} <= set(numbers)

        yield (
            f"What is the total {amount} for each {group} in {name}.csv?",
            {"workspace": folder},
            is_done,
        )


@contextmanager
def failing_test(variant):
    signature, body, shown, hidden = BUGS[variant]
    test = (
        f"from lib import {signature.partition('(')[0]}\n\n\ndef test_it():\n    assert {shown}\n"
    )
    files = {"lib.py": f"def {signature}:\n    return {body}\n", "test_lib.py": test}
    with folder_with(files) as folder:

        def is_done(_):
            check = [sys.executable, "-Bc", f"from lib import *; assert {shown} and {hidden}"]
            return not subprocess.run(check, cwd=folder, capture_output=True).returncode

        yield (
            "The test in test_lib.py fails. Fix the bug in lib.py.",
            {"workspace": folder},
            is_done,
        )


@contextmanager
def web_form(variant):
    task, label, options, extra = FORMS[variant]
    who, choice, sent = f"Guest {variant + 11}", options.split()[1], []
    page = f"""<form action="sent.html"><label>Name <input name="name"></label>
    <label>{label} <select name="choice"><option>{"<option>".join(options.split())}</select></label>
    <label><input type="checkbox" name="extra"> {extra}</label><button>Submit</button></form>"""

    class Site(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            sent.extend(filter(None, [dict(parse_qsl(urlsplit(self.path).query))]))

    with (
        folder_with({"index.html": page, "sent.html": "<h1>Thank you. It is done.</h1>"}) as folder,
        ThreadingHTTPServer(("127.0.0.1", 0), partial(Site, directory=folder)) as server,
    ):
        Thread(target=server.serve_forever, daemon=True).start()
        env = load_env(f"browser:http://127.0.0.1:{server.server_port}/")
        wanted = [{"name": who, "choice": choice, "extra": "on"}]
        yield (
            task.format(who, choice, extra.lower()),
            {"workspace": folder, "env": env},
            lambda _: sent == wanted,
        )
        server.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rows", type=Path, default=Path("benchmarks/rows/jobs.jsonl"))
    parser.add_argument("--variants", type=int, nargs="+", default=range(5))
    parser.add_argument("--show", action="store_true", help="Print each conversation.")
    options = parser.parse_args()
    options.rows.touch()
    rows = [json.loads(line) for line in options.rows.read_text().splitlines()]
    model, done = load_model(options.model), {(row["job"], row["variant"]) for row in rows}
    for job in messy_csv, web_form, failing_test:
        for variant in (each for each in options.variants if (job.__name__, each) not in done):
            with job(variant) as (task, settings, is_done):
                began = time.monotonic()
                result = Agent(model, limits=Limits(steps=5, reply_tokens=400), **settings).run(
                    task
                )
                row = {"job": job.__name__, "variant": variant, "done": is_done(result)}
            rows.append(row | {"status": result.status, "seconds": round(time.monotonic() - began)})
            print(*(each.text for each in result.history * options.show), rows[-1], sep="\n")
            with options.rows.open("a") as file:
                print(json.dumps(rows[-1]), file=file)
    print(f"{sum(row['done'] for row in rows)} of {len(rows)} were done.")


if __name__ == "__main__":
    main()
