"""The published formats are imitated here with problems of our own."""

import json
from pathlib import Path

import pytest

from midstream import MidstreamError
from midstream.evals import Task, read_tasks


def saved(path, *records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def brief(tasks):
    return [(task.id, task.task, task.answer) for task in tasks]


def test_files_checkers_and_environments_start_at_the_tasks_file(tmp_path):
    for name in ("set/data/a.csv", "set/start/src/b.py", "c.txt"):
        saved(tmp_path / name, name[-5:])
    (tmp_path / "set/check.py").write_text("assert answer")
    path = saved(
        tmp_path / "set/tasks.jsonl",
        {"task": "A", "files": ["data", "../c.txt"], "workspace": "start", "checker": "check.py"},
        {"id": 7, "task": "B", "files": {"n.txt": "1"}, "answer": 0, "note": "ignored"},
        {"env": "streets:city#12", "seed": "3"},
        {"env": "gym:CartPole-v1"},
    )
    first, second, third, fourth = read_tasks(path)
    assert first.files == {
        "src/b.py": b'"/b.py"\n',
        "data/a.csv": b'"a.csv"\n',
        "c.txt": b'"c.txt"\n',
    }
    assert first.checker == "assert answer"
    assert (second.id, second.files, second.answer) == ("7", {"n.txt": "1"}, 0)
    assert (third.env, third.seed, third.task) == (f"streets:{tmp_path}/set/city#12", 3, "")
    assert fourth.env == "gym:CartPole-v1"


@pytest.mark.parametrize(
    "text",
    [
        '\ufeff{"task": "A\u2028", "answer": 1}\r\n\r\n{"task": "B", "answer": 2}',
        '{"Task": "A\u2028", "ANSWER": 1, "files": null}\n \n{"task ": "B", "answer": 2}\n\n',
        '{\n "task": "A\u2028",\n "answer": 1\n}\n{\n "task": "B",\n "answer": 2\n}\n',
        '[{"task": "A\u2028", "answer": 1},\n {"task": "B", "answer": 2}]',
        '{"tasks": [{"task": "A\u2028", "answer": 1}, {"task": "B", "answer": 2}]}',
        '{"task": "A\u2028", "answer": 1}\n{"task": "", "id": null}\n{"task": "B", "answer": 2}',
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "t.jsonl").write_bytes(text.encode())
    assert brief(read_tasks(tmp_path / "t.jsonl")) == [("1", "A\u2028", 1), ("2", "B", 2)]


@pytest.mark.parametrize("empty", ["", None, float("nan")])
def test_a_table_exported_with_empty_cells(tmp_path, empty):
    row = dict.fromkeys(["id", "files", "workspace", "answer", "checker", "env", "seed"], empty)
    rows = row | {"task": "A", "answer": 0, "seed": 3.0}, row | {"task": "B", "checker": "assert 1"}
    assert read_tasks(saved(tmp_path / "t.jsonl", *rows)) == [
        Task("1", "A", answer=0, seed=3),
        Task("2", "B", checker="assert 1"),
    ]


def test_paths_as_people_type_them(tmp_path):
    saved(tmp_path / "my/start/a.txt", 1)
    (tmp_path / "my/check.py").write_bytes(b"\xef\xbb\xbfimport os\r\nassert answer\r\n")
    row = {"task": "A", "workspace": "my\\start", "checker": " my\\check.py "}
    [task] = read_tasks(saved(tmp_path / "t.jsonl", row))
    assert (task.files, task.checker) == ({"a.txt": b"1\n"}, "import os\nassert answer\n")


def test_gsm8k_and_svamp(tmp_path):
    gsm8k = {"question": "How many nets?", "answer": "2*600=<<2*600=1200>>1200\n#### 1,200"}
    svamp = {"ID": "chal-1", "Body": "Ada has 3 oars", "Question": "How many?", "Answer": 3.0}
    assert brief(read_tasks(saved(tmp_path / "test.jsonl", gsm8k))) == [
        ("1", "How many nets?", "1,200")
    ]
    assert brief(read_tasks(saved(tmp_path / "SVAMP.json", [svamp]))) == [
        ("chal-1", "Ada has 3 oars. How many?", 3)
    ]


def test_math_as_a_folder_and_as_lines(tmp_path):
    solutions = {
        "algebra/1": r"First $\boxed{1}$, so $\boxed{\frac{1}{\sqrt{2}}}$.",
        "algebra/2": r"It is $\boxed{}$.",
        "geometry/1": r"It is $\boxed 9$.",
        "geometry/2": r"It is \fbox{\{1, 2\}}.",
    }
    for name, solution in solutions.items():
        record = {"problem": "P", "level": "Level 1", "type": "Algebra", "solution": solution}
        saved(tmp_path / f"test/{name}.json", record)
    assert brief(read_tasks(tmp_path / "test")) == [
        ("algebra/1", "P", r"\frac{1}{\sqrt{2}}"),
        ("geometry/1", "P", "9"),
        ("geometry/2", "P", r"\{1, 2\}"),
    ]
    line = {"problem": "P", "solution": "...", "answer": "2i", "unique_id": "test/algebra/1.json"}
    assert brief(read_tasks(saved(tmp_path / "m.jsonl", line))) == [(line["unique_id"], "P", "2i")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no tasks"),
        ('{"task": "A"}\n\n{"task": B}', "line 3 is not JSON"),
        ('"Add 2 and 2."', "is not a JSON object"),
        ('{"task": "A", "anwser": 1}', "Did you mean 'answer'"),
        ('{"task": ["A"]}', "task is text"),
        ('{"task": "A", "seed": 1.5}', "whole number"),
        ('{"id": 1, "task": "A"}\n{"id": "1", "task": "B"}', "2 tasks have the id '1'"),
        ('{"task": "A", "files": ["no.csv"]}', r"line 1: .*no.csv cannot be read"),
        ('{"task": "A", "files": {"../a": ""}}', "inside the workspace"),
        ('{"task": "A", "files": {"a": "", "a/b": ""}}', "a file and a folder"),
        ('{"task": "A", "workspace": "."}', "t.jsonl judges a task"),
        ('{"task": "A", "checker": "test -f out.txt"}', "A checker is Python"),
        ('{"task": "A", "checker": "def check(answer): return False"}', "checks nothing"),
        ('{"task": "A", "checker": "async def test_it(): assert 0"}', "test_it would never run"),
        ('{"task": "A", "checker": "N = 4\\nclass T:\\n def test(s): assert 0"}', "T would never"),
        ('{"task": "A", "files": ["~$book.xlsx"]}', "book.xlsx cannot be read"),
        ('{"task": "A", "env": "moon:base"}', "names no environment"),
        ('{"problem": "A", "solution": "Clearly so."}', "no .boxed"),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, text, message):
    (tmp_path / "t.jsonl").write_text(text)
    with pytest.raises(MidstreamError, match=message):
        read_tasks(tmp_path / "t.jsonl")


def test_the_example():
    tasks = read_tasks(Path(__file__).parents[2] / "examples/eval/tasks.jsonl")
    assert all(task.answer or task.checker for task in tasks)
    assert tasks[0].files["catch.csv"].startswith(b"boat,")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", 'task,answer\n"Add 1, 2.",3\n'),
        ("t.CSV", "\ufeffMy tasks;;\r\n\r\nPrompt; Expected;\r\nAdd 1, 2.;3;\r\n;;\r\n"),
        ("t.tsv", "Question\tIdeal\nAdd 1, 2.\t3\n"),
        ("t.json", '{"version": 1, "tasks": [{"task": "Add 1, 2.", "answer": "3"}]}'),
        ("t.jsonl", '{"input": [{"role": "user", "content": "Add 1, 2."}], "ideal": ["3"]}'),
    ],
)
def test_other_tools_files_give_the_same_tasks(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    (tmp_path / "data.csv").write_text("town,sold\nOslo,3\n")
    for path in tmp_path / name, tmp_path:
        assert [(each.task, each.answer) for each in read_tasks(path)] == [("Add 1, 2.", "3")]


@pytest.mark.parametrize("answer", ["b", "Blue", 1])
@pytest.mark.parametrize("choices", [["red", "blue"], {"A": "red", "B": "blue"}])
def test_a_question_keeps_its_context_and_choices(tmp_path, choices, answer):
    record = {
        "context": "It is noon.",
        "question": "The sky?",
        "choices": choices,
        "answer": answer,
    }
    (path := tmp_path / "t.json").write_text(json.dumps(record))
    [task] = read_tasks(path)
    assert task.task == "It is noon.\n\nThe sky?\n\nA. red\nB. blue\n\nAnswer with the letter."
    assert task.answer == "B"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("town,sold\nOslo,3\n", "no column of tasks"),
        ("task,answer\nAdd 1, 2.,3\n", "line 2 has more cells"),
        ('task,answer\n"Add,3\n', "is not CSV"),
        ('task,choices,answer\nSky?,"[""red""]",blue\n', "none of its choices"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, text, cause):
    (path := tmp_path / "t.csv").write_text(text)
    with pytest.raises(MidstreamError, match=cause):
        read_tasks(path)
