from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

from midstream.apps.acp.diffs import applied, proposed
from midstream.tools.edit import apply_edit

AWKWARD = ["", "x", "-- a", "++ b", "@@ -1 +1 @@", "\\ No newline at end of file", "é\f"]
lines = st.lists(st.sampled_from(AWKWARD), max_size=9)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(lines, lines, lines, st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.booleans())
def test_a_diff_holds_the_whole_file_before_and_after(tmp_path, head, put, tail, end, ended, bom):
    old = end.join([*head, "HERE", *tail]) + end * ended
    (tmp_path / "a").write_bytes(("\ufeff" * bom + old).encode())
    change = {"path": "a", "search": "HERE\n", "replace": "".join(f"{each}\n" for each in put)}
    preview = proposed(tmp_path, change)
    event = apply_edit(tmp_path, "a", (change["search"], change["replace"]))
    assume(event.diff)
    [diff], _ = applied(tmp_path, event)
    assert (diff.old_text, diff.new_text) == (
        old,
        (tmp_path / "a").read_bytes().decode("utf-8-sig"),
    )
    assert preview == [diff]


def test_a_file_that_has_changed_since_gives_only_the_edited_part(tmp_path):
    (tmp_path / "a").write_text("".join(f"{n}\n" for n in range(1, 10)))
    event = apply_edit(tmp_path, "a", ("9\n", "nine\n"))
    (tmp_path / "a").write_text("other\n")
    [diff], line = applied(tmp_path, event)
    assert (diff.old_text, diff.new_text, line) == ("6\n7\n8\n9\n", "6\n7\n8\nnine\n", 6)


def test_a_new_file_has_no_old_text(tmp_path):
    preview = proposed(tmp_path, {"path": "a", "search": "", "replace": "hi\n"})
    [diff], _ = applied(tmp_path, apply_edit(tmp_path, "a", ("", "hi\n")))
    assert (diff.old_text, diff.new_text) == (None, "hi\n") and preview == [diff]


def test_nothing_outside_the_workspace_is_previewed(tmp_path):
    (tmp_path / "secret").write_text("key\n")
    (workspace := tmp_path / "work").mkdir()
    (workspace / "link").symlink_to(tmp_path / "secret")
    for path in ("../secret", "link", None):
        assert proposed(workspace, {"path": path, "search": "key\n", "replace": ""}) == []
