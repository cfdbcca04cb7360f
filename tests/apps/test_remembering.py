"""What the command takes from the user's config, the project, a pipe and a past conversation."""

import os
import subprocess

import pytest

from midstream.apps.terminal import welcome
from midstream.apps.terminal.mentions import attach
from midstream.errors import MidstreamError
from tests.support.agents import python
from tests.support.command import command, midstream
from tests.support.loopback import Loopback


def sent(server, request=-1):
    return "\n".join(each["content"] for each in server.requests[request].body["messages"])


def test_the_users_config_is_read_and_none_from_the_workspace(tmp_path, private_home):
    (folder := private_home / "config/midstream").mkdir(parents=True)
    (tmp_path / "config.toml").write_text('instructions = "From the workspace."')
    with Loopback("Hi.") as server:
        settings = (
            f'model = "openai-chat:toy"\nbase_url = "{server.url}"\ninstructions = "Be brief."'
        )
        (folder / "config.toml").write_bytes(("\ufeff" + settings.replace("\n", "\r\n")).encode())
        assert midstream(tmp_path, "run", "Go.").stdout == "Hi.\n"
    assert "Be brief." in sent(server) and "From the workspace." not in sent(server)


def test_instructions_come_from_the_repositorys_root_down(tmp_path):
    (inner := tmp_path / "repo/inner").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", inner.parent], check=True)
    files = {"AGENTS.md": "Outside", "repo/AGENTS.md": "Root", "repo/CLAUDE.md": "Unused"}
    for name, text in (files | {"repo/inner/CLAUDE.md": "Inner"}).items():
        (tmp_path / name).write_text(f"{text} rule.")
    with Loopback(default="Hi.") as server:
        midstream(inner, "run", "Go.", server=server)
        midstream(inner, "run", "Go.", "--no-agents-md", server=server)
    rules = [line for line in sent(server, 0).splitlines() if line.endswith(" rule.")]
    assert rules == ["Root rule.", "Inner rule."] and " rule." not in sent(server)


def test_piped_text_is_attached_or_else_warned_of(tmp_path):
    with Loopback(default="Hi.") as server:
        for words in ["Review this."], ["run", "Review this.", "-"]:
            assert midstream(tmp_path, *words, server=server, input="+a line").stdout == "Hi.\n"
            assert "Review this." in sent(server) and "+a line" in sent(server)
        reading, writing = os.pipe()
        os.write(writing, b"+a line")
        plain = command(server, "run", "Review this.")
        said = subprocess.run(plain, cwd=tmp_path, stdin=reading, capture_output=True, text=True)
        os.close(reading), os.close(writing)
    assert "+a line" not in sent(server) and "input" in said.stderr.lower()


def test_a_conversation_resumes_on_its_own_model(tmp_path):
    with Loopback(python("n = 41\nfinal_answer('ok')"), python("final_answer(n + 1)")) as server:
        midstream(tmp_path, "run", "Keep it.", server=server)
        assert midstream(tmp_path, "run", "-c", "Add one.").stdout == "42\n"


def test_a_first_chat_offers_a_provider_and_asks_before_a_download(monkeypatch):
    monkeypatch.setattr(welcome, "_is_downloaded", lambda: False)
    monkeypatch.setattr("builtins.input", lambda _: "")
    with pytest.raises(MidstreamError, match="Nothing was downloaded"):
        welcome.choose_model()
    monkeypatch.setenv("GEMINI_API_KEY", "made-up")
    assert welcome.choose_model().startswith("gemini:")


def test_a_mention_may_name_lines_or_a_folder(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/a.py").write_text("one\ntwo\nthree\nfour\n")
    lines = attach(tmp_path, "See @src/a.py:2-3").text
    assert "two\nthree" in lines and "one" not in lines and "four" not in lines
    assert "a.py" in attach(tmp_path, "See @src/").text
