"""The aids that every model gets."""

import re

import pytest

from midstream import Agent
from midstream.errors import MidstreamError
from midstream.models import ScriptedModel

TABLE = "port,kg,note\nOslo,12.5,\nBergen,n.a.,x\n"
COLUMNS = "Its columns, with a value:\n{'port': 'Oslo', 'kg': 'n.a.', 'note': 'x'}"


def code(text):
    return f"```python\n{text}\n```"


@pytest.fixture
def run(tmp_path):
    (tmp_path / "t.csv").write_text(TABLE)

    async def run(*replies, task="Sum t.csv.", size="small", **options):
        model = ScriptedModel(*replies)
        model.size = size
        result = await Agent(model, workspace=tmp_path, **options).arun(task)
        return result, [each.text for each in result.history if each.role == "user"]

    return run


@pytest.mark.parametrize(
    ("saved", "facts"),
    [
        (TABLE, ""),
        ("\ufeff" + TABLE.replace("\n", "\r\n") + ",,\r\n\r\n", ""),
        (TABLE.replace(",", ";"), ", separated by ';'. Read it with sep=';'"),
        ("Landings,,\n\n" + TABLE, ", with its header on line 3. Read it with skiprows=2"),
    ],
)
async def test_a_named_table_is_described_as_people_save_it(run, tmp_path, saved, facts):
    (tmp_path / "My Data.CSV").write_bytes(saved.encode())
    _, told = await run(code("final_answer('a')"), task='Look at "My Data.CSV", not gone.csv')
    assert told[0].endswith(f"gone.csv\n\nMy Data.CSV has 2 rows{facts}. {COLUMNS}")


async def test_named_columns_workbooks_and_json_are_described(run, tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    book.create_sheet("R&D")
    book.save(tmp_path / "b.xlsx")
    (tmp_path / "c.json").write_text('{"a": [1]}')
    (tmp_path / "broken.xlsx").write_text("no")
    _, told = await run(
        code("final_answer('a')"), task="kg by port: t.csv b.xlsx c.json broken.xlsx"
    )
    for fact in "'kg' has numbers, and text: 'n.a.'", "one of 'Oslo', 'Bergen'", "'Sheet', 'R&D'":
        assert fact in told[0]
    assert told[0].endswith("c.json holds: dict {'a': list of 1 [1]}")


async def test_a_preview_obeys_the_sandbox_and_approvals(run, tmp_path, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("outside") / "secret.csv").write_text("key,b\nhunter,1\n")
    (tmp_path / "link.csv").symlink_to(outside)
    _, told = await run("No.", "No.", task=f"Read link.csv and {outside}")
    assert "hunter" not in told[0]
    assert (await run("No.", "No.", ask=["run_code"]))[1][0] == "Sum t.csv."


async def test_a_silent_block_reports_its_small_values(run):
    block = code(
        "n = 3\nxs = list(range(n))\nmean, top = sum(xs) / 2, str(xs)[:2]\nz = top * len(xs) * 9"
    )
    _, told = await run(block, "Done.", task="Go.")
    assert told[1] == "Ran lines 1-4, with no output.\nmean = 1.5\ntop = '[0'"
    assert (await run(block, "Done.", task="Go.", aids=False))[1][1].endswith("no output.")


@pytest.mark.parametrize(
    "answer",
    ["The mean is 31.5.", code("final_answer('mean: 31.50')"), code("m = 31.5\nfinal_answer(m)")],
)
async def test_made_up_figures_are_sent_back_once(run, answer):
    result, told = await run(answer, answer)
    assert "No output has shown 31.5" in told[1] and "31.5" in str(result.answer)
    assert len((await run(answer, aids=["preview"]))[0].history) <= 3
    assert len((await run(answer, task="Guess a number."))[0].history) <= 3


@pytest.mark.parametrize(
    ("answer", "size"),
    [
        ("About 1,234.57, or 25% of 2.", "small"),
        (code("final_answer(f'{x * 3:.2f}')"), "small"),
        ("It is 1234.567, and twice that is 2469.1.", "large"),
    ],
)
async def test_figures_that_were_seen_or_computed_stand(run, answer, size):
    result, _ = await run(code("x = 1234.567\nprint(x, 1 / 4)"), answer, size=size)
    assert result.status == "answered"


@pytest.mark.parametrize(
    "text",
    [
        "final_answer({@age[a]})",
        "Here it is:\nfinal_answer(x)",
        "`final_answer('a'`",
        "So: final_answer(x)",
    ],
)
async def test_a_broken_final_answer_is_never_the_answer(run, text):
    result, told = await run(text, "Good.", task="Go.")
    assert result.answer == "Good." and "did not run" in told[1]


@pytest.mark.parametrize(("size", "whole"), [("small", 1), ("large", 2)])
async def test_a_repeated_block_is_cut_early_and_only_once(run, size, whole):
    block = code("a = 1\nb = 2\nc = 3\nd = 4\ne = 5\nprint(e)")
    result, told = await run(*[block] * (whole + 2), "Done.", task="Go.", size=size)
    assert ["was stopped" in each for each in told[1:]] == [*[False] * whole, True, False]
    assert "e = 5" not in result.history[1 + 2 * whole].text


def test_an_unknown_aid_is_refused():
    with pytest.raises(MidstreamError, match=r"no aid 'previews'.*preview, values"):
        Agent(aids=["previews"])


async def test_half_a_form_and_a_nan_are_each_sent_back_once(run):
    task, half = (
        "Sum t.csv, as\n<kg: x>\n<port: y>\nMail me@home: now.",
        code("final_answer('<kg: nan>')"),
    )
    result, told = await run(half, half, half, task=task)
    assert "holds nan" in told[1] and "lacks <port: from" in told[2]
    assert result.answer == "<kg: nan>"
    assert (await run(half, task=task, size="large"))[0].answer == "<kg: nan>"


@pytest.mark.parametrize(("task", "shown"), [("Say hello.", False), ("Say <word: x>.", True)])
async def test_a_form_is_in_the_prompt_only_if_the_task_has_one(tmp_path, task, shown):
    model = ScriptedModel("Hello.")
    await Agent(model, workspace=tmp_path).arun(task)
    assert ("<fare:" in model.requests[0].system) is shown


@pytest.mark.parametrize(
    ("cells", "amounts"),
    [
        (["$1,822.50", "-$3.00", "12"], [1822.5, -3, 12]),
        (["1.822,50 €", "3,5 €"], [1822.5, 3.5]),
        (["1,822", "USD 12"], [1822, 12]),
        (["12 kg", "1 200 kg"], [12, 1200]),
        (["15%", "2.5%"], [15, 2.5]),
    ],
)
async def test_the_advice_on_numbers_written_as_text_is_right(run, tmp_path, cells, amounts):
    pandas = pytest.importorskip("pandas")
    pandas.DataFrame({"id": 1, "cost": cells}).to_csv(tmp_path / "t.csv", index=False)
    _, told = await run(code("final_answer('a')"), task="Sum cost in t.csv.")
    advice = told[0].partition("'cost' is numbers written as text. Convert it first: ")[2]
    assert list(eval(f"column{advice}", {"column": pandas.Series(cells)})) == amounts


@pytest.mark.parametrize(
    "cells",
    [
        ["$3", "€4"],
        ["3 kg", "400 g"],
        ["(3.00)", "4.00"],
        ["1.2.2024", "3.4.2024"],
        ["12A", "3A"],
        ["555 123 4567", "+44 20 7946 0000"],
        ["1.822 €", "12 €"],
        ["1,50 €", "1,822.00 €"],
        ["Rs. 12", "Rs. 3"],
    ],
)
async def test_no_conversion_is_advised_that_could_be_wrong(run, tmp_path, cells):
    (tmp_path / "t.csv").write_text("id,cost\n" + "".join(f'1,"{each}"\n' for each in cells))
    _, told = await run(code("final_answer('a')"), task="Sum cost in t.csv.")
    assert "has 2 rows" in told[0] and "Convert" not in told[0]


async def test_spellings_of_one_value_are_pointed_out(run, tmp_path):
    (tmp_path / "t.csv").write_text("port,kg\nOslo,1\noslo ,2\nBergen,3\n")
    _, told = await run(code("final_answer('a')"), task="Sum t.csv by port.")
    assert "'port' spells a value in several ways: 'Oslo', 'oslo '." in told[0]


async def test_a_short_source_file_is_shown_once(run, tmp_path):
    (tmp_path / "a.py").write_bytes(b"\xef\xbb\xbfx = 1\r\n")
    (tmp_path / "long.py").write_text("y = 2\n" * 500)
    task = "Fix a.py and long.py"
    assert (await run("Done.", task=task))[1] == [f"{task}\n\na.py holds:\nx = 1"]
    assert (await run("Done.", task=f"{task}: x = 1"))[1] == [f"{task}: x = 1"]


@pytest.mark.parametrize(
    ("saved", "how"),
    [
        ("shop;sum\nUlm;4,50\nKiel;2,25\n", "sep=';'"),
        ("shop;sum\nUlm, Donau;4,50\nKiel, Nord;2,25\n", "sep=';'"),
        ("Report,\n\nshop,sum\nUlm,4\nKiel,2\n", "skiprows=2"),
        ("Report\nshop\tsum\nUlm\t4\nKiel\t2\n", "sep='\\t', skiprows=1"),
    ],
)
async def test_the_advice_on_reading_two_columns_is_right(run, tmp_path, saved, how):
    (tmp_path / "t.csv").write_text(saved)
    block = f"import pandas\nfinal_answer(list(pandas.read_csv('t.csv', {how})))"
    result, told = await run(code(block))
    assert "has 2 rows" in told[0] and f"Read it with {how}." in told[0]
    assert result.answer == ["shop", "sum"]


@pytest.mark.parametrize("size", ["small", "large"])
async def test_a_small_model_sees_the_short_results_of_a_silent_block(run, size):
    def echo(text: str) -> list[str]:
        return [text]

    block = code("a = echo('ok')\nb = echo('x' * 200)")
    _, told = await run(block, "Done.", task="Go.", tools=[echo], size=size)
    assert told[1].endswith('echo returned ["ok"]') == (size == "small")


async def test_a_named_test_is_shown_with_the_modules_that_it_imports(run, tmp_path):
    files = {
        "tests/test_fee.py": "import os\nimport rates\nfrom shop.fee import fee\nimport third\n",
        "tests/rates.py": "RATE = 2",
        "src/shop/fee.py": "fee = 1",
        "third.py": "over = 'the limit'",
        "main.py": "import third",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    _, told = await run("Done.", task="tests/test_fee.py fails. See main.py")
    assert told[0].endswith("tests/rates.py holds:\nRATE = 2\n\nsrc/shop/fee.py holds:\nfee = 1")
    assert "the limit" not in told[0]


async def test_all_the_advice_on_a_german_export_gives_its_total(run, tmp_path):
    saved = "Umsatz;;\n\nTag;Ort;Betrag\n1.2.;Süd;1.000,50 €\n2.2.;Nord;2,25 €\n;Summe;1.002,75 €\n"
    (tmp_path / "t.csv").write_text(saved, encoding="cp1252", newline="\r\n")
    _, [told] = await run("Done.", task="Total the revenue in t.csv.")
    options = re.search(r"Read it with (.*?)\. Its", told)[1].replace("its encoding (often", "")
    rows, convert = (re.search(f"{x}: (.*)", told)[1] for x in ("leave it out", "Convert it first"))
    total = f"pd.read_csv('t.csv', {options.replace(')', '')}){rows}['Betrag']{convert}.sum()"
    result, _ = await run(code(f"import pandas as pd\nfinal_answer(float({total}))"), aids=False)
    assert result.answer == 1002.75


@pytest.mark.parametrize(
    ("rows", "is_total"),
    [
        ("a,1\nb,2\nGrand Total:,3", True),
        ("a,1\nb,2\n,3", True),
        ("a,1\n,2\n,3", False),
        ("total,1\nb,2\ntotal,3", False),
        ("a,1\nb,2\nTotal Recall,3", False),
        ("a,1\nb,2\n,unknown", False),
    ],
)
async def test_a_row_of_totals_is_pointed_out(run, tmp_path, rows, is_total):
    (tmp_path / "t.csv").write_text(f"name,n\n{rows}\n")
    assert ("looks like a total" in (await run("Done."))[1][0]) == is_total


async def test_amounts_that_the_task_does_not_mean_are_not_remarked_on(run, tmp_path):
    (tmp_path / "t.csv").write_text("kg,price\n1,$5\n2,$6\n")
    assert "as text" not in (await run("Done.", task="Sum kg in t.csv."))[1][0]
    assert "'price' is numbers" in (await run("Done.", task="Sum the costs in t.csv."))[1][0]


async def test_a_sheet_is_described_as_the_same_table_in_a_file_is(run, tmp_path):
    book = pytest.importorskip("openpyxl").Workbook()
    for name in "A", "B", "Catch":
        sheet = book.create_sheet(name)
        for row in ["Landings"], [], ["port", "kg"], ["Oslo", 12.5], ["Bergen", 3], ["Total", 15.5]:
            sheet.append(row)
    sheet["F90"].number_format = "0.0"
    book.save(tmp_path / "b.xlsx")
    (tmp_path / "t.csv").write_text("Landings\n\nport,kg\nOslo,12.5\nBergen,3\nTotal,15.5\n")
    _, [told] = await run("Done.", task="The catch by port, in b.xlsx and t.csv")
    sheets, table = told.split("\n\nt.csv ")
    assert "skiprows=2" in table and f"\n'Catch' {table}\n" in sheets and "'B' has" not in sheets
