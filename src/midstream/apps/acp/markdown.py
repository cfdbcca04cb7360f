"""Editors render what we send as Markdown, so anything else goes in a fence."""

import re


def fenced(text: str, language: str = "text") -> str:
    """A fence that nothing in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
