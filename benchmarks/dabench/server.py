"""Serves the GGUF file that Midstream runs to the peers, by ik_llama.cpp's `llama-server`.

After their long prompts, that fork of llama.cpp is much faster on a CPU than Midstream's engine.
"""

import os
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
from gguf import GGUFReader

from midstream.models.local.llama_weights import find_weights
from midstream.models.local.settings import Settings

FLAGS = """--ctx-size 16384 --temp 0 --jinja --reasoning off --run-time-repack --ctx-checkpoints 0
--spec-type suffix:n_max=3,n_min=1,suffix_min_match_len=3"""
CONTENT = '{%- set content = message.content if message.content is string else "" -%}'
CALLS = r"""
{%- set said = namespace(text=content) -%}
{%- for call in message.tool_calls or [] -%}
{%- set json = {"name": call.function.name, "arguments": call.function.arguments} | tojson -%}
{%- set said.text = said.text + "<tool_call>\n" + json + "\n</tool_call>" -%}
{%- endfor -%}
{%- set content = said.text -%}"""
"""SmolLM3's template leaves calls out of the history, and llama.cpp then parses none."""


@contextmanager
def served(program, model, log):
    """Yields the server's address."""
    weights = find_weights(model.removeprefix("local:"), Settings(), print, threading.Event())
    template = GGUFReader(weights).fields["tokenizer.chat_template"].contents()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, log.open("w") as output:
        (path := Path(folder, "template.jinja")).write_text(
            template.replace(CONTENT, CONTENT + CALLS)
        )
        own = "-m", weights, "--chat-template-file", path, "--port", port, "-t", os.cpu_count()
        command = [program, *map(str, own), *FLAGS.split()]
        with subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as process:
            try:
                while not _is_ready(url := f"http://127.0.0.1:{port}"):
                    if process.poll() is not None:
                        raise SystemExit(f"{program} stopped. See {log}.")
                    time.sleep(0.5)
                yield url
            finally:
                process.kill()


def _is_ready(url):
    with suppress(httpx2.TransportError):
        return httpx2.get(f"{url}/health").is_success
    return False
