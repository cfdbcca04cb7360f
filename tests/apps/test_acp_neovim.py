"""A real Neovim, set up as docs/editors.md says, cuts and corrects the real command."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.agents import python
from tests.support.loopback import STALL, Loopback

ROOT = Path(__file__).parents[2]
EDIT = "note.txt\n```\n<<<<<<< SEARCH\nold\n=======\nnew\n>>>>>>> REPLACE\n```\n"


@pytest.mark.skipif(not shutil.which("nvim"), reason="Neovim is not installed.")
def test_the_documented_keys_cut_and_correct(tmp_path):
    config, project = tmp_path / "config" / "nvim", tmp_path / "project"
    (config / "lua").mkdir(parents=True)
    project.mkdir()
    (project / "note.txt").write_text("old\n")
    shutil.copy(ROOT / "examples" / "neovim.lua", config / "lua" / "midstream.lua")
    page = (ROOT / "docs" / "editors.md").read_text(encoding="utf-8")
    (config / "init.lua").write_text(re.search(r"```lua\n(.*?)```", page, re.S)[1])
    replies = (
        ["```python\nimport time\nn = 7\ntime.sleep(999)\nn = 0\n", STALL],
        EDIT + python("_ = open('n.txt', 'w').write(str(n))"),
        "It is written.",
    )
    with Loopback(*replies) as model:
        env = os.environ | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "OLLAMA_HOST": model.origin,
            "XDG_CONFIG_HOME": str(config.parent),
            **{f"XDG_{kind}_HOME": str(tmp_path) for kind in ("DATA", "STATE", "CACHE")},
        }
        script = Path(__file__).with_suffix(".lua")
        command = [shutil.which("nvim"), "--headless", "-n", "note.txt", "-S", script]
        ran = subprocess.run(
            command, cwd=project, env=env, stdin=subprocess.DEVNULL, capture_output=True
        )
    chat = (project / "chat.txt").read_text(encoding="utf-8")
    assert ran.returncode == 0 and b"Error" not in ran.stderr, (ran.stderr, chat)
    assert model.requests[0].hung_up
    assert "Write n down instead." in model.requests[1].body["messages"][-1]["content"]
    assert (project / "n.txt").read_text() == "7"
    assert (project / "buffer.txt").read_text() == "new\n"
    for line in ("✓ n = 7", "✗ time.sleep(999)", "✗ n = 0", "-old", "+new"):
        assert line in chat.splitlines()
