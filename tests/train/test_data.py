"""Reading data and calls. No model is needed."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from midstream import tool
from midstream.errors import MidstreamError
from midstream.messages import Call, CallResult, Message, Text
from midstream.store.log import Log
from midstream.train.examples import NO_TOOL, logged_examples, read_examples
from midstream.train.stages import read_corpus
from midstream.train.taught.arithmetic import add, calculator, divide, multiply, subtract
from midstream.train.taught.manifest import TaughtTool
from midstream.train.taught.text import Use, read_call, spell
from midstream.train.taught.transcript import transcribe
from tests.support.agents import python, run

FIND = TaughtTool("find", ("what", "where", "how"))
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


def saved(folder, text, name="data.jsonl"):
    (folder / name).write_bytes(text.encode())
    return folder / name


@pytest.mark.parametrize(
    ("marked", "pieces"),
    [
        ("= <<48/2=24>>24 clips", ["= ", Use("divide", {"numbers": [48, 2]}, "24"), " clips"]),
        ("$<<.5*2400=1200>>1,200.", ["$", Use("multiply", {"numbers": [0.5, 2400]}, "1,200"), "."]),
        ("<<1-3-4=-6>>-6, so", [Use("subtract", {"numbers": [1, 3, 4]}, "-6"), ", so"]),
        ("<<2*3+1=7>>7", [Use(NO_TOOL, {}, "7")]),
        ("<<-2+3=1>>1", [Use(NO_TOOL, {}, "1")]),
        ("<<5=5>>5 or <<1+1=2>> two", ["5", " or ", " two"]),
    ],
)
def test_gsm8ks_marks_become_calls(tmp_path, marked, pieces):
    [example] = read_examples(saved(tmp_path, json.dumps({"question": "?", "answer": marked})))
    assert [each for each in example.answer if each] == pieces


def test_files_as_people_save_them(tmp_path):
    row = json.dumps({"Question": "Sum?", "ANSWER": "1+1=<<1+1=2>>2"})
    path = saved(tmp_path, f"\ufeff{row}\r\n\r\n{row}\r\n")
    texts = ["Question: Sum?\nAnswer: 1+1=2"] * 2
    assert [each.text for each in read_examples(path)] == [*read_corpus(path)] == texts
    listed = saved(tmp_path, json.dumps([json.loads(row)] * 2, indent=1), "data.json")
    assert [each.text for each in read_examples(listed)] == [*read_corpus(listed)] == texts
    assert [*read_corpus(saved(tmp_path, '{"id": 1, "text": ""}\n{"text": "A"}'))] == ["A"]
    prose = saved(tmp_path, f"\ufeffOne\r\ntwo. \r\n \r\n\r\n{'word ' * 500}", "a.txt")
    first, *rest = read_corpus(prose)
    assert first == "One\ntwo." and [len(each.split()) for each in rest] == [400, 100]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('{"question": "?",', "is not JSON"),
        ('{"question": "\\ud800", "answer": "a"}', "half a character"),
        ("[1]", "is not a JSON object"),
        ('{"question": "?"}', 'needs a "question"'),
        ('{"question": "?", "answer": [{"tool": "f", "result": 1}]}', "write a call as"),
        ('{"question": "?", "answer": [{"tool": "f", "arguments": {}, "result": " "}]}', "empty"),
    ],
)
def test_bad_data_is_refused_by_its_line(tmp_path, line, said):
    path = saved(tmp_path, f'{{"question": "?", "answer": "a"}}\n\n{line}\n')
    with pytest.raises(MidstreamError, match=f"line 3.*{said}"):
        [*read_examples(path)]


async def test_the_log_gives_the_results_that_an_answer_repeats(tmp_path):
    @tool
    def stock(item: str) -> int:
        return {"figs": 12, "nuts": 5}[item]

    code = python("print(stock('nuts'), stock('figs'))")
    await run(tmp_path, code, "Of 120, 1.5 or 12 are left.", tools=[stock])
    await run(tmp_path, code, "Some are left.", tools=[stock])
    [example] = logged_examples(Log())
    assert example.question == "Do the task."
    assert example.answer == ("Of 120, 1.5 or ", Use("stock", {"item": "figs"}, "12"), " are left.")


@given(st.dictionaries(st.sampled_from(FIND.parameters), VALUES))
def test_a_call_is_read_as_it_was_spelled_and_only_once_whole(arguments):
    text = spell("find", arguments, FIND.parameters)
    assert read_call(f"{text} -> f(1)]", [FIND]) == ("find", arguments)
    assert read_call(text[:-1], [FIND]) is None


@pytest.mark.parametrize(
    "text", ["find(1, 2, 3, 4)", "find(open('x'))", "find(x)", "find(1e999)", "find({1})", "f(1)"]
)
def test_only_literal_arguments_make_a_call(text):
    assert read_call(text, [FIND]) is None


def test_arithmetic_is_exact():
    assert (add([0.1, 0.2]), subtract([9, 2, 3]), divide([2, 3])) == (0.3, 4, 0.6667)
    assert multiply([123456789012, 987654321098]) == 123456789012 * 987654321098
    assert repr(calculator("-(1.5 + 2) * 4 / 2")) == "-7"
    assert calculator("1,200,000 / 8") == 150_000
    for expression in "9 ** 9 ** 9", "print(1) + 1", "'a' * 3", "7":
        with pytest.raises(ValueError):
            calculator(expression)


def test_history_becomes_one_running_text():
    def step(id, before, result, failed=False):
        call = Call(id, "add", {"n": 1}, {"taught": {"before": before}})
        return Message("assistant", (call,)), Message("user", (CallResult(id, result, (), failed),))

    now = transcribe(
        [
            Message("user", (Text("Hi?"),)),
            Message("assistant", (Text(" Hello."),)),
            Message("user", (Text("Sum?"),)),
            *step("a", " It is ", "No.", failed=True),
            *step("b", "", "3"),
            *step("c", " or ", "No.", failed=True),
        ]
    )
    assert now.opening == "Question: Hi?\nAnswer: Hello.\n\nQuestion: Sum?\nAnswer:"
    assert now.answer == [" It is ", Use("add", {"n": 1}, "3"), " or "]
    assert (now.calls, now.failed) == (3, ["add"])
