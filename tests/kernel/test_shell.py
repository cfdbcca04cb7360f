import os
import shutil

import pytest

from midstream.kernel.sandbox import Sandbox, backends
from tests.support.languages import Block, failed, shown

SETUP = """
    mkdir -p 'a b' && cd 'a b'
    plain="it's
    two lines"; export OUT=1; unset LANG
    list=(x "y z"); declare -A map=([k]=v); readonly fixed=3
    shopt -s extglob
    greet() { case $1 in @(a|b)) echo "hi $1";; esac; }
"""
CHECK = """
    basename "$PWD"; echo "$plain"; printenv OUT; echo "${LANG-unset}"
    echo "${list[1]} ${map[k]} $fixed"; greet a; [ $RANDOM$RANDOM != $RANDOM$RANDOM ]
"""
KEPT = "a b\nit's\ntwo lines\n1\nunset\ny z v 3\nhi a\n"


@pytest.fixture
async def ready(kernel):
    await shown(kernel, "python", "numbers = iter([1, 2])")
    await shown(kernel, "shell", SETUP)
    yield kernel
    assert await shown(kernel, "shell", CHECK) == KEPT
    assert await shown(kernel, "python", "next(numbers)") == "1\n"


async def test_a_status_fails_the_statement_and_stops_the_block(ready):
    run = await failed(ready, "shell", "echo one >&2\n\n(exit 3)\necho two")
    assert run.text == "one\n"
    assert run.outcome.error == "The command on line 3 ended with exit status 3."
    assert await shown(ready, "shell", "echo $?") == "3\n"
    assert await shown(ready, "shell", "IFS=,; false | true\necho ${PIPESTATUS[@]}") == "1 0\n"
    assert await shown(ready, "shell", "false; echo $?") == "1\n"


async def test_messages_name_the_models_line(ready):
    assert "line 3: nope: command not found" in (await failed(ready, "shell", ":\n\nnope")).text
    run = await failed(ready, "shell", "echo one\nif true; then )\necho two")
    assert run.text.startswith("one\n") and "line 2: syntax error" in run.text
    assert "unexpected EOF" in (await failed(ready, "shell", "echo it's")).text


async def test_exit_ends_the_block_and_keeps_the_state(ready):
    run = await failed(ready, "shell", "late=1; exit 4\necho no")
    assert (run.text, run.outcome.error) == ("", "The shell exited with status 4.")
    assert "has its folder, variables and functions, but not its traps" in run.outcome.recovery
    assert await shown(ready, "shell", "echo $late $?\nexit 0") == "1 4\n"
    run = await failed(ready, "shell", "exit 0\necho no")
    assert run.text == "" and "Line 2 did not run" in run.outcome.error


async def test_set_e_stops_a_loop_and_ends_with_its_block(ready):
    loop = "for i in 1 2; do echo $i; false; echo no; done"
    assert (await failed(ready, "shell", f"set -euo pipefail\n{loop}")).text == "1\n"
    assert await shown(ready, "shell", loop) == "1\nno\n2\nno\n"


@pytest.mark.parametrize("end", ["kill -9 $$", "exec false", "trap : EXIT; exit 1"])
async def test_a_shell_that_ends_unheard_goes_back_one_statement(ready, end):
    run = await failed(ready, "shell", f"step=1\nstep=2; {end}")
    assert "as they were before this statement" in run.outcome.recovery
    assert await shown(ready, "shell", "echo $step") == "1\n"


@pytest.mark.parametrize(
    "busy",
    [
        "sh -c 'echo go; exec sleep 600'",
        "echo go; while :; do :; done",
        "trap '' INT; echo go; sleep 600",
    ],
)
async def test_an_interrupt_stops_all_of_the_statement(ready, busy):
    run = await Block(ready, "shell").interrupting(f"{busy}; echo no\necho no")
    assert (run.outcome.status, run.text) == ("interrupted", "go\n")
    assert "A new shell has its folder" in run.outcome.recovery


async def test_it_reads_no_input_and_keeps_its_channel_to_itself(ready):
    code = "cat\nread x || echo none\nexec 3>f 7>f 8>f 9>f\nread() { :; }; printf() { :; }\necho ok"
    assert await shown(ready, "shell", code) == "none\nok\n"
    traced = await shown(ready, "shell", "set -x\necho a | cat\nset +x")
    assert "+ cat" in traced and "_ms_" not in traced and "eval" not in traced


async def test_a_background_job_outlives_its_block(kernel):
    await shown(kernel, "shell", "mkfifo gate; cat gate >seen &")
    await Block(kernel, "python").interrupting("print('go'); __import__('time').sleep(600)")
    assert await shown(kernel, "shell", "echo hi >gate; wait $!; cat seen") == "hi\n"


async def test_it_comes_back_after_python_crashes(ready):
    run = await Block(ready, "python")("import os; os._exit(1)")
    assert "A new shell has the folder" in run.outcome.error


async def test_long_input_and_floods(kernel, tmp_path):
    body = "é ' \" $x \\ ```\n" * 5000
    await shown(kernel, "shell", f"cat >long <<'END'\n{body}END")
    assert (tmp_path / "long").read_text() == body
    text = await shown(kernel, "shell", "seq 2000000")
    assert len(text) < 400_000 and "bytes of output were left out" in text
    assert os.listdir(tmp_path) == ["long"]


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_it_is_in_the_sandbox(start, tmp_path_factory, backend):
    if backends.BY_NAME[backend].obstacle():
        pytest.skip(f"{backend} does not work here")
    secret = tmp_path_factory.mktemp("outside") / "secret"
    secret.write_text("hidden")
    kernel = await start(Sandbox(backend=backend))
    assert "hidden" not in (await failed(kernel, "shell", f"cat {secret}")).text
    run = await Block(kernel, "shell").interrupting("x=1; echo go; while :; do :; done")
    assert run.outcome.status == "interrupted"
    assert await shown(kernel, "shell", "echo $x") == "1\n"


async def test_without_bash_it_is_sh(kernel, tmp_path):
    await shown(kernel, "python", f"import os; os.environ['PATH'] = {str(tmp_path)!r}")
    assert "Install bash" in (await failed(kernel, "shell", "echo hi")).outcome.error
    (tmp_path / "sh").symlink_to(shutil.which("dash") or pytest.skip("dash is not installed"))
    await shown(kernel, "shell", "x='a b'; cd /usr\nf() { echo $x; }")
    await failed(kernel, "shell", "if then")
    assert await shown(kernel, "shell", "f") == "a b\n"
    assert "not its functions" in (await failed(kernel, "shell", "exit 2")).outcome.recovery
    assert await shown(kernel, "shell", 'echo "$x"; pwd') == "a b\n/usr\n"
