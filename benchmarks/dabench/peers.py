"""Runs the peers on the same GGUF file, with the same limits.

They run the model's code with no sandbox.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.dabench.server import served
from benchmarks.peers.sides import REQUIREMENTS
from midstream.evals.workspace import folder_with

DRIVERS = ("smolagents", "pydantic-ai-ipython")
PACKAGES = ("pandas", "scipy", "scikit-learn", "statsmodels", "matplotlib", "seaborn")
HERE = Path(__file__).parent


def run(options, todo, steps, reply_tokens):
    python = _environment(options.folder / "peers")

    def drive(text, files):
        command = [python, HERE / "driver.py", options.arm, text, str(steps), str(reply_tokens)]
        with folder_with(files) as workspace:
            done = subprocess.run(command, cwd=workspace, env=env, capture_output=True, text=True)
        if options.show or done.returncode:
            print(done.stdout, done.stderr, sep="\n", flush=True)
        return json.loads(done.stdout.splitlines()[-1])

    with served(options.server, options.model, options.folder / "server.log") as url:
        env = os.environ | {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "-"}
        drive("What is 2 + 3?", {})  # Midstream's system prompt is cached too.
        for task, level in todo:
            began = time.monotonic()
            found = drive(task.task, task.files)
            yield task, level, found | {"seconds": round(time.monotonic() - began, 1)}


def _environment(home):
    if not home.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        wanted = [*PACKAGES, *(each for name in DRIVERS for each in REQUIREMENTS[name])]
        subprocess.run([home / "bin/pip", "install", "-q", *wanted], check=True)
    return home.absolute() / "bin/python"
