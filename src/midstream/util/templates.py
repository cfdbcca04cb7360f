"""Prompts are text files, in the `prompts` folder of the package that sends them."""

from functools import cache
from importlib.resources import files


@cache
def template(name: str, owner: str = "") -> str:
    return files("midstream").joinpath(owner, "prompts", f"{name}.md").read_text("utf-8").strip()
