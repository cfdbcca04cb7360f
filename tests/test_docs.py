"""The docs' examples run, and their links lead somewhere."""

import os
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import nbformat
import pytest
from markdown_it import MarkdownIt
from nbclient import NotebookClient

from tests.support.agents import python
from tests.support.loopback import Loopback

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    tokens = MarkdownIt().parse(page.read_text())
    return [token.content for token in tokens if token.type == "fence" and token.info == "python"]


def run_python(folder, server, *arguments):
    env = {"MIDSTREAM_MODEL": "openai-chat:toy", "OPENAI_BASE_URL": server.url}
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(tmp_path, page):
    (tmp_path / "example.py").write_text("\n".join(examples(page)))
    with Loopback(default="Done.") as server:
        run_python(tmp_path, server, "example.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_team_example(tmp_path):
    script = [
        "update_plan(['Find', 'Median'])\nresearcher('Find.')\nfinal_answer(analyst('Median.'))",
        "tonnes = landings('Orvik')\nfinal_answer('In tonnes.')",
        "final_answer(sorted(tonnes)[1])",
    ]
    with Loopback(*map(python, script)) as server:
        shown = run_python(tmp_path, server, ROOT / "examples/team.py")
    assert "0 of 2 done" in shown and shown.endswith("planner answered: 410\n")


def test_the_analyst_example(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        database.executescript(
            "CREATE TABLE sales (town, sold); INSERT INTO sales VALUES ('Oslo', 3), ('Oslo', 4)"
        )
    code = """import sqlite3
try:
    sql("ATTACH 'other.db' AS other")
except sqlite3.OperationalError:
    table = sql('SELECT * FROM sales').groupby('town').sum()
table.plot.bar()
final_answer(table)"""
    with Loopback(python(code)) as server:
        shown = run_python(tmp_path, server, ROOT / "examples/analyst.py", "shop.db", "Sales?")
    assert shown.split() == ["sold", "town", "Oslo", "7"]
    assert (tmp_path / "chart-1.png").read_bytes().startswith(b"\x89PNG")


def test_the_long_document_example(tmp_path):
    def read(exchange):
        return (
            "In the well." if "the key" in exchange.body["messages"][-1]["content"] else "nothing"
        )

    (tmp_path / "book.txt").write_text("Rain. " * 50_000 + "Here is the key." + " Rain." * 9_000)
    code = """parts = [document[at : at + 20_000] for at in range(0, len(document), 19_000)]
found = [reader('Where is it?', part=part) for part in parts]
final_answer(max(found, key=len))"""
    with Loopback(python(code), default=read) as server:
        shown = run_python(tmp_path, server, ROOT / "examples/long_document.py", "book.txt", "Key?")
    assert shown == "In the well.\n" and len(server.requests) == 20
    assert len(str(server.requests[0].body)) < 10_000


def test_a_notebook_shows_a_runs_code_tables_and_figures(tmp_path):
    code = "import pandas as pd\ndf = pd.DataFrame({'<b>': [1, 2]})\n_ = df.plot()\ndf"
    cell = f"""from midstream import TEMPORARY, Agent
from midstream.models import ScriptedModel
Agent(ScriptedModel({python(code)!r}, 'Two rows.'), workspace=TEMPORARY).run('Go.').status"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell)])
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [each.data for each in notebook.cells[0].outputs if "data" in each]
    html = "".join(each.get("text/html", "") for each in shown)
    assert all(part in html for part in ("import pandas", "<th>&lt;b&gt;</th>", "Two rows."))
    assert "<b>" not in html and any("image/png" in each for each in shown)
