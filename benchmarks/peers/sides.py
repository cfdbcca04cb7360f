"""The runtimes, each in an environment of its own, and a process of one at work."""

import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[2]
REQUIREMENTS = {
    "midstream": [str(ROOT)],
    "pydantic-ai": ["pydantic-ai-harness[codemode]==0.81.0", "pydantic-ai-slim[openai]"],
    "pydantic-ai-ipython": ["pydantic-ai-harness[ipython]==0.81.0", "pydantic-ai-slim[openai]"],
    "smolagents": ["smolagents[openai]==1.26.0"],
    "openai-agents": ["openai-agents==0.28.0"],
}


@dataclass(frozen=True)
class Side:
    name: str
    environment: str
    driver: str
    """A file in `drivers`, and its arguments."""
    dialect: str
    can: str
    last_reply: str = "Done."


OURS = Side("Midstream", "midstream", "ours.py", "fence", "code packages gather calls")
WAITING = Side("Midstream, waiting", "midstream", "ours.py wait", "fence", "code packages gather")
BARE = Side("Bare SDK", "midstream", "bare.py", "fence", "")
PEERS = [
    Side("pydantic-ai", "pydantic-ai", "pydantic_code.py", "await", "code gather"),
    Side(
        "pydantic-ai, IPython",
        "pydantic-ai-ipython",
        "pydantic_code.py ipython",
        "call",
        "packages",
    ),
    Side(
        "smolagents",
        "smolagents",
        "smol.py",
        "fence",
        "code packages",
        "```python\nfinal_answer('Done.')\n```",
    ),
    Side("Agents SDK", "openai-agents", "agents_sdk.py", "call", "code packages calls"),
]


def install(folder):
    """Returns each environment's size in MB, which leaves out pip and the code's own packages."""
    shared, sizes = folder / "packages", {}
    pip = ["-m", "pip", "--disable-pip-version-check"]
    if not shared.exists():
        _run(
            sys.executable,
            *pip,
            "install",
            "-q",
            "--target",
            shared,
            "matplotlib",
            "pandas",
            "sympy",
        )
    for name, requirements in REQUIREMENTS.items():
        home = folder / name
        site = Path(sysconfig.get_path("purelib", vars={"base": home}))
        if name == "midstream" or not (site / "shared.pth").exists():
            _run(sys.executable, "-m", "venv", "--without-pip", home)
            _run(sys.executable, *pip, "--python", home, "install", "-q", *requirements)
            (site / "shared.pth").write_text(str(shared))
        sizes[name] = sum(x.lstat().st_size for x in home.rglob("*") if x.is_file()) / 1e6
    return sizes


def _run(*command):
    subprocess.run(command, check=True)


class Driver:
    """Does one task for each line that it is sent, and then answers with a line."""

    def __init__(self, side, folder, url, workspace, home):
        file, *arguments = side.driver.split()
        python = folder / side.environment / "bin" / "python"
        env = {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": "none", "MIDSTREAM_HOME": str(home)}
        self.side = side
        self._process = psutil.Popen(
            [python, Path(__file__).parent / "drivers" / file, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd=workspace,
            env=os.environ | env,
        )

    def do_task(self, kind):
        self._process.stdin.write(f"{kind}\n".encode())
        while (line := self._process.stdout.readline()) != b"ended\n":
            if not line:
                raise RuntimeError(f"{self.side.name} exited.")

    def processes(self):
        return [self._process, *self._process.children(recursive=True)]

    def close(self):
        self._process.communicate()
