"""A real cross-encoder holds docs back, and a real embedding model is tuned to find them."""

import json
import subprocess
import sys

import pytest

from midstream import Agent
from midstream.errors import MidstreamError
from midstream.models import ScriptedModel
from midstream.search.embeddings import USUAL_MODEL
from midstream.search.folders import read_folder
from midstream.search.index import Entry, Index
from midstream.search.reranker import USUAL_RERANKER
from midstream.train.retriever import read_queries

pytest.importorskip("transformers")
pytestmark = pytest.mark.slow
POOL = [Entry("pandas.DataFrame.sum", "Adds."), Entry("numpy.sum", "Adds."), Entry("max", "Top.")]


@pytest.fixture
def handbook(tmp_path):
    (folder := tmp_path / "handbook").mkdir()
    for name, text in {
        "fees": "A berth costs 12 crowns a night.",
        "rules": "The largest dogs must be kept on a lead.",
        "hours": "The office opens at nine.",
    }.items():
        (folder / f"{name}.md").write_text(text)
    return folder


async def test_a_task_gets_only_the_docs_that_a_reranker_finds_relevant(handbook):
    async def told(task, **options):
        model = ScriptedModel("```python\nprint(search_docs('largest prime'))\n```", "Done.")
        await Agent(model, docs=[handbook], workspace=handbook, **options).arun(task)
        assert "dogs" in model.requests[1].messages[-1].text
        return model.requests[0].messages[0].text

    task = "What is the largest prime below 500?"
    assert "dogs" in await told(task) and await told(task, reranker=USUAL_RERANKER) == task
    assert "12 crowns" in await told("What does a berth cost?", reranker=USUAL_RERANKER)
    with pytest.raises(MidstreamError, match="Name a cross-encoder"):
        await told(task, reranker=USUAL_MODEL)


def test_a_tuned_retriever_finds_what_its_queries_named(handbook, tmp_path):
    pool, out = read_folder(handbook, handbook, print), tmp_path / "tuned"
    [fees] = [each for each in pool if "berth" in each.text]
    rows = [{"query": f"zork {word}", "docs": [fees.name]} for word in ("now", "please", "it")]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--docs", handbook, "--data", "q.jsonl", "--out", out, "--epochs", "25"]
    command = [sys.executable, "-m", "midstream", "train", "retriever", *flags]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout.endswith(f"--embeddings {out}\n"), ran.stderr
    assert [Index(pool, x).search("zork", 1) for x in (USUAL_MODEL, str(out))] == [[], [fees]]


def test_queries_are_read_as_people_write_them(tmp_path):
    text = (
        '\ufeff{"Task": "Add", "Doc": "dataframe.sum()"}\r\n\r\n{"query": "Top", "docs": ["max"]}'
    )
    (file := tmp_path / "q.jsonl").write_bytes(text.encode())
    assert read_queries(file, POOL) == [("Add", POOL[:1]), ("Top", POOL[2:])]


@pytest.mark.parametrize(
    ("row", "said"),
    [
        ({"query": "Add", "docs": ["sum"]}, "line 1: 'sum' names no one doc.*DataFrame.sum, numpy"),
        ({"query": "Add", "docs": ["maxx"]}, "nearest are: max"),
        ({"query": "Add"}, 'needs a "query", and "docs"'),
        ({"query": "Add", "docs": []}, "no query with a doc"),
    ],
)
def test_a_bad_query_is_named(tmp_path, row, said):
    (file := tmp_path / "q.jsonl").write_text(json.dumps(row))
    with pytest.raises(MidstreamError, match=said):
        read_queries(file, POOL)
