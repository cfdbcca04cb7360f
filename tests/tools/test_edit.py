import os

import pytest

from midstream.reply.pieces import Edit, EditSearch
from midstream.tools.edit import EditError, apply_edit, check_search
from tests.reply.chunks import cases, parse


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes().decode() for path in files}


def refusal(function, *arguments):
    with pytest.raises(EditError) as raised:
        function(*arguments)
    return raised.value


@pytest.mark.parametrize("saved_on_windows", [False, True])
@pytest.mark.parametrize("early", [False, True], ids=["at-close", "checked-early"])
@pytest.mark.parametrize("case", cases("edits.jsonl"), ids=lambda case: case["id"])
def test_cases(case, early, saved_on_windows, tmp_path):
    def saved(name, text):
        windows = saved_on_windows and name in case["files"]
        return "\ufeff" + text.replace("\n", "\r\n") if windows else text

    workspace = tmp_path / "work"
    for name, text in case["files"].items():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_bytes(saved(name, text).encode())
    cause = None
    try:
        for piece in parse(case["reply"]):
            if isinstance(piece, EditSearch) and early:
                check_search(workspace, piece.path, piece.search)
            elif isinstance(piece, Edit):
                apply_edit(workspace, piece.path, piece.sections, piece.terminated)
    except EditError as error:
        cause = error.cause
    assert cause == case["expect"].get("error")
    expected = case["expect"].get("files", case["files"])
    assert files_in(tmp_path) == {f"work/{n}": saved(n, text) for n, text in expected.items()}


@pytest.mark.parametrize(
    ("before", "search", "replacement", "after"),
    [
        ("a\r\nb \nc\r\n", "a\nb\nc\n", "A\nb\nc\n", "A\r\nb \nc\r\n"),
        ("a\r\nb", "b\n", "b\nc\n", "a\r\nb\r\nc"),
        ("a\nb", "b\n", "", "a"),
        ("a\rb\r", "a\n", "x\ny\n", "x\ry\rb\r"),
        ("if a:\n  b\n", "    if a:\n      b\n", "    if a:\n\n      c\n", "if a:\n\n  c\n"),
        ("x = 1\n  x = 1\n", "  x = 1\n", "  x = 2\n", "x = 1\n  x = 2\n"),
        ("a\nb\n", "\nb\n\n", "\nc\n\n", "a\nc\n"),
        ("a\x0cb\u2028c\nd\n", "d\n", "e\n", "a\x0cb\u2028c\ne\n"),
        ("f(one, two)\r\nend\r\n", "two)\nen", "2)\nfin\nen", "f(one, 2)\r\nfin\r\nend\r\n"),
        ("f(one, two)", "one", "1", "f(1, two)"),
        ("x = 1\nx = 10\n", "x = 1", "x = 2", "x = 2\nx = 10\n"),
        ("", "", "new\n", "new\n"),
    ],
)
def test_matching(before, search, replacement, after, tmp_path):
    (tmp_path / "f").write_bytes(before.encode())
    check_search(tmp_path, "f", search)
    apply_edit(tmp_path, "f", (search, replacement))
    assert files_in(tmp_path) == {"f": after}


@pytest.mark.parametrize(
    ("content", "path", "sections", "cause"),
    [
        (b"max = 1\n", "f", ("x = 1\n", "y\n"), "no-match"),
        (b"if a:\n  b\n", "f", ("if a:\nb\n", "y\n"), "no-match"),
        (b"aaa\n", "f", ("aa", "b"), "ambiguous-match"),
        (b"a\n", "g", ("a\n", "b\n"), "not-found"),
        (b"a\n", "f", ("a\n",), "missing-divider"),
        (b"a\n\xe9\n", "f", ("a\n", "b\n"), "not-text"),
        (b"a\n", "f", ("a\n", "\ud800\n"), "not-text"),
        (b"a\n", ".git/config", ("", "b\n"), "protected-path"),
        (b"a\n", "..\\f", ("", "b\n"), "path-outside-workspace"),
    ],
)
def test_a_refusal_changes_nothing(content, path, sections, cause, tmp_path):
    (tmp_path / "f").write_bytes(content)
    assert refusal(apply_edit, tmp_path, path, sections).cause == cause
    assert os.listdir(tmp_path) == ["f"]
    assert (tmp_path / "f").read_bytes() == content


@pytest.mark.parametrize("search", ["rate_50 = 50\nrate_51 = 0\n", "rate_51 = 51.0\n"])
def test_a_failed_search_shows_the_nearest_lines(search, tmp_path):
    (tmp_path / "f").write_text("".join(f"rate_{n} = {n}\n" for n in range(100)))
    message = str(refusal(check_search, tmp_path, "f", search))
    assert "rate_50 = 50\nrate_51 = 51\n" in message
    assert "rate_40" not in message


def test_an_ambiguous_start_passes_while_a_divider_could_settle_it(tmp_path):
    (tmp_path / "f").write_text("Title\n=======\nTitle\n")
    check_search(tmp_path, "f", "Title\n")
    apply_edit(tmp_path, "f", ("Title\n", "", "Name\n"))
    assert files_in(tmp_path) == {"f": "Name\nTitle\n"}


def test_the_event_holds_a_unified_diff(tmp_path):
    created = apply_edit(tmp_path, "./d/f", ("", "a\nb"))
    assert (created.path, created.diff.splitlines()[:2]) == ("d/f", ["--- /dev/null", "+++ b/d/f"])
    assert apply_edit(tmp_path, "d/f", ("a\n", "c\n")).diff == (
        "--- a/d/f\n+++ b/d/f\n@@ -1,2 +1,2 @@\n-a\n+c\n b\n\\ No newline at end of file\n"
    )


def test_a_diff_deep_in_a_file_has_the_real_line_numbers(tmp_path):
    (tmp_path / "f").write_text("".join(f"{n}\n" for n in range(1, 100)))
    diff = apply_edit(tmp_path, "f", ("50\n", "x\ny\n")).diff
    assert diff.endswith("@@ -47,7 +47,8 @@\n 47\n 48\n 49\n-50\n+x\n+y\n 51\n 52\n 53\n")
