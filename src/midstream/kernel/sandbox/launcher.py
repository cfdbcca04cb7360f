"""A command of the user's, such as `docker run -i`, that does the confining."""

import os
from pathlib import Path

from midstream.errors import MidstreamError
from midstream.guard.programs import find_program
from midstream.kernel.sandbox.settings import Sandbox, granted_variables, strings

# What launchers need to find their servers. One may pass its environment on, so it gets no more.
_NAMES = """
    PATH HOME USER LOGNAME LANG XDG_RUNTIME_DIR XDG_CONFIG_HOME XDG_DATA_HOME KUBECONFIG
    SSH_AUTH_SOCK DBUS_SESSION_BUS_ADDRESS CONTAINER_HOST CONTAINER_CONNECTION DOCKER_HOST
    DOCKER_CONTEXT DOCKER_CONFIG DOCKER_CERT_PATH DOCKER_TLS_VERIFY
    SYSTEMROOT PATHEXT COMSPEC USERPROFILE APPDATA LOCALAPPDATA PROGRAMDATA PROGRAMFILES TEMP TMP
"""


def command(sandbox: Sandbox, workspace: Path) -> list[str]:
    words = strings("launcher", sandbox.launcher)
    name, *rest = (word.replace("{workspace}", str(workspace)) for word in words)
    if not (program := find_program(os.path.expanduser(name))):
        raise MidstreamError(f"The launcher {name!r} was not found. Install it, or give its path.")
    return [os.path.abspath(program), *rest]


def environment(sandbox: Sandbox) -> dict[str, str]:
    needed = {name: os.environ[name] for name in _NAMES.split() if name in os.environ}
    return needed | granted_variables(sandbox)
