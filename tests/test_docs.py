"""The docs' examples run, and their links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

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
