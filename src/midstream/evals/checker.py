"""Judges an attempt's files. They are the model's work, so they are opened only in a sandbox."""

import json
import sys
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from midstream import Sandbox
from midstream.agent import Agent
from midstream.limits import Limits
from midstream.models import ScriptedModel


async def check(
    checker: str, answer: Any, workspace: Path, sandbox: Sandbox, limits: Limits
) -> str:
    """What the checker finds wrong, or "". It gets a new kernel, once the agent's has gone."""
    workspace.chmod(0o700)
    if not sandbox.launcher:  # The default would be a .venv that the model left in the workspace.
        sandbox = replace(sandbox, python=sandbox.python or sys.executable)
    script = (files("midstream.evals") / "checker_script.py").read_text(encoding="utf-8")
    code = (
        f"script = {{}}\nexec({script!r}, script)\n"
        f"final_answer({{'wrong': script['verdict']({checker!r}, {json.dumps(answer)!r})}})"
    )
    judge = Agent(ScriptedModel(), workspace=workspace, sandbox=sandbox, limits=limits, log=False)
    async with judge.conversation() as chat:
        async for _ in chat.execute(code, remember=False):
            pass
    assert chat.result
    if isinstance(chat.result.answer, dict):
        return str(chat.result.answer.get("wrong", "The checker was cut short."))
    return f"The checker did not finish. {chat.result.detail}".strip()
