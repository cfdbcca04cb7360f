"""Runs the peers on the same GGUF file, served by the same llama.cpp, with the same limits.

They run the model's code with no sandbox.
"""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.peers.sides import REQUIREMENTS
from midstream.evals.workspace import folder_with
from midstream.models.local.llama_weights import find_weights
from midstream.models.local.settings import Settings

DRIVERS = ("smolagents", "pydantic-ai-ipython")
PACKAGES = ("pandas", "scipy", "scikit-learn", "statsmodels", "matplotlib", "seaborn")
HERE = Path(__file__).parent


def run(options, todo, steps, reply_tokens):
    """With several questions at once, each is charged an equal share of the time."""
    python, server = _environment(options.folder / "peers"), _serve(options)
    env = os.environ | {"OPENAI_BASE_URL": f"{server.listening_address}/v1", "OPENAI_API_KEY": "-"}

    def ask(question):
        task, level = question
        command = [python, HERE / "driver.py", options.arm, task.task, steps, reply_tokens]
        with folder_with(task.files) as workspace:
            began = time.monotonic()
            done = subprocess.run(
                list(map(str, command)), cwd=workspace, env=env, capture_output=True, text=True
            )
        if options.show or done.returncode:
            print(done.stdout, done.stderr, task.answer, sep="\n")
        seconds = round((time.monotonic() - began) / options.at_once, 1)
        return task, level, json.loads(done.stdout.splitlines()[-1]) | {"seconds": seconds}

    with ThreadPoolExecutor(options.at_once) as pool:
        yield from pool.map(ask, todo)


def _environment(home):
    if not home.exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        wanted = [*PACKAGES, *(each for name in DRIVERS for each in REQUIREMENTS[name])]
        subprocess.run([home / "bin/pip", "install", "-q", *wanted], check=True)
    return home.absolute() / "bin/python"


def _serve(options):
    import xllamacpp

    source, params = options.model.removeprefix("local:"), xllamacpp.CommonParams()
    params.model.path = str(find_weights(source, Settings(), print, threading.Event()))
    params.n_parallel, params.n_ctx = options.at_once, 16_384 * options.at_once
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = os.cpu_count()
    params.sampling.temp, params.verbosity = 0, 1
    # SmolLM3's own template does not replay tool calls, so a peer's would leak into the text.
    params.chat_template = (HERE / "template.jinja").read_text()
    return xllamacpp.Server(params)
