import json
import subprocess
import sys

import nbformat
from markdown_it import MarkdownIt
from nbclient import NotebookClient

from midstream import events as e
from midstream.messages import Image, Usage
from midstream.store.export import to_jsonl, to_markdown, to_notebook, to_script

NASTY = "<script>x</script> ![i](//x) \\<b>\n```\n# title\nunder\n===\n\x1b[2J"


def statement(source, status="done", *during, block="b", error=""):
    started = [] if status == "skipped" else [e.StatementStarted(source), *during]
    return [
        e.StatementQueued(source, block, 1, source),
        *started,
        e.StatementEnded(source, status, error),
    ]


def call(ticker, result):
    return e.CallStarted("c", "price", {"ticker": ticker}, True, "s"), e.CallEnded(
        "c", "done", result
    )


LOG = [
    e.TaskStarted("Add the prices.", "m"),
    e.TextWritten("Looking "),
    e.TextWritten("them up."),
    e.BlockStarted("b", "python"),
    *statement("a = price('A')", "done", *call("B", "2"), *call("A", "40")),
    *statement("b = price(ticker='B')"),
    *statement("c = 1; 1 / 0", "failed", error="ZeroDivisionError: division by zero"),
    *statement("a = 'skipped'", "skipped"),
    *statement("while True: pass", "interrupted"),
    *statement("import os; os._exit(1)", "failed", error="The kernel died."),
    e.BlockStarted("sh", "shell"),
    *statement("echo hi", "done", e.OutputWritten("echo hi", "hi\n"), block="sh"),
    *statement("final_answer((a, b, c))"),
    e.TaskEnded("answered", [40, 2, 1], Usage()),
]


def test_json_lines_hold_every_event():
    lines = [json.loads(line) for line in to_jsonl(enumerate(LOG, 1)).splitlines()]
    assert [(line["sequence"], e.Event.from_dict(line)) for line in lines] == [*enumerate(LOG, 1)]


def test_markdown_tells_what_ran():
    text = to_markdown(enumerate(LOG))
    assert text.startswith("## Task\n\nAdd the prices.\n\nLooking them up.\n")
    assert "```python\na = price('A')\nb = price(ticker='B')\n```" in text
    assert "```shell\necho hi\n```\n\n```text\nhi\n```" in text
    assert "skipped" not in text


def test_text_stays_text():
    log = [
        e.TaskStarted(NASTY, "m"),
        *(e.TextWritten(character) for character in NASTY),
        *statement(NASTY, "failed", e.OutputWritten(NASTY, NASTY), *call(NASTY, NASTY)),
        e.FileEdited(NASTY, NASTY),
        e.TaskEnded("answered", NASTY, Usage()),
    ]
    text = to_markdown(enumerate(log))
    html = MarkdownIt().render(text)
    assert not any(mark in html for mark in ("<script", "<img", "<b>", "<h1", "\x1b"))
    assert html.count("&lt;script&gt;") == 8


def test_the_notebook_is_valid_and_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    notebook = nbformat.reads(to_notebook(enumerate(LOG)), as_version=4)
    nbformat.validate(notebook)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    *_, shell, answer = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert shell.outputs[0].text == "hi\n"
    assert answer.outputs[0].data["text/plain"] == "(40, 2, 1)"


def test_a_blocks_last_value_and_figures_are_kept():
    log = [
        *statement("df = load()"),
        *statement("df.head()"),
        e.OutputWritten("df.head()", "   price\n0      4\n"),
        e.ImageShown("df.head()", Image("image/png", "AA=="), "figure.png"),
        e.ImageShown("call", Image("image/png", ")<script>")),
    ]
    text = to_markdown(enumerate(log))
    assert "0      4\n```\n\n![Figure](data:image/png;base64,AA==)" in text
    assert "<script>" not in text
    notebook = nbformat.reads(to_notebook(enumerate(log)), as_version=4)
    nbformat.validate(notebook)
    table, figure = notebook.cells[1].outputs
    assert (table.text, figure.data["image/png"]) == ("   price\n0      4\n", "AA==")


def test_the_script_runs_and_its_prose_does_not(tmp_path):
    log = [e.TaskStarted("x\rprint(1)\nprint(2)", "m"), e.TextWritten("\x0cprint(3)"), *LOG]
    (tmp_path / "run.py").write_text(to_script(enumerate(log)))
    ran = subprocess.run([sys.executable, tmp_path / "run.py"], capture_output=True, text=True)
    assert ran.stdout == "ZeroDivisionError('division by zero')\nhi\n(40, 2, 1)\n"
