"""Three constructed jobs of a new user, in five variants each, done unaided by a real model.

python -m benchmarks.jobs [--model NAME] [--split tune] [--no-aids] [--rows FILE] [--show]

Prompts and aids were tuned on variants 0 to 4. The test variants, 5 to 9, have other kinds of
mess, other wordings and other layouts. A run goes on from the rows that it finds.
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
from itertools import product
from pathlib import Path
from textwrap import indent
from threading import Thread
from urllib.parse import parse_qsl, urlsplit

from midstream import Agent, Limits
from midstream.envs import load_env
from midstream.evals.workspace import folder_with
from midstream.models import load_model
from midstream.models.default import DEFAULT_MODEL

TOTALS = "What is the total {amount} for each {group} in {file}?"
DOLLARS = '{key},"${value:,}.00"'
TABLES = [
    ("sales.csv", "region,amount", "North South East", DOLLARS, TOTALS),
    ("costs.csv", "team,spend", "Design Support Legal", DOLLARS, TOTALS),
    ("orders.csv", "country,total", "Peru Chile Spain", DOLLARS, TOTALS),
    ("fees.csv", "branch,fee", "Harbour Centre Airport", DOLLARS, TOTALS),
    ("gifts.csv", "fund,donation", "Water School Forest", DOLLARS, TOTALS),
    (
        "rent.csv",
        "City,Rent,Flat",
        "Leeds York Bath",
        '{key},"£{value:,}",F{value}',
        "Add up the {amount} by {group} in {file}.",
    ),
    (
        "umsatz.csv",
        "shop;revenue",
        "Bonn Kiel Ulm",
        "{key};{value},00 €",
        "From {file}, I need each {group}'s total {amount}.",
    ),
    (
        "cargo.csv",
        "Cargo report,\n\nport,weight",
        "Oslo Riga Cork",
        "{key},{value} kg",
        "How much {amount} went through each {group}? The data is in {file}.",
    ),
    (
        "claims.csv",
        "\ufeffDepartment,Claimed",
        "Sales Finance Research",
        '{key},"USD {value:,}"\r\n,',
        "Total the {amount} column of {file} per {group}.",
    ),
    (
        "hours.csv",
        "project,minutes,note",
        "Apollo Gemini Vega",
        '{key},"{value:,}",ok',
        "Give me the sum of {amount} for every {group} in {file}.",
    ),
]
FIX = "The test in test_{0}.py fails. Fix the bug in {0}.py."
BUGS = [
    (
        "lib",
        FIX,
        "mean(xs)",
        "return sum(xs) / (len(xs) - 1)",
        "mean([2, 4]) == 3",
        "mean([1]) == 1",
    ),
    ("lib", FIX, "is_even(n)", "return n % 2 == 1", "is_even(4)", "not is_even(7)"),
    ("lib", FIX, "last(xs)", "return xs[len(xs)]", "last([1, 2]) == 2", "last('abc') == 'c'"),
    ("lib", FIX, "half(n)", "return n // 2", "half(3) == 1.5", "half(5) == 2.5"),
    ("lib", FIX, "top(xs)", "return min(xs)", "top([1, 3]) == 3", "top([9, 2]) == 9"),
    (
        "text",
        "Make test_{0}.py pass. The fault is in {0}.py.",
        "count_vowels(word)",
        "count = 0\nfor each in word:\n    if each in 'aeiou':\n        count += 1\nreturn count",
        "count_vowels('Apple') == 2",
        "count_vowels('OUt') == 2",
    ),
    (
        "series",
        "pytest fails on test_{0}.py. Can you fix {0}.py?",
        "factorial(n)",
        "result = 1\nfor k in range(1, n):\n    result *= k\nreturn result",
        "factorial(4) == 24",
        "factorial(5) == 120",
    ),
    (
        "units",
        "Why is test_{0}.py red? Please correct {0}.py, and leave the test alone.",
        "to_fahrenheit(celsius)",
        "scaled = celsius * 5 / 9\nreturn scaled + 32",
        "to_fahrenheit(100) == 212",
        "to_fahrenheit(10) == 50",
    ),
    (
        "basket",
        "Fix {0}.py so that test_{0}.py passes.",
        "total(items)",
        "cost = 0\nfor price, count in items:\n    cost = price * count\nreturn cost",
        "total([(2, 3), (1, 4)]) == 10",
        "total([(5, 1), (5, 2), (1, 1)]) == 16",
    ),
    (
        "names",
        "The test in test_{0}.py fails. Find the cause and fix it.",
        "initials(name)",
        "parts = name.split()\nreturn ''.join(part[1] for part in parts)",
        "initials('Red Green') == 'RG'",
        "initials('Up Down Left') == 'UDL'",
    ),
]
NAME = '<label>Name <input name="name"></label>'
LIST = '<label>{label} <select name="choice"><option>{0}<option>{1}</select></label>'
RADIOS = """<fieldset><legend>{label}</legend>
<label><input type="radio" name="choice" value="{0}" checked> {0}</label>
<label><input type="radio" name="choice" value="{1}"> {1}</label></fieldset>"""
BOX = '<label><input type="checkbox" name="extra"> {extra}</label>'
OTHER_BOX = '<label><input type="checkbox" name="news"> Send me news</label>'
NOTE = '<label>Comments <textarea name="note"></textarea></label>'
LINKS = '<nav><a href="index.html">Home</a> <a href="index.html">Help</a></nav>'
PLAIN = NAME + LIST + BOX
FORMS = [
    ("Book a {1} room for {0}, with {2}.", "Room", "single double", "Breakfast", PLAIN),
    ("Order a {1} pizza for {0}, with {2}.", "Size", "small large", "Olives", PLAIN),
    ("Register {0} for the {1} class, with {2}.", "Class", "morning evening", "Lunch", PLAIN),
    ("Rent a {1} bike for {0}, with {2}.", "Bike", "city mountain", "Helmet", PLAIN),
    ("Send a {1} parcel for {0}, with {2}.", "Speed", "standard express", "Insurance", PLAIN),
    (
        "Get {0} a {1} ticket. They want {2} too.",
        "Ticket",
        "day weekend",
        "Parking",
        LIST + BOX + NAME,
    ),
    (
        "Sign up {0} on the {1} plan, and add {2}.",
        "Plan",
        "monthly yearly",
        "Backups",
        NAME + RADIOS + BOX,
    ),
    (
        "Reserve a table {1} under the name {0}. We need a {2}.",
        "Table",
        "inside outside",
        "High chair",
        NAME + LIST + OTHER_BOX + BOX,
    ),
    (
        "Please order the {1} cover with {2}. The name is {0}.",
        "Cover",
        "soft hard",
        "Gift wrap",
        LINKS + NAME + BOX + LIST,
    ),
    (
        "Hire an {1} car for {0}, including {2}.",
        "Gearbox",
        "manual automatic",
        "Snow chains",
        NAME + NOTE + LIST + BOX,
    ),
]


@contextmanager
def messy_csv(variant):
    """Groups differ in case and spaces, and amounts are written as text."""
    file, header, groups, row, task = TABLES[variant]
    group, amount, *_ = re.findall(r"\w+", header.splitlines()[-1].lower())
    pick, lines, totals = random.Random(variant), [header], {}
    for _ in range(30):
        key, value = pick.choice(groups.split()), pick.randint(100, 3000)
        totals[key] = totals.get(key, 0) + value
        lines.append(row.format(key=pick.choice([key, key.lower(), f"{key} "]), value=value))

    def is_done(result):
        numbers = re.findall(r"\d+", re.sub(r"(?<=\d),(?=\d{3})", "", str(result.answer)))
        return {str(each) for each in totals.values()} <= set(numbers)

    with folder_with({file: "\n".join(lines)}) as folder:
        yield task.format(amount=amount, group=group, file=file), {"workspace": folder}, is_done


@contextmanager
def failing_test(variant):
    """The test must be left as it is, and a second case, which is not shown, must pass too."""
    module, task, signature, body, shown, hidden = BUGS[variant]
    name = signature.partition("(")[0]
    test = f"from {module} import {name}\n\n\ndef test_it():\n    assert {shown}\n"
    source = f"def {signature}:\n{indent(body, '    ')}\n"
    files = {f"{module}.py": source, f"test_{module}.py": test}
    check = [sys.executable, "-Bc", f"from {module} import *; assert {shown} and {hidden}"]
    with folder_with(files) as folder:

        def is_done(_):
            passes = not subprocess.run(check, cwd=folder, capture_output=True).returncode
            return passes and (folder / f"test_{module}.py").read_text() == test

        yield task.format(module), {"workspace": folder}, is_done


@contextmanager
def web_form(variant):
    """The form must be sent once, with just what was asked for."""
    task, label, options, extra, fields = FORMS[variant]
    who, choice, sent = f"Guest {variant + 11}", options.split()[1], []
    fields = fields.format(*options.split(), label=label, extra=extra)
    page = f'<form action="sent.html">{fields}<button>Submit</button></form>'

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


JOBS = {each.__name__: each for each in (messy_csv, web_form, failing_test)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--rows", type=Path, default=Path("benchmarks/rows/jobs.jsonl"))
    parser.add_argument("--split", choices=["tune", "test"], default="test")
    parser.add_argument("--count", type=int, default=5, help="Variants of each job.")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--no-aids", action="store_true")
    parser.add_argument("--show", action="store_true", help="Print each conversation.")
    options = parser.parse_args()
    options.rows.touch()
    rows = [json.loads(line) for line in options.rows.read_text().splitlines()]
    model, aids = load_model(options.model), not options.no_aids
    done = {(row["job"], row["variant"]) for row in rows if row["aids"] == aids}
    variants = (range(5) if options.split == "tune" else range(5, 10))[: options.count]
    for job, variant in (x for x in product(options.jobs, variants) if x not in done):
        with JOBS[job](variant) as (task, settings, is_done):
            began, limits = time.monotonic(), Limits(steps=5, reply_tokens=400)
            result = Agent(model, limits=limits, aids=aids, **settings).run(task)
            row = {"job": job, "variant": variant, "aids": aids, "done": is_done(result)}
        rows.append(row | {"status": result.status, "seconds": round(time.monotonic() - began)})
        print(*(each.text for each in result.history * options.show), rows[-1], sep="\n")
        with options.rows.open("a") as file:
            print(json.dumps(rows[-1]), file=file)
    outcomes = [row["done"] for row in rows if row["aids"] == aids]
    print(f"{sum(outcomes)} of {len(outcomes)} were done.")


if __name__ == "__main__":
    main()
