import functools
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

import midstream
from midstream.kernel.sandbox import backends, landlock
from midstream.kernel.sandbox.monitor.remove import remove_tree
from tests.sandbox.machine import NOBODY, SYSTEM_PYTHON, Machine

# Ubuntu 24.04 has Landlock's ABI 4, and Debian 12 has 2, the oldest that we accept.
WAYS = [
    ("bubblewrap", None),
    ("landlock", None),
    ("landlock", 4),
    ("landlock", 2),
    ("seatbelt", None),
]
SETUPS = [
    pytest.param((backend, abi, user), id=f"{backend}{abi or ''}-{'nobody' if user else 'self'}")
    for backend, abi in WAYS
    for user in ([None, NOBODY] if os.geteuid() == 0 else [None])
    if not backends.BY_NAME[backend].obstacle() and (not abi or landlock.abi() > abi)
]
# What does not depend on Landlock's version is tried on one version.
MAIN_SETUPS = [setup for setup in SETUPS if setup.values[0][1] is None]


@contextmanager
def open_folder():
    """pytest's own folders are closed to other users, and too long for a socket's name."""
    folder = Path(tempfile.mkdtemp(dir="/tmp")).resolve()
    folder.chmod(0o755)
    try:
        yield folder
    finally:
        remove_tree(str(folder))


@pytest.fixture(scope="session")
def source():
    """A copy of the sandbox's code that any user can read, wherever the checkout is."""
    with open_folder() as folder:
        shutil.copytree(Path(midstream.__file__).parent, folder / "midstream")
        for package in ("", "kernel", "store"):
            (folder / "midstream" / package / "__init__.py").write_text("")
        shutil.copy(Path(__file__).with_name("host.py"), folder)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        yield folder


@functools.cache
def nobody_can(backend):
    check = "import sys; sys.exit(sys.version_info < (3, 11))"
    commands = [[SYSTEM_PYTHON, "-c", check]]
    if backend == "bubblewrap":
        commands.append(["bwrap", "--unshare-all", "--ro-bind", "/", "/", "true"])
    try:
        return not any(subprocess.call(each, user=NOBODY, cwd="/") for each in commands)
    except OSError:
        return False


@contextmanager
def make_machine(source, backend, abi, user):
    if user and not nobody_can(backend):
        pytest.skip(f"an ordinary user lacks {backend} or Python 3.11 in /usr/bin")
    with open_folder() as root:
        yield Machine(root, source, backend, abi, user)


@pytest.fixture(params=MAIN_SETUPS)
def machine(request, source):
    with make_machine(source, *request.param) as made:
        yield made


@pytest.fixture(params=SETUPS, scope="module")
def any_machine(request, source):
    with make_machine(source, *request.param) as made:
        yield made


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"
