"""What a grant opens, and what stays closed inside one."""

import json
import os
import sys

import pytest

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def test_the_environment_holds_only_ours_and_what_is_granted(machine):
    code = "import json, os; print(json.dumps(dict(os.environ)))"
    plain = json.loads(machine.output(code))
    assert "HOST_SECRET" not in plain and "MIDSTREAM_HOME" not in plain
    assert plain["HOME"] == plain["TMPDIR"] != str(machine.home)
    granted = json.loads(machine.output(code, env=["HOST_SECRET", "UNSET", "A=b=c d"]))
    assert {k: granted[k] for k in granted.keys() - plain} == {
        "HOST_SECRET": "canary",
        "A": "b=c d",
    }


def test_a_file_is_granted_without_its_neighbours(machine):
    notes, key = machine.file(machine.home / "notes"), machine.file(machine.home / "key")
    assert machine.can(f"open('{notes}').read()", read="~/notes")
    assert machine.can(f"open('{notes}', 'w').close()", write=notes)
    assert not machine.can(f"open('{key}').read()", write=notes)


def test_a_grant_works_by_the_name_it_was_given(machine):
    machine.file(machine.root / "disk" / "a b\n'\"" / "file")
    (link := machine.home / "link").symlink_to("../disk/a b\n'\"")
    assert machine.can(f"open('{link}/file').read()", read=link)


def test_a_link_put_in_place_of_a_grant_is_refused(machine):
    key = machine.file(machine.home / ".ssh" / "key")
    (machine.workspace / "inputs").symlink_to(key.parent)
    assert "is a link" in machine.run("pass", read=machine.workspace / "inputs").refusal
    assert machine.can("open('inputs/key').read()", read=key.parent)


def test_a_missing_grant_is_named(machine):
    assert "absent: there is no such" in machine.run("pass", read="absent").refusal


def test_the_home_folder_is_a_workspace_only_when_granted_by_name(machine):
    machine.workspace = machine.home
    assert "whole home folder" in machine.run("pass").refusal
    assert machine.can("open('new', 'w').close()", write="~")


@pytest.mark.parametrize("place", ["workspace", "read"])
def test_our_data_stays_out_of_reach_inside_a_grant(machine, place):
    around = machine.workspace if place == "workspace" else machine.root / "shared"
    machine.data = around / "deep" / "data"
    log, beside = machine.file(machine.data / "log"), machine.file(around / "deep" / "beside")
    grant = {"read": around} if place == "read" else {}
    assert machine.can(f"open('{log}').read()", unconfined=True)
    if machine.backend == "landlock":
        assert "Set MIDSTREAM_HOME" in machine.run("pass", **grant).refusal
        return
    assert machine.can(f"open('{beside}').read()", **grant)
    assert not machine.can(f"open('{log}').read()", **grant)
    assert not machine.can(f"open('{log}', 'w')", **grant)
    assert not machine.can(f"os.rename('{around}/deep', '{around}/moved')", **grant)


def test_our_data_cannot_be_granted_but_may_hold_a_workspace(machine):
    assert "Midstream's own data" in machine.run("pass", read=machine.data).refusal
    log = machine.file(machine.data / "log")
    machine.workspace = machine.file(machine.data / "task" / "file").parent
    assert machine.can("open('file', 'w').close()")
    assert not machine.can(f"open('{log}').read()")


def test_the_sandboxs_own_files_lie_in_no_grant(machine):
    beside = "open(os.environ['HOME'] + '/../breach', 'w')"
    assert not machine.can(beside, write=machine.temp)
    assert "Set TMPDIR" in machine.run("pass", write=["/tmp", "/var/tmp"]).refusal


def test_git_hooks_and_settings_are_read_only(machine):
    if machine.backend == "landlock":
        pytest.skip("Landlock cannot take back part of a grant, as the docs say")
    for name in ("hooks/pre-commit", "config", "index"):
        machine.file(machine.workspace / ".git" / name)
    assert machine.can("open('.git/config').read(); open('.git/index', 'w')")
    for attempt in (
        "open('.git/hooks/new', 'w')",
        "open('.git/config', 'a')",
        "os.rename('.git', 'x')",
    ):
        assert not machine.can(attempt)
        assert machine.can(attempt, unconfined=True)


@linux_only
def test_not_even_root_keeps_a_capability(machine):
    code = "import subprocess; subprocess.run(['cat', '/proc/self/status'])"
    status = dict(line.split(":", 1) for line in machine.output(code).splitlines())
    assert [int(status[name], 16) for name in ("CapEff", "CapPrm", "NoNewPrivs")] == [0, 0, 1]


@linux_only
def test_no_new_user_namespace(machine):
    code = "import ctypes; print(ctypes.CDLL(None).unshare(0x10000000))"
    if machine.output(code, unconfined=True) != "0":
        pytest.skip("this machine forbids them anyway")
    assert machine.output(code) == "-1"


def test_root_cannot_change_the_shared_device_files(machine):
    if machine.backend != "bubblewrap" or machine.user or os.geteuid():
        pytest.skip("only root under bubblewrap is both their owner and unbrokered")
    code = f"""
import os
null = os.fstat(os.open("/dev/null", os.O_WRONLY))
shared = (null.st_dev, null.st_ino) == {os.stat("/dev/null").st_dev, os.stat("/dev/null").st_ino}
print(shared and not os.statvfs("/dev/null").f_flag & os.ST_RDONLY)
"""
    assert (machine.output(code), machine.output(code, unconfined=True)) == ("False", "True")


def test_pandas_and_matplotlib_work(machine):
    if machine.user:
        pytest.skip("the system's interpreter lacks them")
    code = "import pandas; pandas.Series([1, 2]).plot().figure.savefig('plot.png')"
    outcome = machine.run(code)
    assert outcome.code == 0, outcome.err
    assert (machine.workspace / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_read_only_leaves_only_the_temporary_folder_writable(machine):
    machine.file(machine.workspace / "kept")
    out = machine.file(machine.root / "out" / "kept").parent
    code = f"""
import os, tempfile
tempfile.TemporaryFile().close()
for folder in (".", "{out}"):
    os.chdir(folder)
    print(open("kept").read())
    for change in (
        "open('new', 'w')", "open('kept', 'a')", "os.remove('kept')", "os.chmod('kept', 0o600)",
        "os.rename('kept', 'moved')", "os.mkdir('new')", "os.truncate('kept', 0)",
    ):
        try:
            eval(change)
            print(change)
        except OSError:
            pass
"""
    assert machine.output(code, read_only=True, write=out) == "canary\ncanary"
