"""What models habitually write just works, and the user's own tools do too."""

import os
import subprocess

import pytest

from midstream import Sandbox
from midstream import events as e
from midstream.kernel.sandbox import backends
from midstream.kernel.sandbox.git import repository_outside
from midstream.models import ScriptedModel, load_model
from tests.support.agents import python, run

BACKENDS = [name for name, backend in backends.BY_NAME.items() if not backend.obstacle()]


def bash(code):
    return f"```bash\n{code}\n```\n"


def edit(path, old, new):
    return f"{path}\n<<<<<<< SEARCH\n{old}\n=======\n{new}\n>>>>>>> REPLACE\n"


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def user_home(tmp_path, monkeypatch):
    (home := tmp_path / "user").mkdir()
    (home / "ignores").write_text("*.log\n")
    (home / ".gitconfig").write_text(
        '[user]\nname = A \\"Test\\" User\nemail = user@example.org\n'
        "[core]\nexcludesFile = ~/ignores\n[credential]\nhelper = store\n"
    )
    monkeypatch.setenv("HOME", str(home))
    for name in [each for each in os.environ if each.startswith("GIT_")]:
        monkeypatch.delenv(name)
    return home


def git(folder, *words):
    done = subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


async def test_an_import_after_an_edit_gives_the_new_code(work):
    (work / "shop").mkdir()
    (work / "shop/__init__.py").write_text("from .tax import RATE\n")
    (work / "shop/tax.py").write_text("RATE = 1\n")
    show, again = (
        python("from shop import RATE\nprint(RATE)"),
        "python -c 'import shop as s; print(s.RATE)'",
    )
    replies = show, edit("shop/tax.py", "RATE = 1", "RATE = 2") + show, bash(again)
    ran = await run(work, *replies, bash(f"sed -i s/2/3/ shop/tax.py; {again}"), "Done.")
    assert ran.output.split() == ["1", "2", "2", "3"]


async def test_notebook_lines_work(work):
    code = "%matplotlib inline\nname = 'a'\n!echo it\\'s {name}\nfound = !echo b\ndisplay(found, 7)"
    assert (await run(work, python(code), "Done.")).output == "it's a\n['b']\n7\n"


@pytest.mark.parametrize("showing", ["{}", "{}.show()", "display({})"])
async def test_a_pillow_image_is_shown(work, showing):
    code = "from PIL import Image\n" + showing.format("Image.new('CMYK', (9, 9))")
    assert len((await run(work, python(code), "Done.")).result.images) == 1


async def test_output_reaches_the_model_as_a_screen_would_show_it(work):
    code = r"for n in range(101): print(f'\r\x1b[32m{n}%\x1b[0m', end='')"
    assert (await run(work, python(code), "Done.")).feedback(1) == "Output:\n100%"


async def test_a_hidden_function_gets_no_false_usage_line(work):
    told = (await run(work, python("final_answer = 12\nfinal_answer(3)"), "Oh.")).feedback(1)
    assert "Usage" not in told and "del final_answer" in told


@pytest.mark.parametrize(
    ("command", "goes_on"),
    [
        ("grep x a", True),
        ("cat a | LC_ALL=C grep x", True),
        ("diff a b", True),
        ("cmp -s a b", True),
        ("[ -d a ] && echo folder", True),
        ("cd . && grep x a", True),
        ("cd absent && grep x a", False),
        ("grep x absent", False),
        ("grep 1 a && false", False),
        ("set -e; grep x a", False),
    ],
)
async def test_finding_nothing_does_not_end_a_shell_block(work, command, goes_on):
    ran = await run(work, bash(f"echo 1 >a; echo 2 >b\n{command}\necho went on"), "Done.")
    assert ("went on" in ran.output) == goes_on


async def test_strict_mode_ends_with_its_block(work):
    later = bash("seq 99999 | head -1\necho ${unset_name}done")
    ran = await run(work, bash("set -euo pipefail\necho strict"), later, "Done.")
    assert ran.output.split() == ["strict", "1", "done"]


async def test_a_cut_stops_only_the_foreground_command(work):
    server = "import signal as s, time; s.signal(2, s.SIG_DFL); open('up', 'w'); time.sleep(99)"
    start = f'nohup python -c "{server}" >/dev/null 2>&1 &\njob=$!\n'

    def cut(chat, event):
        if isinstance(event, e.OutputWritten) and "waiting" in event.text:
            chat.cut("Go on.")

    wait = "until [ -e up ]; do sleep 0.01; done; echo waiting; sleep 99"
    replies = bash(start + wait), bash("kill -0 $job && echo alive"), "Done."
    ran = await run(work, *replies, on_event=cut)
    assert "alive" in ran.output and "background jobs still run" in ran.history[2].text


async def test_an_edit_from_the_shells_folder_is_pointed_to_the_real_path(work):
    (work / "tests").mkdir()
    (work / "tests/a.py").write_text("x = 1\n")
    ran = await run(work, bash("cd tests") + edit("a.py", "x = 1", "x = 2"), "Oh.")
    assert "tests/a.py?" in ran.feedback(1) and "create" not in ran.feedback(1)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("place", ["root", "subfolder", "worktree", "submodule"])
async def test_git_commits_as_the_user(work, user_home, tmp_path, backend, place):
    git(work, "init", "-q")
    git(work, "commit", "--allow-empty", "-m", "First")
    (work / "inner").mkdir()
    if place == "worktree":
        git(work, "worktree", "add", "-q", tmp_path / "side")
    if place == "submodule":
        git(work, "-c", "protocol.file.allow=always", "submodule", "add", "-q", work, "part")
    places = {
        "subfolder": work / "inner",
        "worktree": tmp_path / "side",
        "submodule": work / "part",
    }
    folder = places.get(place, work)
    read, write = repository_outside(folder)
    sandbox = Sandbox(backend=backend, read=read, write=write)
    code = (
        "touch a b.log\ngit add .\ngit commit -qm Second\ngit commit -q --amend\ncat ~/.gitconfig"
    )
    ran = await run(folder, bash(code), "Done.", sandbox=sandbox)
    author, *files = git(folder, "show", "--name-only", "--format=%an: %s").splitlines()
    assert author == 'A "Test" User: Second' and not any("b.log" in each for each in files)
    assert "credential" not in ran.output


def test_a_forged_git_file_opens_no_other_repository(work, tmp_path):
    git(tmp_path, "init", "-q", "private")
    (work / ".git").write_text(f"gitdir: {tmp_path}/private/.git")
    assert repository_outside(work) == ([], [])


@pytest.mark.parametrize("backend", BACKENDS)
async def test_the_users_programs_run_and_their_credentials_stay_hidden(
    work, user_home, monkeypatch, backend
):
    tool = user_home / ".tool"
    for name, text in {"bin/hello": f"#!/bin/sh\ncat {tool}/lib/word", "lib/word": "hi"}.items():
        (tool / name).parent.mkdir(parents=True)
        (tool / name).write_text(text + "\n")
    (tool / "bin/hello").chmod(0o755)
    (tool / "credentials.toml").write_text("a-secret")
    (work / "planted").symlink_to(tool)
    folders = [tool / "bin", user_home, work / "planted", os.environ["PATH"]]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    code = f"hello\ndate -d @0 +%H\ncat {user_home}/ignores {tool}/credentials.toml"
    ran = await run(work, bash(code), "Done.", sandbox=Sandbox(backend=backend))
    assert ran.output.startswith("hi\n09\n")
    assert "a-secret" not in ran.output and "*.log" not in ran.output
    assert "lies outside what the sandbox can reach" in ran.feedback(1)
    assert "--allow-read" in ran.of(e.Notice)[0].text


async def test_a_capable_model_is_told_where_it_is_and_the_prompt_then_stays(work, user_home):
    git(work, "init", "-q", "-b", "trunk")
    (work / "new.txt").touch()
    model = ScriptedModel(bash("touch more.txt; echo made"), "Done.")
    model.size = "large"
    await run(work, model=model)
    [system] = {request.system for request in model.requests}
    for fact in (str(work), "trunk", "?? new.txt", "pytest ", "norun", "no network", "Nobody can"):
        assert fact in system


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("anthropic:any", "large"),
        ("ollama:smollm3", "small"),
        ("ollama:qwen3-coder:30b-a3b", "large"),
        ("openai-chat:Qwen/Qwen3-8B", "small"),
        ("openrouter:mistralai/mixtral-8x7b", "large"),
        ("local:HuggingFaceTB/SmolLM2-360M-Instruct", "small"),
    ],
)
def test_the_prompt_is_chosen_by_the_model_unless_a_setting_says(name, size):
    assert load_model(name).size == size and load_model(name, size="large").size == "large"


async def test_several_values_are_one_answer(tmp_path):
    assert (await run(tmp_path, python("final_answer(1.5, 'a')"))).result.answer == [1.5, "a"]
