"""What cannot run on every machine: filters for each architecture, and Seatbelt's profile."""

import re
import struct
from pathlib import Path

import pytest

from midstream.kernel.sandbox import Sandbox, landlock, seatbelt, seccomp
from midstream.kernel.sandbox.policy import make_policy
from midstream.kernel.sandbox.seccomp import ABSENT, ALLOW, ASK, DENY

HEADERS = {
    "x86_64": "/usr/include/x86_64-linux-gnu/asm/unistd_64.h",
    "aarch64": "/usr/include/asm-generic/unistd.h",
}


def judge(program, mark, number, *arguments):
    """Run a filter as the kernel would."""
    data = struct.pack("<IIQ6Q", number, mark, 0, *arguments, *[0] * (6 - len(arguments)))
    steps, at, value = list(struct.iter_unpack("<HBBI", program)), 0, 0
    while True:
        operation, if_true, if_false, operand = steps[at]
        at += 1
        match operation:
            case 0x06:
                return operand
            case 0x20:
                (value,) = struct.unpack_from("<I", data, operand)
            case 0x54:
                value &= operand
            case 0x15:
                at += if_true if value == operand else if_false
            case 0x35:
                at += if_true if value >= operand else if_false


@pytest.mark.parametrize("kind", seccomp.MACHINES)
def test_call_numbers_match_the_kernels_headers(kind):
    if not Path(HEADERS[kind]).exists():
        pytest.skip("the headers are not installed")
    found = re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", Path(HEADERS[kind]).read_text())
    theirs, ours = {name: int(number) for name, number in found}, seccomp.numbers(kind)
    assert {n: theirs[n] for n in seccomp.numbers("x86_64") if n in theirs} == {
        name: number for name, number in ours.items() if name in theirs or number < 424
    }


@pytest.mark.parametrize("kind", seccomp.MACHINES)
def test_the_filter_judges_alike_on_each_architecture(kind, monkeypatch):
    monkeypatch.setattr(landlock, "can_copy_sockets", lambda: False)
    rules = landlock._filter(version=2, network=False)
    assert set(rules) <= set(seccomp.numbers("x86_64"))
    program, mark, calls = (
        seccomp.compile_rules(rules, kind),
        seccomp.MACHINES[kind],
        seccomp.numbers(kind),
    )
    for name, arguments, verdict in [
        ("socket", (2, 1), DENY),
        ("socket", (1, 1), DENY),  # With no way to judge `connect`, only pairs are left.
        ("socketpair", (1, 1 | 0x80000), ALLOW),
        ("socketpair", (1, 2), DENY),
        ("ioctl", (0, 0x5412 | 1 << 32), DENY),
        ("ioctl", (0, 0x5413), ALLOW),
        ("kill", (0, 9), ALLOW),
        ("kill", (7, 9), ASK),
        ("fchmodat", (), ASK),
        ("io_uring_setup", (), ABSENT),
    ]:
        assert judge(program, mark, calls[name], *arguments) == verdict, name
    assert judge(program, mark, 63) == ALLOW
    assert judge(program, mark, 0x40000000 + 41) == ABSENT  # x32
    assert judge(program, 0x40000003, 63) == ABSENT  # i386


@pytest.mark.parametrize("network", [False, True])
def test_seatbelts_profile_is_whole_and_keeps_paths_out_of_its_text(tmp_path, monkeypatch, network):
    (workspace := tmp_path / '") (allow default').mkdir()
    monkeypatch.setenv("MIDSTREAM_HOME", str(workspace / "data"))
    text, parameters = seatbelt.profile(
        make_policy(Sandbox(network=network), workspace, tmp_path / "p")
    )
    assert text.startswith("(version 1)\n(deny default)") and "allow default" not in text
    assert text.count("(") == text.count(")")
    assert re.findall(r'\(param "(\w+)"\)', text) == list(parameters)
    assert ("remote ip" in text) == network
    rules = re.findall(r'\((\w+) [^(]*file-write\*.*"(P\d+)"', text)
    assert [(verdict, parameters[name]) for verdict, name in rules] == [
        ("allow", workspace),
        ("allow", tmp_path / "p" / "home"),
        ("deny", workspace / "data"),
    ]
