"""An installed package's documentation, read in the sandbox but apart from the kernel."""

import asyncio
import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from midstream.errors import MidstreamError
from midstream.kernel.link import sources
from midstream.kernel.protocol import Article
from midstream.kernel.sandbox import Confinement
from midstream.util.home import home
from midstream.util.private import make_private, write_private

MAX_BYTES = 32 * 2**20
MAX_SECONDS = 300
_MAX_CHARS = 1_000
_FORMAT = 1
"""Raised whenever the reader would give something else, so that what is kept is read again."""


class _Unreadable(Exception):
    """Why not."""


async def read_manual(
    confinement: Confinement, package: str, notify: Callable[[str], None]
) -> list[Article]:
    """Importing a package takes seconds, so the result is kept until one of its files changes."""
    # The interpreter may say anything, so it must not choose the file that it is believed in.
    paths = confinement.policy.env.get("PYTHONPATH") if confinement.policy else None
    key = hashlib.sha256(ascii((_FORMAT, confinement.python, paths, package)).encode()).hexdigest()
    file = home() / "cache" / f"docs-{key[:32]}.json"
    try:
        version = await _ask(confinement, "version", package)
        with suppress(OSError, ValueError, TypeError, _Unreadable):
            kept_version, kept = json.loads(file.read_bytes())
            if kept_version == version:
                return _checked(kept)
        notify(f"Reading the docs of {package}, which is done once.")
        articles = _checked(await _ask(confinement, "entries", package))
    except _Unreadable as why:
        fix = "Name a part of it, or a folder of docs."
        if "ModuleNotFoundError" in str(why):
            fix = "Install it there, supply it with --with, or name a folder that exists."
        raise MidstreamError(
            f"Cannot read the docs of {package} in {confinement.python}: {why}. {fix}"
        ) from None
    with suppress(OSError):  # It only saves time.
        make_private(file.parent)
        write_private(file, json.dumps([version, articles]).encode())
    return articles


async def _ask(confinement: Confinement, question: str, package: str) -> Any:
    process = await confinement.spawn(["-c", sources()["midstream_worker.bootstrap"]])
    assert process.stdin and process.stdout
    setup = {"main": "manual", "sources": sources(), "compiled": {}, "question": question}
    process.stdin.write(json.dumps(setup | {"name": package}).encode() + b"\n")
    process.stdin.close()
    try:
        async with asyncio.timeout(MAX_SECONDS):
            await process.stdout.readexactly(MAX_BYTES)
    except TimeoutError:
        raise _Unreadable(f"it took over {MAX_SECONDS} seconds") from None
    except asyncio.IncompleteReadError as ended:
        with suppress(ValueError, RecursionError, TypeError, KeyError):
            if "error" not in (answer := json.loads(ended.partial)):
                return answer[question]
            raise _Unreadable(repr(str(answer["error"])[:300])) from None
        raise _Unreadable("the interpreter gave no answer") from None
    finally:
        if not process.stdout.at_eof():  # Also when this is cancelled.
            with suppress(ProcessLookupError):
                process.kill()
    raise _Unreadable(f"they are over {MAX_BYTES >> 20} MiB")


def _checked(rows: Any) -> list[Article]:
    """The package's own code has run, and may have written anything."""
    try:
        texts = ([t[:_MAX_CHARS].encode(errors="replace").decode() for t in row] for row in rows)
        return [Article(*each) for each in texts]
    except (TypeError, AttributeError, KeyError):
        raise _Unreadable("the answer made no sense") from None
