"""A made-up machine for one backend and one user: a home, a workspace, and a host to run in."""

import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

NOBODY = 65534
SYSTEM_PYTHON = "/usr/bin/python3"


@dataclass
class Machine:
    root: Path
    source: Path
    backend: str
    abi: int | None
    user: int | None
    """The user to become, or `None` to stay as we are."""

    def __post_init__(self):
        self.home, self.workspace = self.root / "home", self.root / "home" / "project"
        self.data, self.temp = self.root / "data", self.root / "tmp"
        self.python = SYSTEM_PYTHON if self.user else sys.executable
        for folder in (self.workspace, self.data, self.temp):
            folder.mkdir(parents=True)

    def file(self, path, text="canary"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def hand_over(self):
        """The user owns everything here, so only the sandbox can be what denies it."""
        if self.user:
            for path in (self.root, *self.root.rglob("*")):
                os.chown(path, self.user, self.user, follow_symlinks=False)

    def popen(self, *arguments, **options):
        self.hand_over()
        identity = {"user": self.user, "group": self.user, "extra_groups": []} if self.user else {}
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.home),
            "TMPDIR": str(self.temp),
            "MIDSTREAM_HOME": str(self.data),
            "PYTHONPATH": str(self.source),
            "HOST_SECRET": "canary",
        }
        return subprocess.Popen(
            [self.python, *arguments],
            env=env,
            cwd=self.root,
            stdout=subprocess.PIPE,
            text=True,
            **identity,
            **options,
        )

    def start(self, code, *arguments, limits=None, **sandbox):
        if not sandbox.get("unconfined"):
            sandbox["backend"] = self.backend
        job = {
            "code": code,
            "arguments": arguments,
            "sandbox": sandbox,
            "limits": limits or {},
            "abi": self.abi,
            "workspace": self.workspace,
        }
        return self.popen(str(self.source / "host.py"), json.dumps(job, default=str))

    def run(self, code, *arguments, **settings):
        with self.start(code, *arguments, **settings) as host:
            try:
                return SimpleNamespace(**json.loads(host.stdout.read()))
            finally:
                host.kill()

    def output(self, code, *arguments, **settings):
        outcome = self.run(code, *arguments, **settings)
        assert outcome.code == 0, outcome.refusal or outcome.err
        return outcome.out.strip()

    def can(self, statement, **settings):
        """Whether a statement runs, as opposed to being stopped by the system."""
        code = (
            f"import os\ntry:\n    {statement}\n    print('yes')\nexcept OSError:\n    print('no')"
        )
        return self.output(code, **settings) == "yes"


def eventually(condition):
    """Wait for what another process is bound to do. The test's own timeout bounds it."""
    while not condition():
        time.sleep(0.01)
