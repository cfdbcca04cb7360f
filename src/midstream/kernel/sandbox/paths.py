"""Questions about paths, in a file system where some links are not to be trusted."""

import os
from collections.abc import Iterable
from pathlib import Path

MAX_LINKS = 40  # Linux gives up here too.


def real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def within(path: Path, roots: Iterable[Path]) -> bool:
    """Whether the path is one of the roots or lies under one. It follows no link."""
    # Text is several times quicker than parts, and this is on every start.
    text = f"{path}{os.sep}"
    return any(text.startswith(str(root).rstrip(os.sep) + os.sep) for root in roots)


def outermost(paths: Iterable[Path]) -> tuple[Path, ...]:
    """The paths that lie under no other."""
    kept: list[Path] = []
    for path in sorted(paths, key=lambda path: path.parts):
        if not within(path, kept[-1:]):
            kept.append(path)
    return tuple(kept)


def links_to(path: Path) -> dict[Path, str]:
    """Each symbolic link that is followed on the way to an absolute path, with its text."""
    links = {}
    reached, ahead, followed = path.anchor, list(path.parts[1:]), 0
    while ahead and followed < MAX_LINKS:
        step = os.path.normpath(os.path.join(reached, ahead.pop(0)))
        if os.path.islink(step):
            links[Path(step)] = target = os.readlink(step)
            ahead[:0] = Path(target).parts
            followed += 1
        else:
            reached = step
    return links
