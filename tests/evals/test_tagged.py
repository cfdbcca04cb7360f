"""DABench's format, on constructed questions."""

import json

import pytest

from midstream.errors import MidstreamError
from midstream.evals.answers import matches
from midstream.evals.tasks import read_tasks

QUESTION = {"id": 0, "question": "Mean?", "constraints": "Round.", "format": "@mean[x]"}


@pytest.mark.parametrize("prefix", ["", "da-dev-"])
def test_questions_are_joined_to_their_labels_and_tables(tmp_path, prefix):
    (tmp_path / f"{prefix}tables").mkdir()
    (tmp_path / f"{prefix}tables/t.csv").write_text("question,answer\n1,2\n")
    questions, labels = (tmp_path / f"{prefix}{name}.jsonl" for name in ("questions", "labels"))
    questions.write_text(json.dumps(QUESTION | {"file_name": "t.csv"}))
    with pytest.raises(MidstreamError, match=r"line 1.*labels\.jsonl"):
        read_tasks(questions)
    labels.write_text(json.dumps({"id": 0, "common_answers": [["mean", "1.50"], ["n", "a b"]]}))
    [task] = read_tasks(questions)
    assert task.task == "Mean?\nRound.\nAnswer in this form: @mean[x]\nThe data is in t.csv."
    assert (task.id, task.answer, [*task.files]) == ("0", "@mean[1.50] @n[a b]", ["t.csv"])
    assert labels in task.sources and read_tasks(tmp_path) == [task]


@pytest.mark.parametrize(
    ("given", "right"),
    [
        ("So: @n[a b]\n@mean[1.5] @more[1]", True),
        (["@mean[1.5000001]", "@n[a b]"], True),
        ("@mean[1.5]", False),
        ("@mean[1.51] @n[a b]", False),
        ("@mean[1.5] @n[A b]", False),
        (None, False),
    ],
)
def test_every_tag_must_be_right(given, right):
    assert matches(given, "@mean[1.50] @n[a b]") is right
