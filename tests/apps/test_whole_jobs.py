"""Three jobs from start to end, in a real terminal, with no restart and no flag but the model's.

The projects are constructed, and the replies are model-written. Package servers are on loopback.
"""

import io
import json
import shutil
import socket
import subprocess
import sys
import tarfile
import time
import venv
import zipfile
from contextlib import contextmanager
from importlib.metadata import distribution
from urllib.request import urlopen

import pytest

from benchmarks.terminal import Terminal
from tests.support.agents import python
from tests.support.loopback import Loopback
from tests.support.sites import site

pytestmark = pytest.mark.slow


def shell(command):
    return f"```bash\n{command}\n```\n"


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


@contextmanager
def chat(folder, *replies, **variables):
    with Loopback(*replies) as server, Terminal(server, folder, **variables) as terminal:
        terminal.sees("Python:")
        terminal.told = lambda: server.requests[-1].body["messages"][-1]["content"]
        terminal.server = server
        yield terminal


def say(terminal, line, expected):
    terminal.sees(expected, terminal.press(f"{line}\r"), patience=45)


def allow(terminal, key, expected):
    time.sleep(0.5)  # The panel takes the focus a frame after it is drawn.
    terminal.sees(expected, terminal.press(key), patience=45)


def test_fix_test_and_commit_a_bug(tmp_path):
    identity = "[user]\nname = Test User\nemail = user@example.com\n"
    home = lay_out(tmp_path / "home", {".gitconfig": identity, ".config/git/ignore": "__pycache__"})
    files = {
        "AGENTS.md": "Run the tests before each commit.",
        "stats/__init__.py": "def median(xs):\n    return xs[len(xs) // 2]\n",
        "test_stats.py": "from stats import median\ndef test(): assert median([3, 1, 2]) == 2\n",
    }
    project, env = lay_out(tmp_path / "project", files), {"HOME": str(home), "XDG_CONFIG_HOME": ""}

    def git(*words):
        found = {"PATH": "/usr/bin:/bin", **env}
        return subprocess.check_output(["git", *words], cwd=project, env=found, text=True)

    git("init", "-qb", "main"), git("add", "."), git("commit", "-qm", "Start")
    edit = "    return xs[len(xs) // 2]\n=======\n    return sorted(xs)[len(xs) // 2]"
    replies = [
        "I'll start from the failure.\n" + shell("grep -rn TODO stats\npython -m pytest -q | tail"),
        f"It never sorts.\n\nstats/__init__.py\n```\n<<<<<<< SEARCH\n{edit}\n>>>>>>> REPLACE\n```\n"
        + shell("set -euo pipefail\npython -m pytest -q\ngit add -A\ngit commit -m 'Sort first'"),
        "Committed. To take it back:\n```bash norun\ngit reset --hard HEAD~\n```\nAll done.",
    ]
    with chat(project, *replies, **env) as terminal:
        say(terminal, "Fix the failing test, and commit.", "All done.")
        assert "1 passed" in terminal.told()
        say(terminal, "/diff", "sorted(xs)")
        assert "Run the tests before each commit." in json.dumps(terminal.server.requests[0].body)
    assert git("log", "--format=%an: %s") == "Test User: Sort first\nTest User: Start\n"
    assert not git("status", "--short") and "__pycache__" not in git("ls-files")


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not on the PATH.")
def test_add_a_package_to_a_node_project_and_run_its_dev_server(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    serve = f"require('http').createServer((_, r) => r.end(require('greet'))).listen({port})"
    manifest = {"name": "app", "scripts": {"dev": "node server.js"}}
    project = lay_out(tmp_path / "app", {"package.json": json.dumps(manifest), "server.js": serve})
    about = {"name": "greet", "version": "1.0.0"}
    package = {"package.json": json.dumps(about), "index.js": "module.exports = 'hello'"}
    (registry := tmp_path / "registry").mkdir()
    with tarfile.open(registry / "greet.tgz", "w:gz") as archive:
        archive.add(lay_out(tmp_path / "greet", package), "package")
    wait = f"until curl -s localhost:{port}; do sleep 0.1; done"
    replies = [
        shell("npm install --no-audit greet"),
        "The sandbox refused the registry. Please allow it.",
        shell("npm install --no-audit greet"),
        python(f"request_access('port', {port}, 'So that you can open the dev server.')")
        + shell(f"nohup npm run dev >dev.log 2>&1 &\n{wait}"),
        "It is running.",
    ]
    with site(registry, "127.0.0.2") as server:
        address = f"127.0.0.2:{server.server_port}"
        versions = {"1.0.0": about | {"dist": {"tarball": f"http://{address}/greet.tgz"}}}
        (registry / "greet").write_text(json.dumps(about | {"versions": versions}))
        with chat(
            project, *replies, npm_config_registry=f"http://{address}", no_proxy="*"
        ) as terminal:
            # A public name would open the approval panel. Only the person may name a private one.
            say(terminal, "Add greet, and run the dev server.", "Please allow it.")
            assert "sandbox" in terminal.told() and address in terminal.told()
            say(terminal, f"/allow {address}\rGo on.", "May the sandbox")
            allow(terminal, "c", "It is running.")
            assert urlopen(f"http://127.0.0.1:{port}").read() == b"hello"
            say(terminal, "/jobs", "npm run dev")
    assert json.loads((project / "package.json").read_text())["dependencies"] == {"greet": "^1.0.0"}


def repackage(name, index):
    """A wheel of an installed package."""
    found, content = distribution(name), io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for file in found.files:
            if file.suffix != ".pyc" and ".." not in file.parts:
                archive.write(file.locate(), str(file))
    (folder := index / name.replace("_", "-")).mkdir(parents=True)
    (folder / f"{name}-{found.version}-py3-none-any.whl").write_bytes(content.getvalue())


def test_analyse_a_workbook_that_needs_a_package_and_export_it(tmp_path):
    import openpyxl

    venv.create((work := tmp_path / "work") / ".venv", symlinks=True)
    book = openpyxl.Workbook()
    for row in ("town", "sold"), ("Oslo", 30), ("Bodø", 12):
        book.active.append(row)
    book.save(work / "sales.xlsx")
    for name in "openpyxl", "et_xmlfile":
        repackage(name, tmp_path / "index")
    load = "import openpyxl\nrows = list(openpyxl.load_workbook(path).active.values)\nrows"
    replies = [
        python(f"path = 'sales.xlsx'\n{load}"),
        python(f"%pip install openpyxl\n{load}"),
        python("final_answer(f'{sum(sold for _, sold in rows[1:])} in all')"),
    ]
    with site(tmp_path / "index") as server:
        index = {"PIP_INDEX_URL": f"http://127.0.0.1:{server.server_port}", "no_proxy": "*"}
        index |= {"PIP_CONFIG_FILE": "/dev/null", "PIP_EXTRA_INDEX_URL": "", "PIP_FIND_LINKS": ""}
        with chat(work, *replies, **index) as terminal:
            say(terminal, "How many were sold?", "May the sandbox")
            allow(terminal, "c", "42 in all")
            say(terminal, "/export sales.py", "Saved")
        assert any(path.endswith(".whl") for path in server.visits)
    assert "42 in all" in subprocess.check_output([sys.executable, "sales.py"], cwd=work, text=True)
