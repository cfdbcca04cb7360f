"""The user's own programs: the folders on their PATH, and what those programs need to run.

Only named parts of an installation are granted, so that credentials beside them stay hidden.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from midstream.kernel.sandbox.paths import links_to, real, within

_BESIDE_BIN = "lib lib64 libexec include share ssl Cellar opt pyvenv.cfg conda-meta"
_BESIDE = {
    "bin": _BESIDE_BIN.split(),
    "shims": "bin lib libexec plugins pyenv.d rbenv.d installs versions version".split(),  # noqa: SIM905
}
_GO = ("go.env", "VERSION", "pkg", "src")
# By its variable: a manager's usual folder. The sandbox's HOME differs, so each must be named.
_MANAGERS = {"RUSTUP_HOME": ".rustup"}
_PASSED_ON = ("TZ", "PYENV_ROOT", "PYENV_VERSION", "RUSTUP_TOOLCHAIN", "GOROOT", "JAVA_HOME")
_INDEXES = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "npm_config_registry", "NPM_CONFIG_REGISTRY")
_MOST_LINKS = 200


@dataclass
class Toolchains:
    path: list[str] = field(default_factory=list)
    read: list[Path] = field(default_factory=list)
    """As they are named, links and all."""
    env: dict[str, str] = field(default_factory=dict)


def find_toolchains(
    open_already: Sequence[Path], writable: Sequence[Path], data: Path
) -> Toolchains:
    """`data` is Midstream's own folder. Nothing that the code could have redirected is followed."""
    found, home = Toolchains(env=_variables()), real(Path.home())

    def is_safe(path: Path) -> bool:
        target = real(path)
        is_wide = within(home, [target]) or within(data, [target]) or within(target, [data])
        is_redirected = any(within(link, writable) for link in links_to(path))
        return not (is_wide or is_redirected or any(within(each, [target]) for each in writable))

    for name in dict.fromkeys(filter(os.path.isabs, os.get_exec_path())):
        if not os.path.isdir(folder := Path(name)):
            continue
        if within(real(folder), [*open_already, *writable]):
            found.path.append(name)
        elif is_safe(folder):
            found.path.append(name)
            found.read += filter(is_safe, dict.fromkeys(_needs(folder, home)))
    for variable, usual in _MANAGERS.items():
        folder = Path(os.environ.get(variable) or home / usual).absolute()
        if os.path.isdir(folder) and is_safe(folder):
            found.env[variable] = str(folder)
            found.read.append(folder)
    return found


def _needs(folder: Path, home: Path) -> Iterator[Path]:
    yield from _installation(folder, home)
    if folder != home / ".local/bin":
        return
    # pipx and uv put links here, each to a program in a virtual environment of its own.
    with suppress(OSError), os.scandir(folder) as entries:
        for link in [each.path for each in entries if each.is_symlink()][:_MOST_LINKS]:
            if (program := real(link)).is_file():
                in_bin = program.parent.name == "bin"
                yield from _installation(program.parent, home) if in_bin else [program]


def _installation(folder: Path, home: Path) -> Iterator[Path]:
    yield folder
    prefix = folder.parent
    names = {home: (), home / ".local": ("lib",)}.get(real(prefix), _BESIDE.get(folder.name, ()))
    if names and os.path.exists(prefix / _GO[0]):
        names = (*names, *_GO)
    yield from filter(os.path.exists, (prefix / name for name in names))


def _variables() -> dict[str, str]:
    """A package index is passed on only if its address holds no credentials."""
    return {
        name: value
        for name, value in os.environ.items()
        if name in _PASSED_ON
        or (name in _INDEXES and "@" not in value)
        or (name.startswith(("LANG", "LC_")) and value.lower().replace("-", "").endswith("utf8"))
    }
