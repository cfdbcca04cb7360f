"""What both Jupyter backends send their relay, which the host treats as any other supervisor."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from midstream.kernel.link import sources

REMOTE = Path(__file__).with_name("remote")
OUR_PACKAGES = re.compile(r"from midstream\.kernel\.(worker|jupyter\.remote)\.?")


@cache
def relay_setup() -> dict[str, Any]:
    """Our modules join the worker's package, whatever name that goes by in the kernel."""
    modules = sources() | {
        f"midstream_worker.{path.stem}": OUR_PACKAGES.sub("from .", path.read_text("utf-8"))
        for path in REMOTE.glob("[!_]*.py")
    }
    return {"main": "relay", "sources": modules, "modules": modules}
