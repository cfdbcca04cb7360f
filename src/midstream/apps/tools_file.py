"""Loads `--tools FILE.py`. This runs the file in the host, which is why it must be named."""

import sys
import traceback
from contextlib import redirect_stdout
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from itertools import count
from pathlib import Path

from midstream.agent import Agent
from midstream.errors import MidstreamError
from midstream.guard.imports import is_untrusted
from midstream.tools.foreign import is_foreign
from midstream.tools.mcp_server import McpServer
from midstream.tools.openapi import ApiTools
from midstream.tools.tool import Tool

Member = Tool | Agent | McpServer

_numbers = count(1)


def load_tools(path: Path) -> list[Member]:
    """Every tool, agent and MCP server at the file's top level."""
    if path.is_dir():
        raise MidstreamError(f"{path} is a folder. Name each tools file in it with --tools.")
    if not path.is_file():
        raise MidstreamError(f"The tools file {path} does not exist.")
    source = path.resolve()
    try:
        code = source.read_bytes()
    except OSError as error:
        raise MidstreamError(f"The tools file {path} cannot be read: {error.strerror}.") from None
    if is_untrusted(str(path)):
        raise MidstreamError(
            f"The tools file {path} changed while the model's code could write it. "
            "Check it, and restart."
        )
    if b"\0" in code:
        raise MidstreamError(f"The tools file {path} is not UTF-8. Save it as UTF-8.")
    loader = SourceFileLoader(f"_midstream_tools_{next(_numbers)}", str(source))
    spec = spec_from_loader(loader.name, loader)
    assert spec
    module = sys.modules[loader.name] = module_from_spec(spec)
    # Its folder may be the workspace, so it is importable only until model code can write there.
    sys.path.append(str(source.parent))
    module.__file__ = str(source)
    try:
        with redirect_stdout(sys.stderr):
            # Not loader.exec_module: that would trust a cached .pyc, which is not the named file.
            exec(compile(code, source, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise MidstreamError(f"The tools file {path} failed{_describe(error, source)}") from None
    finally:
        sys.path.remove(str(source.parent))
    found = vars(module)
    named = {name: value for name, value in found.items() if isinstance(value, Member)}
    wrapped = [each._given for each in named.values() if isinstance(each, Tool)]
    named |= {
        k: Tool(v) for k, v in found.items() if is_foreign(v) and not any(v is w for w in wrapped)
    }
    named |= {t.name: t for api in found.values() if isinstance(api, ApiTools) for t in api}
    if not named:
        raise MidstreamError(f"{path} has no tools. Put @tool above each function to offer.")
    for name, value in named.items():
        if isinstance(value, Agent) and value.name == "agent":
            value.name = name
    return list(dict.fromkeys(named.values()))


def _describe(error: BaseException, source: Path) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(source)]
    if isinstance(error, SyntaxError) and not lines:
        return f" at line {error.lineno}: SyntaxError: {error.msg}"
    return f"{f' at line {lines[-1]}' if lines else ''}: {type(error).__name__}: {error}"
