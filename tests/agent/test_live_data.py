"""Tables and exact values cross between tools, code and the caller, and roles fan out."""

import asyncio
import datetime
import io
import json
import sqlite3
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image as Picture
from pydantic import BaseModel

from midstream import Agent, Limits, MidstreamError, tool
from midstream import events as e
from midstream.kernel.transfer import Transfer
from midstream.messages import Image
from midstream.models import ScriptedModel
from midstream.util.threads import wait_for
from tests.support.agents import call, python, run

WHEN = pd.to_datetime(["2026-03-29 00:30", None, "2026-10-25 03:30"])
TYPED = pd.DataFrame(
    {
        "when": WHEN.tz_localize("Europe/Oslo"),
        "kind": pd.Categorical(["b", "a", None], ["b", "a"], ordered=True),
        "count": pd.array([1, None, 2**60], "Int64"),
        "wait": pd.to_timedelta([1, None, 3], "s"),
        "name": ["å", None, ""],
        "price": [Decimal("19.90"), None, Decimal("1.00")],
    },
    index=pd.Index(["x", "y", "z"], name="key"),
)
TABLES = [
    TYPED,
    TYPED.groupby("kind", observed=False).agg({"count": ["min", "max"]}),
    TYPED.set_index("kind", append=True),
    TYPED.iloc[:0],
    pd.DataFrame([[1, 2.5, 3]], columns=[2025, "a", "a"]),
    pd.DataFrame({"n": [1, 2]}, index=pd.date_range("2026-01-01", periods=2)),
    TYPED["count"],
    pd.Series([1.5, None]),
    pl.DataFrame({"day": [datetime.date(2026, 1, 1), None], "tags": [["a"], []]}),
    pl.Series("n", [1, None]),
    pa.table({"n": [1, None], "text": ["a", "b"]}),
]


def assert_same(got, sent):
    assert type(got) is type(sent)
    if isinstance(sent, pd.DataFrame):
        pd.testing.assert_frame_equal(got, sent, check_column_type=False)
    elif isinstance(sent, pd.Series):
        pd.testing.assert_series_equal(got, sent)
    else:
        assert got.equals(sent)


async def test_tables_go_from_a_tool_through_the_code_to_a_tool_unchanged(tmp_path):
    back = []

    def give(number: int):
        return TABLES[number]

    def take(kind):
        def keep(table: kind) -> None:
            back.append(table)

        return tool(keep, name=f"take_{kind.__module__[:2]}_{kind.__name__}")

    takers = {type(each): take(type(each)) for each in TABLES}
    code = "\n".join(f"{takers[type(t)].name}(give({n}))" for n, t in enumerate(TABLES))
    ran = await run(tmp_path, python(code), "Done.", tools=[give, *takers.values()])
    assert len(back) == len(TABLES), ran.feedback(1)
    for got, sent in zip(back, TABLES, strict=True):
        assert_same(got, sent)
    logged = json.dumps([each.to_dict() for each in ran.of(e.CallStarted | e.CallEnded)])
    assert "<DataFrame of 3 rows: when, kind" in logged and "19.9" not in logged


LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.decimals(allow_nan=False)
    | st.dates()
    | st.times()
    | st.datetimes(timezones=st.none() | st.just(datetime.UTC))
    | st.timedeltas()
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner)
        | st.tuples(inner, inner)
        | st.dictionaries(LEAVES, inner)
        | st.sets(st.text())
    ),
    max_leaves=12,
)


def test_every_supported_value_makes_the_round_trip(tmp_path):
    model = ScriptedModel(*["Done."] * 200)
    chat = wait_for(Agent(model, workspace=tmp_path, log=False).conversation().__aenter__())

    async def there_and_back(value):
        _ = [event async for event in chat.send("Look.", variables={"value": value})]
        return await chat.get("value")

    @settings(max_examples=100)
    @given(VALUES)
    def check(value):
        got = wait_for(there_and_back(value))
        assert got == value and (
            isinstance(value, list | dict | set | tuple) or repr(got) == repr(value)
        )

    try:
        check()
    finally:
        wait_for(chat.__aexit__())


async def test_a_frame_goes_in_as_a_variable_and_comes_out_as_the_answer(tmp_path):
    model = ScriptedModel(python("sales.to_csv('out.csv')\nfinal_answer(sales.head(2))"))
    agent, seen = Agent(model, workspace=tmp_path, output=pd.DataFrame), []
    result = await agent.arun("Trim it.", variables={"sales": TYPED}, on_event=seen.append)
    assert_same(result.answer, TYPED.head(2))
    assert "sales: DataFrame" in model.requests[0].messages[0].text
    assert "value: pandas.DataFrame" in model.requests[0].system
    [table] = [each for each in seen if isinstance(each, e.TableShown)]
    assert (table.columns[0], table.total, result.files) == ("key", 2, (tmp_path / "out.csv",))
    async with agent.conversation(resume=result.conversation) as chat:
        assert_same(await chat.get("sales"), TYPED)
        with pytest.raises(MidstreamError, match="no such variable"):
            await chat.get("absent")


async def test_a_figure_can_be_the_answer(tmp_path):
    code = "import matplotlib.pyplot as plt\nfigure, axes = plt.subplots()\nfinal_answer(figure)"
    result = (await run(tmp_path, python(code))).result
    assert isinstance(result.answer, Image) and result.answer in result.images


async def test_a_tool_gets_the_form_that_it_names_and_records_if_it_names_none(tmp_path):
    got = []

    def use(frame: pl.DataFrame, grid: np.ndarray, picture: Picture.Image, rows: list[dict]):
        got.extend([frame, grid, picture, rows])

    code = """
import numpy as np, pandas as pd
from PIL import Image
df = pd.DataFrame({'n': [1, 2]})
use(df, np.arange(4, dtype='int8').reshape(2, 2).T, Image.new('RGB', (3, 2)), df)
"""
    await run(tmp_path, python(code), "Done.", tools=[use])
    assert got[0].equals(pl.DataFrame({"n": [1, 2]})) and got[3] == [{"n": 1}, {"n": 2}]
    assert (got[1].dtype, got[1].tolist(), got[2].size) == ("int8", [[0, 2], [1, 3]], (3, 2))


async def test_a_native_call_shows_the_first_rows_and_leaves_a_variable(tmp_path):
    def query() -> pd.DataFrame:
        return pd.DataFrame({"n": range(100, 600)})

    replies = call("query"), call("run_code", code="final_answer(int(query_result.n.sum()))")
    ran = await run(tmp_path, *replies, tools=[query], protocol="native")
    assert "500 rows" in ran.feedback(1) and "\n109\n" in ran.feedback(1)
    assert "\n110" not in ran.feedback(1) and ran.result.answer == sum(range(100, 600))


async def test_a_table_over_the_cap_is_refused_both_ways(tmp_path):
    def big() -> pd.DataFrame:
        return pd.DataFrame({"n": range(10**6)})

    def take(table: pd.DataFrame) -> None:
        pytest.fail("It crossed.")

    back = python("import pandas as pd\ntake(pd.DataFrame({'n': range(10**6)}))")
    ran = await run(
        tmp_path, python("big()"), back, "Oh.", tools=[big, take], limits=Limits(table_mb=1)
    )
    assert "table_mb" in ran.feedback(1) and "table_mb" in ran.feedback(2)


def test_a_table_tool_is_refused_at_its_definition_without_the_extra(monkeypatch):
    monkeypatch.setitem(tool.__globals__, "find_spec", lambda _: None)

    def query() -> pd.DataFrame: ...

    with pytest.raises(MidstreamError, match=r"pip install '\.\[data\]'"):
        tool(query)


def arrow_file(table, **options):
    with pa.ipc.new_stream(
        file := io.BytesIO(), table.schema, options=pa.ipc.IpcWriteOptions(**options)
    ) as stream:
        stream.write_table(table)
    return file.getvalue()


def pickled_array():
    np.save(file := io.BytesIO(), np.array([{}], object))
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "make"),
    [
        ("table", lambda: arrow_file(pa.table({"n": np.zeros(10**6)}), compression="zstd")),
        ("table", lambda: arrow_file(pa.table({"n": pa.nulls(10**7)}))),
        ("table", lambda: b"nonsense"),
        ("array", pickled_array),
        ("link", None),
    ],
)
def test_the_host_reads_only_plain_data_of_a_bounded_size(tmp_path, kind, make):
    (tmp_path / ".midstream").mkdir()
    path = tmp_path / ".midstream" / ("a" * 32)
    if make:
        path.write_bytes(make())
    else:
        (tmp_path / "private").write_bytes(arrow_file(pa.table({"n": [1]})))
        path.symlink_to(tmp_path / "private")
    packed = {"kind": kind if make else "table", "form": "pyarrow.Table", "at": {"file": path.name}}
    with pytest.raises(MidstreamError, match="cannot be read"):
        Transfer(tmp_path, 2**20).unpack(packed)


class Line(BaseModel):
    price: Decimal
    weight: float


async def test_decimals_bytes_star_arguments_and_async_generators(tmp_path):
    got = []

    def pay(amount: Decimal, lines: list[Line], rate: float, *notes: str, scan: bytes) -> dict:
        got.extend([amount, lines, rate, notes, scan])
        return {"text": b"plain", "rows": [(1, b"\xff\x00")], "total": amount}

    async def pages():
        yield 1
        yield 2

    code = """
from decimal import Decimal as D
line = {'price': D('19.90'), 'weight': D('1.5')}
back = pay(D('12345678901234567.89'), [line], D('0.5'), 'a', 'b', scan=b'\\xfe')
print(back, pages())
final_answer(D('12345678901234567.89'))
"""
    ran = await run(tmp_path, python(code), tools=[pay, pages])
    assert (str(got[0]), str(got[1][0].price)) == ("12345678901234567.89", "19.90")
    assert got[2:] == [0.5, ("a", "b"), b"\xfe"] and ran.result.answer == got[0]
    back = {"text": "plain", "rows": [[1, b"\xff\x00"]], "total": "12345678901234567.89"}
    assert ran.output == f"{back} [1, 2]\n" and "*notes: str" in ran.model.requests[0].system


class SoldOut(LookupError):
    def __init__(self, seats):
        super().__init__(f"Only {seats} left.")
        self.seats, self.connection = seats, object()


class VerySoldOut(SoldOut):
    pass


@pytest.mark.parametrize(
    ("error", "caught", "looked_at", "expected"),
    [
        (KeyError(7), "KeyError", "[e.args, str(e)]", [[7], "7"]),
        (FileNotFoundError(2, "No", "a.md"), "OSError", "[e.errno, e.filename]", [2, "a.md"]),
        (sqlite3.OperationalError("locked"), "sqlite3.OperationalError", "str(e)", "locked"),
        (json.JSONDecodeError("Bad", "{", 1), "json.JSONDecodeError", "e.pos", 1),
        (VerySoldOut(2), "SoldOut", "[e.seats, str(e)]", [2, "Only 2 left."]),
        (SoldOut(2), "LookupError", "hasattr(e, 'connection')", False),
    ],
)
async def test_code_catches_a_tools_exception_by_its_class(
    tmp_path, error, caught, looked_at, expected
):
    def book():
        """Raises SoldOut if there are too few seats."""
        raise error

    code = f"import json, sqlite3\ntry: book()\nexcept {caught} as e: final_answer({looked_at})"
    assert (await run(tmp_path, python(code), tools=[book])).result.answer == expected


class Crowd:
    """Holds each caller until `size` are waiting, so a test passes only if they overlap."""

    def __init__(self, size):
        self.size, self.now, self.most, self.full = size, 0, 0, asyncio.Event()

    async def join(self):
        self.now += 1
        self.most = max(self.most, self.now)
        if self.now >= self.size:
            self.full.set()
        await asyncio.wait_for(self.full.wait(), 20)
        self.now -= 1


async def test_a_read_only_role_fans_out_16_at_a_time_with_data_by_keyword(tmp_path):
    crowd = Crowd(16)

    async def reply(request):
        await crowd.join()
        return request.messages[0].text.split("\n")[-2].upper()

    judge = Agent(ScriptedModel(*[reply] * 40), name="judge", code=False, read_only=True)
    code = "final_answer([judge('Spam?', mail=f'm{n}') for n in range(40)])"
    ran = await run(tmp_path, python(code), tools=[judge])
    assert ran.result.answer == [f"M{n}" for n in range(40)] and crowd.most == 16
    assert ran.result.usage.input_tokens == sum(x.usage.input_tokens for x in ran.of(e.StepEnded))


@pytest.mark.parametrize("read_only", [False, True])
async def test_a_role_with_code_gets_its_data_in_variables(tmp_path, read_only):
    name = "df" if read_only else "df_2"  # In a shared kernel, the caller's `df` stays.
    replies = python("open('x', 'w')"), python(f"final_answer(len({name}))")
    counter = Agent(ScriptedModel(*replies), name="counter", read_only=read_only)
    code = "import pandas as pd\ndf = pd.DataFrame({'n': range(5)})\n"
    code += "final_answer([counter('Count.', df=df.head(2)), len(df)])"
    assert (await run(tmp_path, python(code), tools=[counter])).result.answer == [2, 5]
    assert (tmp_path / "x").exists() != read_only


async def test_a_roles_data_hides_no_tool_of_its_own_or_of_its_caller(tmp_path):
    def shout(text: str) -> str:
        return text.upper()

    model = ScriptedModel(python("final_answer(shout(shout_3) + shout_2 + helper_2)"))
    helper = Agent(model, name="helper", tools=[shout])
    code = "final_answer([helper('Go.', shout='a', shout_2='b', helper='c'), callable(helper)])"
    assert (await run(tmp_path, python(code), tools=[helper])).result.answer == ["Abc", True]
    assert "shout_3: str 'a'" in model.requests[0].messages[0].text


@pytest.mark.parametrize(
    "loop",
    [
        "[price(x) for x in df['name']]",
        "[price(x) for x in df.name.unique()]",
        "[price(row.name) for row in df.itertuples()]",
        "[price(row['name']) for _, row in df.iterrows()]",
        "[price(a) for a, b in zip(df['name'], df['n'])]",
        "df['name'].map(price).tolist()",
        "df['name'].apply(lambda x: price(x.lower())).tolist()",
        "df.apply(lambda row: price(row['name']), axis=1).tolist()",
    ],
)
async def test_look_ahead_goes_through_an_analysts_loops(tmp_path, loop):
    crowd = Crowd(3)

    @tool(read_only=True)
    async def price(name: str) -> str:
        await crowd.join()
        return name * 2

    setup = "import pandas as pd\ndf = pd.DataFrame({'name': list('abc'), 'n': [1, 2, 3]})\n"
    ran = await run(tmp_path, python(f"{setup}out = {loop}\nfinal_answer(out)"), tools=[price])
    assert ran.result.answer == ["aa", "bb", "cc"] and len(ran.of(e.CallStarted)) == 3
