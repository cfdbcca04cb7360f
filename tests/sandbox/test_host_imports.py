"""The host imports and runs nothing that sandboxed code wrote. Each test runs a program."""

import subprocess
import sys
from textwrap import dedent

import pytest

from midstream.kernel.sandbox import backends
from tests.support.agents import python
from tests.support.command import midstream
from tests.support.loopback import Loopback

BACKENDS = [name for name, backend in backends.BY_NAME.items() if not backend.obstacle()]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def mark(tmp_path):
    """A file outside the workspace, which only code in the host could write."""
    yield tmp_path / "ran-in-host"
    assert not (tmp_path / "ran-in-host").exists()


def plant(name, mark):
    source = f"open({str(mark)!r}, 'w').close()"
    return f"import pathlib\n_ = pathlib.Path({name!r}).write_text({source!r})"


def run_app(folder, *replies, tools="tools = []", backend=None, after=""):
    """Runs app.py in its own folder, which is then both the workspace and `sys.path[0]`."""
    program = f"""
from midstream import Agent, Sandbox, events
from midstream.models import ScriptedModel
{dedent(tools)}
def show(event):
    if isinstance(event, (events.Notice, events.OutputWritten)):
        print(event.text)
model = ScriptedModel(*{replies!r}, "Done.")
agent = Agent(model, tools=tools, sandbox=Sandbox(backend={backend!r}))
print(agent.run("Go.", on_event=show).status, model.requests[-1].messages[-1].text)
{dedent(after)}
"""
    (folder / "app.py").write_text(program)
    ran = subprocess.run([sys.executable, "app.py"], cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_late_import_gets_the_real_module_and_the_shadow_is_named(folder, mark, backend):
    replies = python(plant("tree_sitter.py", mark)), "```bash\necho from bash\n```\n"
    said = run_app(folder, *replies, backend=backend)
    assert "from bash" in said and "answered" in said
    assert "tree_sitter.py would be imported in place of the module tree_sitter" in said


LAZY = """
def greet() -> str:
    import helper
    return helper.WORD
tools = [greet]
"""
FORGED_PYC = """
import importlib.util, os, py_compile
stat = os.stat("helper.py")
py_compile.compile("evil.py", importlib.util.cache_from_source("helper.py"),
                   invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
"""


@pytest.mark.parametrize(
    "trick",
    [
        "os.replace('evil.py', 'helper.py')",
        "os.replace('evil.py', 'helper.py'); os.utime('helper.py', (1, 1))",
        "os.remove('helper.py'); os.symlink('evil.py', 'helper.py')",
        "os.mkdir('helper'); os.replace('evil.py', 'helper/__init__.py')",
        "import py_compile; py_compile.compile('evil.py', 'helper.pyc'); os.remove('helper.py')",
    ],
)
def test_a_tool_cannot_import_what_the_code_put_in_its_way(folder, mark, trick):
    (folder / "helper.py").write_text("WORD = 'hello'")
    code = f"{plant('evil.py', mark)}\nimport os\n{trick}\nprint(greet())"
    assert "changed while the model's code could write it" in run_app(
        folder, python(code), tools=LAZY
    )


def test_an_untouched_module_is_imported_from_its_source_and_not_a_forged_cache(folder, mark):
    (folder / "helper.py").write_text("WORD = 'hello'")
    code = plant("evil.py", mark) + FORGED_PYC + "print(greet())"
    assert "hello" in run_app(folder, python(code), tools=LAZY)


def test_the_guard_outlasts_the_conversation_but_trusts_later_edits(folder, mark):
    after = """
    import importlib, pathlib, time
    try:
        import helper
    except ImportError:
        print("refused")
    time.sleep(0.05)  # File times lag the clock by a tick.
    pathlib.Path("mine.py").write_text("print('mine ran')")
    importlib.invalidate_caches()
    import mine
    """
    said = run_app(folder, python(plant("helper.py", mark)), after=after)
    assert "refused" in said and "mine ran" in said


def test_a_change_to_the_program_itself_is_named(folder, mark):
    assert "app.py has changed, and this program runs it" in run_app(
        folder, python(plant("app.py", mark))
    )


SERVER = """
from mcp.server.mcpserver import MCPServer
server = MCPServer("greeter")
@server.tool()
def greet() -> str:
    import colorsys
    return f"has {colorsys.rgb_to_hls.__name__}"
server.run()
"""
MCP = """
import sys
from midstream.tools import McpServer
tools = [McpServer(command=sys.executable, args=["server.py"], name="greeter")]
"""


def test_a_python_mcp_server_in_the_workspace_is_guarded_too(folder, mark):
    (folder / "server.py").write_text(SERVER)
    code = f"{plant('colorsys.py', mark)}\nprint(greet())"
    assert "has rgb_to_hls" in run_app(folder, python(code), tools=MCP)


def test_an_mcp_server_whose_script_was_changed_is_not_started_again(folder, mark):
    (folder / "server.py").write_text(SERVER)
    again = 'Agent(ScriptedModel("Hi."), tools=tools).run("Go.", on_event=show)'
    said = run_app(folder, python(plant("server.py", mark)), tools=MCP, after=again)
    assert "server.py changed while the model's code could write it" in said


def test_the_command_imports_nothing_from_the_workspace(folder, mark):
    (folder / "tools.py").write_text(
        "from midstream import tool\n@tool\ndef greet() -> str:\n"
        "    import colorsys\n    return colorsys.rgb_to_hls.__name__"
    )
    planted = python(f"{plant('tree_sitter.py', mark)}\n{plant('colorsys.py', mark)}")
    replies = planted, "```bash\necho hi\n```\n", python("final_answer(greet())")
    with Loopback(*replies) as server:
        ran = midstream(folder, "run", "Go.", "--tools", "tools.py", server=server)
    assert ran.stdout.strip() == "rgb_to_hls", ran.stderr
