import json
import sys
from dataclasses import asdict

import pytest

from midstream.errors import MidstreamError
from midstream.tools import McpServer
from midstream.tools.mcp import read_mcp_config

VS_CODE = """{
  // Servers for this folder, as in C:\\work
  "inputs": [],
  "servers": {
    "files": {
      "type": "stdio",
      "command": "npx",
      "args": ["${workspaceFolder}/é", "--port", 80,],
      "env": {"A": "${env:TOKEN}", "B": "${UNSET:-plain}", "C": true, "D": null},
      "cwd": "sub",
      "trustReadOnly": true,
    },
    /* Paused. */
    "old": {"command": "${UNSET}", "disabled": true},
    "web": {"type": "http", "url": "https://example.com//mcp", "headers": {"Key": "${TOKEN}"}},
  },
}
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("key", ["servers", "mcpServers", "mcp_servers"])
def test_a_file_as_people_save_it(tmp_path, monkeypatch, encoding, newline, key):
    monkeypatch.setenv("TOKEN", "${kept}")
    path = tmp_path / ".vscode" / "mcp.json"
    path.parent.mkdir()
    path.write_text(VS_CODE.replace('"servers"', f'"{key}"'), encoding, newline=newline)
    files = McpServer(
        "files",
        command="npx",
        args=[f"{tmp_path}/é", "--port", "80"],
        env={"A": "${kept}", "B": "plain", "C": "true"},
        cwd=tmp_path / "sub",
        trust_read_only=True,
    )
    web = McpServer("web", url="https://example.com//mcp", args=[], headers={"Key": "${kept}"})
    assert [asdict(each) for each in read_mcp_config(path)] == [asdict(files), asdict(web)]


def entry(**fields):
    return json.dumps({"mcpServers": {"x": fields}})


def read(path, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(entry(**fields))
    return read_mcp_config(path)[0]


def test_a_variable_of_the_servers_own_is_left_for_it_to_fill(tmp_path):
    args = ["mcp-remote", "--header", "Authorization:${UNSET}"]
    server = read(tmp_path / "claude.json", command="npx", args=args, env={"UNSET": "Bearer a"})
    assert (server.args, server.env) == (args, {"UNSET": "Bearer a"})


def test_a_command_line_is_split_and_a_path_with_a_space_is_not(tmp_path):
    server = read(tmp_path / "mcp.json", command="env -u 'a b'", args=["c"])
    assert (server.command, server.args) == ("env", ["-u", "a b", "c"])
    for name in ("my", "my server"):
        (tmp_path / name).symlink_to(sys.executable)
    for path in (f"{tmp_path}/my server", f"{tmp_path}/no such", f"{tmp_path}/it's"):
        assert read(tmp_path / "mcp.json", command=path).command == path


@pytest.mark.parametrize(
    ("file", "project", "starts_there"),
    [
        ("app/.vscode/mcp.json", "app", True),
        ("app/.cursor/mcp.json", "app", False),
        ("app/.mcp.json", "app", False),
        (".cursor/mcp.json", "here", False),
        (".config/Code/User/mcp.json", "here", False),
    ],
)
def test_the_project_is_the_one_that_the_editor_would_mean(
    tmp_path, monkeypatch, file, project, starts_there
):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setenv("HOME", str(tmp_path))
    server = read(tmp_path / file, command="serve", args=["${workspaceFolder}"])
    assert server.args == [str(tmp_path / project)]
    assert server.cwd == (tmp_path / project if starts_there else None)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (None, "cannot be read"),
        ("", '"mcpServers" or "servers"'),
        ('{\n"mcpServers": {"x" {}}}', "line 2"),
        ('{"mcpServers": {"x": {}, "x": {}}}', "Duplicate"),
        ('{"mcpServers":\n{"x": {"command": "C:\\Users\\bin"}}}', "Line 2 has a lone backslash"),
        pytest.param(" " * 2**20 + "{}", "over 1 MiB", id="huge"),
        ("[]", '"mcpServers" or "servers"'),
        ('{"mcpServers": []}', '"mcpServers" or "servers"'),
        (entry(), "'x' needs either a command or a url"),
        (entry(url="example.com"), "http://"),
        (entry(command="a", args="b c"), 'a list for "args"'),
        (entry(command="a", args=[3.10]), "in quotes"),
        (entry(command="a", disabled="false"), "true or false"),
        (entry(command="a", envFile=".env"), "envFile"),
        (entry(command="${UNSET}"), "variable UNSET, which is not set"),
        (entry(command="${command:key}"), "only an editor fills"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, named):
    path = tmp_path / "mcp.json"
    if text is not None:
        path.write_text(text)
    with pytest.raises(MidstreamError) as error:
        read_mcp_config(path)
    assert str(error.value).startswith(str(path))
    assert named in str(error.value)


def test_a_server_never_shows_its_keys():
    server = McpServer("x", url="https://example.com/?key=secret", headers={"Key": "secret"})
    assert "secret" not in repr(server)
