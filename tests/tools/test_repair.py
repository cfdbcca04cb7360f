import json
import random
from pathlib import Path
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from midstream.tools.repair import Ready, Refused, repair_call, resolve_name
from midstream.tools.tool import Tool, tool
from midstream.tools.toolset import ToolSet
from tests.tools.manglings import MANGLINGS, Sent, cuts, exact, mangle, outcome

CASES = [
    json.loads(line)
    for line in (Path(__file__).parents[1] / "cases/calls.jsonl").read_text("utf-8").splitlines()
]
STRING, INTEGER = {"type": "string"}, {"type": "integer"}


def array(items):
    return {"type": "array", "items": items}


def one_tool(schema):
    return ToolSet([Tool(dict, name="do_it", parameters=schema)])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_case(case):
    tools = ToolSet(Tool(dict, **each) for each in case["tools"])
    mended = repair_call(**case["call"], tools=tools)
    expect = case["expect"]
    members = [[call["name"], call["arguments"]] for call in expect.get("calls", [])]
    for rejected in expect.get("rejected", []):
        members.insert(rejected["index"], rejected["error"])
    assert outcome(mended) == exact(members or [expect["error"]])
    kinds = {repair.kind for repair in mended.repairs}
    sent_an_alias = case["kind"] == "tool-name" and tools.get(case["call"]["name"])
    if case["kind"] == "leave-alone" or "error" in expect or sent_an_alias:
        assert not kinds
    else:
        assert case["kind"] in kinds


@st.composite
def described(draw, depth=2, kinds=("string", "integer", "number", "boolean", "array", "object")):
    """A schema, and a strategy for the values that fit it."""
    kind = draw(st.sampled_from(kinds if depth else kinds[:4]))
    if kind == "array":
        items, values = draw(described(depth - 1))
        return array(items), st.lists(values, max_size=2)
    if kind == "object":
        names = st.sampled_from(["tide table", "hullLength", "dry_run", "from", "name", "input"])
        fields = draw(st.dictionaries(names, described(depth - 1), max_size=3))
        required = [key for key in fields if draw(st.booleans())]
        schema = {"type": kind, "properties": {key: each[0] for key, each in fields.items()}}
        schema |= {"required": required} | draw(
            st.sampled_from([{}, {"additionalProperties": False}])
        )
        return schema, st.fixed_dictionaries(
            {key: fields[key][1] for key in required},
            optional={key: each[1] for key, each in fields.items() if key not in required},
        )
    awkward = ["42", "007", "null", "true", '{"a": 1}', "[1", r"\d+", "it's\n", "```", "é🐟"]
    return {"type": kind}, {
        "string": st.sampled_from(awkward) | st.text(max_size=6),
        "integer": st.integers(),
        "number": st.floats(allow_nan=False, allow_infinity=False),
        "boolean": st.booleans(),
    }[kind]


@st.composite
def valid_calls(draw):
    schema, values = draw(described(3, ("object",)))
    return Sent("do_it", draw(values), schema)


@settings(max_examples=100)
@given(valid_calls(), st.integers())
def test_a_valid_call_is_untouched_and_comes_back_from_every_mangling(call, seed):
    tools, rng = one_tool(call.schema), random.Random(seed)
    expected = exact([["do_it", call.value]])
    mended = repair_call(call.name, call.text, tools)
    assert (outcome(mended), mended.repairs) == (expected, ())
    for kinds in [*([kind] for kind in MANGLINGS), rng.sample(list(MANGLINGS), 3)]:
        if sent := mangle(call, kinds, rng):
            mended = repair_call(sent.name, sent.text, tools)
            assert outcome(mended) == expected, (kinds, sent.text)
            assert mended.repairs


@settings(max_examples=40)
@given(valid_calls())
def test_a_cut_call_never_runs(call):
    tools = one_tool(call.schema)
    for name, text in cuts(call):
        (member,) = repair_call(name, text, tools).members
        assert isinstance(member, Refused), text


@settings(max_examples=300)
@given(
    st.sampled_from(["do_it", "parallel"]),
    st.lists(st.sampled_from([*"{}[]\"',:\\\n1", '"a":', '"tool_uses":', "```", "None"])).map(
        "".join
    ),
)
def test_noise_never_raises(name, text):
    assert repair_call(name, text, one_tool({"properties": {"a": array(INTEGER)}})).members


@pytest.mark.parametrize(
    ("schema", "sent", "expected"),
    [
        ({"anyOf": [array(INTEGER), INTEGER]}, '"5"', 5),
        ({"anyOf": [array(STRING), {"type": "null"}]}, '"null"', None),
        ({"anyOf": [{"const": "all"}, INTEGER]}, '"5"', 5),
        ({"enum": [1, 2]}, '"2"', 2),
        (INTEGER, '"40.0"', 40),
        (array(STRING), '"{\\"a\\": 1}"', ['{"a": 1}']),
        ({"additionalProperties": INTEGER, "type": "object"}, '{"A b": "1"}', {"A b": 1}),
        (
            {"properties": {"a_b": INTEGER}, "additionalProperties": True},
            '{"aB": "1"}',
            {"aB": "1"},
        ),
    ],
)
def test_values_with_one_meaning(schema, sent, expected):
    mended = repair_call("do_it", f'{{"a": {sent}}}', one_tool({"properties": {"a": schema}}))
    assert outcome(mended) == exact([["do_it", {"a": expected}]])


@pytest.mark.parametrize(
    ("schema", "sent", "cause"),
    [
        (STRING, r'{"a": "C:\new\dir"}', "malformed-arguments"),
        (STRING, '{"a": 3.10}', "invalid-type"),
        (STRING, '{"a": "x", "a": "y"}', "ambiguous-key"),
        (STRING, '{"a": "x", "A": "y"}', "ambiguous-key"),
        (STRING, '{"a": "x"}, "b": 2}', "malformed-arguments"),
        (STRING, '{"a": "x"},', "truncated-arguments"),
        (STRING, '```\n{"a": "x"}\n```\nor\n```\n{"a": "y"}\n```', "malformed-arguments"),
        (STRING, '{"name": "undo_it", "arguments": {"a": "x"}}', "missing-required"),
        (STRING, '{"a": null}', "invalid-type"),
        (STRING, "{'a': str(1)}", "malformed-arguments"),
        (STRING, '["x"]', "malformed-arguments"),
        (INTEGER, '{"a": "009"}', "invalid-type"),
        (INTEGER, '{"a": "1,000"}', "invalid-type"),
        (INTEGER, '{"a": true}', "invalid-type"),
        ({"type": "number"}, '{"a": NaN}', "malformed-arguments"),
        ({"type": "number"}, '{"a": "1e999"}', "invalid-type"),
        (array(STRING), '{"a": ""}', "invalid-type"),
        (array(STRING), '{"a": "null"}', "invalid-type"),
        (array(STRING), '{"a": "[urgent] fix"}', "invalid-type"),
        (array(array(INTEGER)), '{"a": [1, 2]}', "invalid-type"),
        ({}, '{"a": ' + "[" * 70 + "]" * 70 + "}", "too-large"),
        ({}, '{"a": ' + "[" * 10**5, "too-large"),
        ({}, '{"a": "' + "x" * 32_000_000 + '"}', "too-large"),
        ({}, "".join(f'{{"a": {n}}}' for n in range(300)), "too-large"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_anything_else_is_refused(schema, sent, cause):
    tools = one_tool({"properties": {"a": schema}, "required": ["a"]})
    assert outcome(repair_call("do_it", sent, tools)) == exact([cause])


def test_a_function_is_mended_through_its_models():
    class Cat(BaseModel):
        kind: Literal["cat"]
        indoor_only: bool = False

    class Dog(BaseModel):
        kind: Literal["dog"]
        walks_a_day: int

    @tool
    def adopt(pets: list[Cat | Dog], dry_run: bool = False): ...

    sent = {"pets": [{"kind": "cat", "indoorOnly": "true"}, {"Kind": "dog", "walks a day": "2"}]}
    before = exact(sent)
    pets = [{"kind": "cat", "indoor_only": True}, {"kind": "dog", "walks_a_day": 2}]
    assert repair_call("adopt", sent, ToolSet([adopt])).members == (Ready(adopt, {"pets": pets}),)
    assert exact(sent) == before


def test_a_wrapper_member_never_runs_without_its_arguments():
    uses = [{"recipient_name": "do_it", "a": 1}, 7, {"name": "do_it", "arguments": {"a": 1}}]
    mended = repair_call("parallel", {"tool_uses": uses}, one_tool({}))
    assert outcome(mended) == exact([*["malformed-arguments"] * 2, ["do_it", {"a": 1}]])


def test_names_are_respelt_but_never_guessed():
    tools = ToolSet(Tool(dict, name=name, parameters={}) for name in ["run_code", "get_v12"])
    for name in ["run_code", "functions.runCode", " RUN-CODE\n", "run_code<|channel|>json"]:
        assert resolve_name(name, tools).name == "run_code"
    for name in ["", "run", "run_cod", "run_codes", "other.run_code", "get_v1_2"]:
        assert resolve_name(name, tools) is None
