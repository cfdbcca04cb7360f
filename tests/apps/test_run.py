"""`midstream run`, `log`, `undo` and `doctor`, as a shell sees them."""

import io
import json
import signal
import socket
import subprocess
import sys

import pytest

from midstream.apps.progress import Progress
from midstream.events import (
    BlockStarted,
    Event,
    OutputWritten,
    StatementEnded,
    StatementQueued,
    StepEnded,
    StepStarted,
    TextWritten,
)
from midstream.messages import Usage
from tests.support.agents import python
from tests.support.command import command, midstream
from tests.support.loopback import STALL, HttpError, Loopback, Token, call

TOOLS = '''
from midstream import Agent, tool
from midstream.models import ScriptedModel

print("loading")

@tool(read_only=True)
def price(ticker: str) -> float:
    """Latest price."""
    print("looking")
    return 2.5

@tool(approve=True)
def buy(ticker: str) -> None:
    raise AssertionError

scout = Agent(ScriptedModel("Try A."), description="Finds shares.")
'''


def test_the_answer_is_alone_on_stdout_and_each_statement_is_marked(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    # A statement that calls or prints has its mark on a later line if it is slow.
    first = Token(python("t = 'A'\nx = price(t)\nprint('\\x1b[2J', scout('Which?'))\nx.y\nz = 1"))
    with Loopback(first, "It costs 2.5.") as server:
        done = midstream(tmp_path, "run", "Price?", "--tools", "tools.py", server=server)
    assert (done.returncode, done.stdout) == (0, "It costs 2.5.\n")
    for line in ["✓ t = 'A'", "price(ticker='A') → 2.5", "✗ x.y", "- z = 1  (skipped)"]:
        assert line in done.stderr
    assert "scout → Try A." in done.stderr and "AttributeError" in done.stderr
    assert "\x1b" not in done.stderr and "\\x1b[2J" in done.stderr


def test_json_events_and_a_task_from_stdin(tmp_path):
    with Loopback(python("final_answer({'n': float('nan'), 'm': 1})")) as server:
        done = midstream(tmp_path, "run", "-", "--json", server=server, input="\ufeffCount.")
    lines = [json.loads(line, parse_constant=pytest.fail) for line in done.stdout.splitlines()]
    events = [Event.from_dict(line) for line in lines]
    assert (events[0].task, events[-1].answer) == ("Count.", {"n": None, "m": 1})


def test_a_task_without_an_answer_exits_with_1(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)
    with Loopback(call("buy", ticker="A")) as server:
        flags = "--tools", "tools.py", "--max-steps", 1, "--protocol", "native"
        done = midstream(tmp_path, "run", "Buy.", *flags, server=server)
    assert (done.returncode, done.stdout) == (1, "")
    assert "nobody to ask" in done.stderr and "limit of 1 step was" in done.stderr


@pytest.mark.parametrize(
    ("flags", "mend"),
    [
        (["--model", "olama:x"], "ollama:x"),
        (["--model", "anthropic:x"], "ANTHROPIC_API_KEY"),
        (["--tools", "absent.py"], "absent.py does not exist"),
        (["--tools", "syntax.py"], "line 2: SyntaxError"),
        (["--tools", "raises.py"], "line 1: ModuleNotFoundError"),
        (["--tools", "plain.py"], "@tool"),
        (["--workspace", "absent"], "not a folder"),
        (["--timeout", "0"], "above 0"),
        (["--continue"], "no conversation to continue"),
    ],
)
def test_a_fault_in_the_set_up_gets_a_short_message(tmp_path, flags, mend):
    files = {"syntax.py": "x = 1\ndef (", "raises.py": "import absent", "plain.py": "def f(): ..."}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    done = midstream(tmp_path, "run", "Go.", "-q", *flags, env={"MIDSTREAM_MODEL": "ollama:x"})
    assert done.returncode and not done.stdout
    assert mend in done.stderr and len(done.stderr.splitlines()) == 1


def test_a_dead_server_and_a_wrong_model_name(tmp_path):
    with socket.socket() as unheard, Loopback(HttpError(404, "No model.")) as server:
        unheard.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unheard.getsockname()[1]}"
        dead = midstream(tmp_path, "run", "Go.", "-m", "ollama:x", "--base-url", url)
        wrong = midstream(tmp_path, "run", "Go.", server=server)
    assert dead.returncode == wrong.returncode == 1
    assert "ollama serve" in dead.stderr and "toy" in wrong.stderr
    assert "Traceback" not in dead.stderr + wrong.stderr


@pytest.mark.timeout(400)  # many commands
def test_continue_log_and_undo(tmp_path):
    work = tmp_path / "work"
    work.mkdir()
    (work / "a.txt").write_text("old")
    first = python(
        "n = 41\nopen('a.txt', 'w').write('new')\nopen('b.txt', 'w')\nfinal_answer('ok')"
    )
    with Loopback(first, *[python("n += 1\nfinal_answer(n)")] * 2) as server:
        midstream(work, "run", "Write the harbour files.", server=server)
        assert midstream(work, "run", "Add.", "--continue", server=server).stdout == "42\n"
        [about] = map(json.loads, midstream(work, "log", "--json").stdout.splitlines())
        id = about["id"][:8]
        assert midstream(tmp_path, "run", "Add.", "--resume", id, server=server).stdout == "43\n"
    assert about["seconds"] > 0 and about["usage"]["input_tokens"] > 0
    assert id in midstream(work, "log", "search", "HARBOUR").stdout
    shown = midstream(work, "log", "show", id).stdout
    assert "✓ n = 41" in shown and "Answer: 43" in shown
    midstream(work, "log", "export", id, "-o", tmp_path / "run.ipynb")
    assert json.loads((tmp_path / "run.ipynb").read_text())["nbformat"] == 4

    assert midstream(work, "undo").stdout == "Restored a.txt\nRemoved b.txt\n"
    assert [path.read_text() for path in work.iterdir()] == ["old"]
    assert midstream(work, "log", "delete", id).returncode == 0
    assert "no conversation" in midstream(work, "log", "show", id).stderr


def test_no_log_stores_nothing(tmp_path, private_home):
    with Loopback(python("x = 1\nfinal_answer(x)")) as server:
        assert midstream(tmp_path, "run", "Go.", "--no-log", server=server).stdout == "1\n"
    assert not any(path.is_file() for path in private_home.rglob("*"))


@pytest.mark.timeout(400)  # three commands
@pytest.mark.parametrize(
    ("reply", "moment"),
    [(["Thinking", STALL], "text_written"), (python("while True: pass"), "statement_started")],
    ids=["generating", "running"],
)
def test_ctrl_c_ends_the_task_and_keeps_the_work(tmp_path, reply, moment):
    with Loopback(python("x = 7\nfinal_answer(0)"), reply, python("final_answer(x)")) as server:
        midstream(tmp_path, "run", "Set.", server=server)
        arguments = command(server, "run", "Spin.", "-c", "--json")
        with subprocess.Popen(arguments, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as host:
            next(line for line in host.stdout if json.loads(line)["type"] == moment)
            host.send_signal(signal.SIGINT)
            assert json.loads(host.stdout.readlines()[-1])["status"] == "cut"
        assert host.returncode == 130
        assert midstream(tmp_path, "run", "Tell.", "-c", server=server).stdout == "7\n"


def test_a_reply_that_was_cut_is_shown_as_far_as_it_got():
    progress = Progress(shown := io.StringIO())
    for event in (StepStarted(1), TextWritten("So far"), StepEnded(1, "person", Usage())):
        progress.show(event)
    assert shown.getvalue() == "Step 1\n  So far\n"


def test_doctor_reports_what_is_in_force(tmp_path):
    closed = midstream(tmp_path, "doctor")
    granted = midstream(tmp_path, "doctor", "--allow-network")

    def row(done, label):
        return next(line for line in done.stdout.splitlines() if line.startswith(label))

    assert closed.returncode == 0 and "use the network" in row(closed, "Code cannot")
    assert "use the network" in row(granted, "Code can ")


def test_help_loads_no_runtime():
    arguments = [sys.executable, "-X", "importtime", "-m", "midstream", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert "run" in done.stdout and "midstream.agent" not in done.stderr


@pytest.mark.parametrize("size", [1, 7, 10_000])
def test_a_long_line_shows_its_start_however_it_arrives(size):
    progress, text = Progress(shown := io.StringIO()), f"1%\r2%\r\nstart{'.' * 600}end\r\n"
    progress.show(BlockStarted("b", "python"))
    progress.show(StatementQueued("s", "b", 1, "go()"))
    for start in range(0, len(text), size):
        progress.show(OutputWritten("s", text[start : start + size]))
    progress.show(StatementEnded("s", "done"))
    assert shown.getvalue() == f"✓ go()\n  │ 2%\n  │ start{'.' * 495}…\n"
