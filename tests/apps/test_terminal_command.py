"""The real command, on a pseudo-terminal and off one."""

import re
import subprocess
import sys

import pytest

from benchmarks.terminal import ESC, Terminal
from midstream.store.log import Log
from tests.support.agents import python
from tests.support.loopback import STALL, Loopback

NOISY = '''
import subprocess
from midstream import tool

@tool
def noisy() -> str:
    """Prints, as does its child, which also reads its input."""
    print("host \\x1b[5J")
    subprocess.run(["sh", "-c", r"cat; printf 'child \\033[5J\\n' >&2"])
    return "quiet"
'''


def midstream(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "midstream", *arguments]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def test_escape_closes_the_stream_and_nothing_else_writes_on_the_screen(tmp_path):
    (tmp_path / "tools.py").write_text(NOISY)
    code = "```python\nimport time\nnoisy()\nprint('code \\033[5J')\ntime.sleep(600)\n"
    replies = [code + "open('late', 'w')\n", STALL], python("final_answer(6 * 7)")
    with (
        Loopback(*replies) as server,
        Terminal(server, tmp_path, "--tools", "tools.py", NO_COLOR="1") as terminal,
    ):
        terminal.sees("/help")
        terminal.press("one\x1b\rtwo\r")
        for text in (r"host \x1b[5J", r"child \x1b[5J", r"┆ code \x1b[5J", "▶ │ time.sleep"):
            terminal.sees(text)
        terminal.press(ESC)
        assert server.requests[0].wait().hung_up
        terminal.sees("send a correction")
        terminal.press("\x1b[200~pasted\rlines\x1b[201~\r")
        terminal.sees("● 42")
        terminal.press("\x04")
        assert terminal.process.wait(60) == 0
        terminal.sees(f"midstream --resume {Log().latest(tmp_path)[:8]}")
    asked = [request.body["messages"][-1]["content"] for request in server.requests]
    assert asked[0] == "one\ntwo" and asked[1].endswith("pasted\nlines")
    assert not (tmp_path / "late").exists()
    assert "\x1b[5J" not in terminal.written and "\x1b[?1049l" in terminal.written
    styles = ";".join(re.findall(r"\x1b\[([\d;]*)m", terminal.written)).split(";")
    assert set(styles) <= {*"0123479", "39", "49"}


def test_help_is_a_short_list_of_commands_and_loads_no_screen():
    done = midstream("--help")
    assert "  chat " in done.stdout and "  run " in done.stdout and "--model" not in done.stdout
    assert "textual" not in done.stderr


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ((), "midstream run"),
        (("--model", "run"), "midstream run"),
        (("--model", "nowhere", "run", "Go"), "'nowhere' names no provider"),
        (("--plan", "undo"), "No such option: --plan"),
    ],
)
def test_flags_before_a_command_reach_it_and_the_chat_needs_a_terminal(arguments, said):
    done = midstream(*arguments)
    assert done.returncode == 2 and said in done.stderr
