"""How events are drawn, and what a mention attaches."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from midstream import events as e
from midstream.apps.printable import printable
from midstream.apps.terminal.code import highlight
from midstream.apps.terminal.mentions import attach
from midstream.apps.terminal.scrollback import Scrollback
from midstream.messages import Image

MARKDOWN = (
    "# Title\n\n\nSome **bold** `code` and [a link](https://example.com).\n\n"
    "- an item that has to wrap round\n\n| a | b |\n|---|--:|\n| 1 | `2` |\n\n"
    "````md\n```\n| kept |\n````\n> said"
)
ACTIVE = "\x1b[2J\x1b]0;x\x07\x9b\u202e[red]&#x202e;"


def entries(*events):
    transcript = Scrollback()
    for event in (e.TaskStarted("Go", "model"), *events):
        transcript.show(event)
    transcript.break_off()
    return list(transcript.end.upwards())[::-1]


def rows(*events, width=60, expanded=False):
    drawn = [row for entry in entries(*events) for row in entry.draw(width, expanded)]
    return [row.plain.rstrip() for row in drawn[1:]]


def statement(source):
    return [
        e.BlockStarted("b", "python"),
        e.CodeWritten("b", source),
        e.StatementQueued("s", "b", 1, source),
    ]


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_markdown_is_drawn_the_same_however_it_streams(size, newline):
    text = MARKDOWN.replace("\n", newline)
    chunks = [e.TextWritten(text[at : at + size]) for at in range(0, len(text), size)]
    assert rows(*chunks, width=28) == [
        *("", "Title", "", "Some bold code and a link", "(https://example.com).", ""),
        *("• an item that has to wrap", "  round", "", "a   b", "─────", "1   2", ""),
        *("  ```", "  | kept |", "▎ said"),
    ]


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([*"\n\n |`~#>-*[]()!\\\t\r字", "```", "1.", "&#13;", "word", ACTIVE]))
)
def test_any_text_fits_its_width_and_stays_text(parts):
    text = "".join(parts)
    events = [
        *(e.ReasoningWritten(text), e.TextWritten(text), *statement(text)),
        *(e.OutputWritten("s", text), e.CallStarted("c", "t", {"a": text}, True, "s")),
        *(e.CallEnded("c", "failed", text), e.StatementEnded("s", "failed", text)),
        *(e.Notice(text), e.FileEdited(text, f"@@\n+{text}"), e.PlanUpdated((text,), 0)),
    ]
    for entry in entries(*events):
        for row in entry.draw(30, True):
            row.rstrip()
            assert row.cell_len <= 30 and "\n" not in row.plain
            assert printable(row.plain) == row.plain


@pytest.mark.parametrize("piece", ["word ", "x", "a line\n", "| a | b |\n"])
def test_no_entry_grows_with_the_reply(piece):
    def tallest(count):
        chunks = [e.TextWritten(piece * 10)] * count
        return max(len(entry.draw(100, False)) for entry in entries(*chunks)[:30])

    assert tallest(1500) == tallest(500) < 50


def test_a_string_keeps_its_colour_from_line_to_line():
    code = 'a = "\'\'\'"  # """\nb = """one\nif two\n""" if a else 3\n'
    lines = [
        each
        for each in entries(*statement(code), e.StatementEnded("s", "done"))
        if hasattr(each, "status")
    ]
    [green] = {span.style for span in highlight('"x"', "python").spans}

    def is_string(line, word):
        [row] = line.draw(60, False)
        at = row.plain.index(word)
        return any(span.start <= at < span.end and span.style == green for span in row.spans)

    assert not is_string(lines[1], "b") and is_string(lines[2], "if")
    assert not is_string(lines[3], "if")


def test_long_output_folds_and_a_progress_bar_shows_its_last_state():
    output = [e.OutputWritten("s", text) for text in ("".join(f"{n}\n" for n in range(999)),)]
    output += [e.OutputWritten("s", text) for text in ("10%\r", "50%", "\r99%\r", "\n")]
    folded = rows(*statement("f()"), *output)
    assert folded[-6:] == ["7", "… 988 more lines (Ctrl+O)", "996", "997", "998", "99%"]
    assert "… 600 lines are not kept here" in rows(*statement("f()"), *output, expanded=True)


def test_a_wide_table_is_cropped_until_it_is_unfolded():
    events = [*statement("f()"), e.OutputWritten("s", "one  two  three  four  five\n" * 3)]
    assert rows(*events, width=20)[-3:] == ["one  two  three  fo…"] * 3
    assert rows(*events, width=20, expanded=True)[-1] == "four  five"


def test_plans_repairs_figures_and_downloads_are_shown():
    drawn = rows(
        *(e.Notice(f"Downloading m: {n} of 9 MB.") for n in range(9)),
        e.PlanUpdated(("Read", "Sum"), 1),
        e.CallRepaired("price", "name", "Price is price."),
        e.ImageShown("", Image("image/png", ""), "figures/1.png"),
    )
    assert list(filter(None, drawn)) == [
        "· Downloading m: 8 of 9 MB.",
        *("[x] Read", "[ ] Sum"),
        "~ Fixed a call of price: Price is price.",
        "▣ Figure: figures/1.png (/open 1)",
    ]


def test_mentions_are_capped_and_stay_in_the_workspace(tmp_path):
    workspace = tmp_path / "work"
    workspace.mkdir()
    (tmp_path / "outside.txt").write_text("elsewhere")
    (workspace / "link.txt").symlink_to(tmp_path / "outside.txt")
    (workspace / "long.txt").write_text("a" * 40_000 + "TAIL")
    (workspace / "huge.txt").write_bytes(b"b" * 5_000_001)
    (workspace / "data.bin").write_bytes(b"\0\1")
    attached = attach(workspace, "@link.txt @../outside.txt @long.txt @huge.txt @data.bin a@b.c")
    assert len(attached.warnings) == 5 and attached.text.count("<file ") == 2
    assert not any(text in attached.text for text in ("elsewhere", "TAIL", "bbb", "\0"))


@pytest.mark.parametrize("kind", ["png", "jpeg", "gif", "webp"])
def test_an_image_is_told_by_its_content(tmp_path, kind):
    import PIL.Image

    PIL.Image.new("RGB", (2, 2)).save(tmp_path / "saved.png", kind)
    (tmp_path / "empty.png").touch()
    [image] = attach(tmp_path, "@saved.png @empty.png").images
    assert image.media_type == f"image/{kind}"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_in_another_encoding_is_named_and_not_garbled(tmp_path, encoding):
    (tmp_path / "menu.csv").write_text("café,3 €", encoding)
    attached = attach(tmp_path, "@menu.csv")
    assert "not UTF-8" in attached.warnings[0] and "caf" not in attached.text
