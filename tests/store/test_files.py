import errno
import os

import pytest

from midstream.util import files
from midstream.util.files import FileError, read_file, write_file


@pytest.fixture
def workspace(tmp_path):
    for name in ("work/sub", "work/.git", "outside"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "work/sub/f").write_text("inside")
    (tmp_path / "outside/f").write_text("canary")
    yield tmp_path / "work"
    assert os.listdir(tmp_path / "outside") == ["f"]
    assert (tmp_path / "outside/f").read_text() == "canary"


def cause(function, *arguments):
    with pytest.raises(FileError) as raised:
        function(*arguments)
    return raised.value.cause


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("../outside/f", "path-outside-workspace"),
        ("~/f", "path-outside-workspace"),
        ("to_folder/f", "path-outside-workspace"),
        ("to_file", "path-outside-workspace"),
        ("dangling", "path-outside-workspace"),
        (".git/config", "protected-path"),
        ("sub/.GIT/config", "protected-path"),
        ("to_git/config", "protected-path"),
        ("fifo", "not-a-file"),
        ("loop", "not-a-file"),
        ("sub", "not-a-file"),
        ("sub/f/g", "not-a-file"),
        ("", "not-a-file"),
        ("a\0b", "invalid-path"),
        ("x" * 300, "inaccessible"),
    ],
)
def test_refused_paths(workspace, path, expected):
    links = {"to_folder": "../outside", "to_file": "../outside/f", "dangling": "../outside/new"}
    for name, target in {**links, "to_git": ".git", "loop": "loop"}.items():
        (workspace / name).symlink_to(target)
    os.mkfifo(workspace / "fifo")
    assert cause(read_file, workspace, path, 100) == expected
    assert cause(write_file, workspace, path, b"x") == expected


@pytest.mark.parametrize("swapped", ["sub", "sub/f"])
@pytest.mark.parametrize(("function", "argument"), [(read_file, 100), (write_file, b"x")])
def test_a_link_swapped_in_after_the_check(workspace, monkeypatch, swapped, function, argument):
    locate = files.locate

    def locate_then_swap(*arguments):
        found = locate(*arguments)
        (workspace / swapped).rename(workspace / "old")
        (workspace / swapped).symlink_to(workspace.parent / swapped.replace("sub", "outside"))
        return found

    monkeypatch.setattr(files, "locate", locate_then_swap)
    assert cause(function, workspace, "sub/f", argument) == "not-a-file"


def test_a_hard_link_is_neither_read_nor_written_through(workspace):
    os.link(workspace.parent / "outside/f", workspace / "hard")
    assert cause(read_file, workspace, "hard", 100) == "hard-link"
    write_file(workspace, "hard", b"new")
    assert read_file(workspace, "hard", 100) == b"new"


def test_links_and_absolute_paths_that_stay_inside_work(workspace):
    (workspace / "alias").symlink_to("sub/f")
    (workspace / "sub/f").chmod(0o751)
    write_file(workspace, "alias", b"new")
    assert read_file(workspace, str(workspace / "sub/f"), 3) == b"new"
    assert cause(read_file, workspace, "alias", 2) == "too-large"
    assert (workspace / "alias").is_symlink()
    assert (workspace / "sub/f").stat().st_mode & 0o777 == 0o751


def test_a_failed_write_leaves_the_old_file_alone(workspace, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert cause(write_file, workspace, "sub/f", b"new") == "inaccessible"
    assert os.listdir(workspace / "sub") == ["f"]
    assert (workspace / "sub/f").read_text() == "inside"
