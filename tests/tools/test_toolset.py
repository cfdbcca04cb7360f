import ast
import datetime as dt
import keyword
import re
from dataclasses import dataclass
from typing import Literal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from midstream.errors import MidstreamError
from midstream.tools.repair import repair_call
from midstream.tools.stubs import type_hint
from midstream.tools.tool import Tool, tool
from midstream.tools.toolset import ToolSet


class Stop(TypedDict, total=False):
    port: str


@dataclass
class Leg:
    miles: float
    stops: list[Stop]


class Route(BaseModel):
    legs: list[Leg] = Field(description="In order.")
    detour: "Route | None"


def named(name, parameters=None, description=""):
    return Tool(dict, name=name, description=description, parameters=parameters or {})


def test_clashes_name_both_sides():
    def first(): ...
    def second(): ...

    one = tool(first, name="x")
    assert list(ToolSet([one, one])) == [one]
    with pytest.raises(MidstreamError, match=r"first \(.*test_toolset.py:\d+\) and .*second"):
        ToolSet([one, tool(second, name="x")])
    with pytest.raises(MidstreamError, match=r"first.*final_answer"):
        ToolSet([tool(first, name="final-answer")], reserved={"final_answer"})
    with pytest.raises(MidstreamError, match="@tool"):
        ToolSet([first])


@given(st.lists(st.text("ab_-. 1é天", min_size=1) | st.text(min_size=60), unique=True))
def test_aliases_are_legal_distinct_and_stable(names):
    tools = [named(name) for name in [*names, "class", "class_", "x" * 99] if name.strip()]
    forward, backward = ToolSet(tools), ToolSet(tools[::-1])
    for each in tools:
        alias = forward.alias(each)
        assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", alias)
        assert not keyword.iskeyword(alias)
        assert forward.get(alias) is each
        assert backward.alias(each) == alias


def test_keys_become_keywords_with_required_ones_first():
    keys = {"recommended lists": {}, "from": {"type": "string"}, "2d": True}
    mail = named("mail.send", {"properties": keys, "required": ["from"]})
    tools = ToolSet([mail])
    assert list(tools.keywords(mail).items()) == [
        ("from_", "from"),
        ("recommended_lists", "recommended lists"),
        ("n2d", "2d"),
    ]
    assert tools.stub(mail) == (
        "def mail_send(from_: str, recommended_lists: Any = ..., n2d: Any = ...): ..."
    )


def test_a_stub_spells_out_keys():
    @tool
    def plan(start: Stop, day: dt.date, by: Literal["sea", "air"] = "sea") -> Route:
        """Plan a trip.

        Args:
            day: When to leave.
        """

    assert ToolSet([plan]).stub(plan) == (
        'def plan(start: {"port": NotRequired[str]}, day: str, by: Literal["sea", "air"] = "sea")'
        ' -> {"legs": list[{"miles": float, "stops": list[{"port": NotRequired[str]}]}],'
        ' "detour": dict | None}:\n'
        '    """Plan a trip.\n\n'
        "    day: When to leave. (format: date)\n"
        '    result["legs"]: In order.\n'
        '    """'
    )


@given(st.text('a"\\\n '))
def test_a_description_stays_inside_its_docstring(description):
    made = named("x", description=description)
    (function,) = ast.parse(ToolSet([made]).stub(made)).body
    assert len(function.body) == 1


@pytest.mark.parametrize(
    ("schema", "hint"),
    [
        ({}, "Any"),
        ({"type": ["integer", "null"]}, "int | None"),
        ({"enum": [1, "a"]}, 'Literal[1, "a"]'),
        ({"type": "object", "additionalProperties": {"type": "number"}}, "dict[str, float]"),
        ({"type": "array", "prefixItems": [{"type": "string"}, {}]}, "tuple[str, Any]"),
        ({"type": "array", "items": {"$ref": "#"}}, "list[list]"),
        ({"$ref": "#"}, "Any"),
        ({"$ref": "other.json"}, "Any"),
        ({"allOf": [{"properties": {"a": {}}}, {"required": ["a"]}]}, '{"a": Any}'),
    ],
)
def test_type_hints(schema, hint):
    assert type_hint(schema) == hint


def test_providers_get_a_plain_object():
    either = {"anyOf": [{"properties": {k: {"type": "string"}}, "required": [k]} for k in "ab"]}
    empty, union = ToolSet([named("a.b"), named("c", either)]).specs()
    assert (empty.name, empty.parameters) == ("a_b", {"type": "object", "properties": {}})
    assert list(union.parameters["properties"]) == ["a", "b"]
    assert "anyOf" not in union.parameters


KEYWORDS = [
    "type",
    "properties",
    "required",
    "items",
    "prefixItems",
    "enum",
    "anyOf",
    "allOf",
    "$ref",
    "a",
]
LEAVES = st.sampled_from([None, True, False, 1, "a", "#", "#/properties/a", "object", "array"])


@settings(max_examples=200)
@given(
    st.recursive(
        LEAVES,
        lambda inner: (
            st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS), inner)
        ),
        max_leaves=12,
    )
)
def test_a_faulty_schema_breaks_only_its_own_calls(schema):
    made = named("x", {"properties": {"a": schema}})
    tools = ToolSet([made])
    assert ast.parse(tools.stub(made))
    assert tools.specs()[0].name == "x"
    for value in ("1", [1], {"A": None}):
        assert len(repair_call("x", {"a": value}, tools).members) == 1
