"""Runs the real `midstream` command against a loopback server."""

import os
import subprocess
import sys


def command(server, *arguments):
    served = ["--model", "openai-chat:toy", "--base-url", server.url] if server else []
    return [sys.executable, "-m", "midstream", *map(str, arguments), *served]


def midstream(folder, *arguments, server=None, env=None, input=""):
    return subprocess.run(
        command(server, *arguments),
        cwd=folder,
        env=os.environ | (env or {}),
        input=input,
        capture_output=True,
        text=True,
        timeout=100,
    )
