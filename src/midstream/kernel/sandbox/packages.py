"""Supplies the packages that an interpreter lacks, from a cache that the code can only read."""

import asyncio
import hashlib
import importlib.util
import os
import re
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from midstream.errors import MidstreamError
from midstream.guard.programs import guarded_environment
from midstream.kernel.sandbox.paths import real
from midstream.util.home import home

# Run inside the sandbox. Folder names are enough, and importlib.metadata is slow to import.
SURVEY = """
import os, sys
print(sys.implementation.name, "%d.%d" % sys.version_info[:2], getattr(sys, "abiflags", ""))
for folder in sys.path:
    try:
        names = os.listdir(folder)
    except OSError:
        continue
    for name in names:
        if name.endswith((".dist-info", ".egg-info")):
            print(name.rpartition(".")[0])
"""
# pip's second form is for a path that is long or has a space.
_OUR_SHEBANG = re.compile(rb"\A#!(/bin/sh\n'''exec' .*\n' '''|.*python.*)\n")


def parse(names: Sequence[str]) -> list[Requirement]:
    """Only names from an index pass: a path, a URL or an option could run code in the host."""
    requirements = []
    for name in names:
        try:
            requirement = Requirement(name)
        except InvalidRequirement:
            requirement = None
        if requirement is None or requirement.url or requirement.marker:
            raise MidstreamError(
                f"{name!r} is not a package name. Give each by itself, like pandas or 'numpy>=2'."
            )
        requirements.append(requirement)
    return requirements


async def supply(
    wanted: Sequence[Requirement], survey: str, notify: Callable[[str], None]
) -> Path | None:
    """The folder to import from, or `None` if the interpreter has it all. `survey` is untrusted."""
    kind, *installed = survey.splitlines() or [""]
    missing = sorted({str(each) for each in wanted if not is_among(each, installed)})
    if not missing:
        return None
    if not (match := re.fullmatch(r"cpython (3\.\d{1,2}) (t?)", kind)):
        raise MidstreamError(
            f"Packages can be supplied only to a standard CPython. Install {', '.join(missing)} "
            "in that interpreter yourself."
        )
    version, free_threaded = match.groups()
    key = hashlib.sha256("\n".join([sysconfig.get_platform(), *missing]).encode()).hexdigest()
    folder = home() / "packages" / f"{version}{free_threaded}-{key[:16]}"
    if not folder.is_dir():
        notify(f"Installing {', '.join(missing)} for the sandbox. This happens once.")
        try:
            await _install(missing, version, free_threaded, folder)
        except OSError as error:
            raise MidstreamError(
                f"Packages cannot be kept in {folder.parent}: {error.strerror}. "
                "Set MIDSTREAM_HOME to a folder that you can write."
            ) from error
    return folder


def link_into(added: Path, folder: Path, survey: str) -> None:
    """Offer a running kernel the folder's packages, apart from those that it has a version of."""
    installed = survey.splitlines()[1:]
    for record in folder.glob("*.dist-info/RECORD"):
        if is_among(Requirement(record.parent.name.partition("-")[0]), installed):
            continue
        for name in {
            line.partition(",")[0].partition("/")[0] for line in record.read_text().splitlines()
        }:
            if name not in ("..", "bin", "__pycache__") and not os.path.lexists(added / name):
                (added / name).symlink_to(real(folder / name))
    for script in folder.glob("bin/*"):
        if not os.path.lexists(link := added / "bin" / script.name):
            link.symlink_to(real(script))


def is_among(requirement: Requirement, installed: Sequence[str]) -> bool:
    for entry in installed:
        name, _, rest = entry.partition("-")
        if canonicalize_name(name) == canonicalize_name(requirement.name):
            version = rest.partition("-")[0]
            fits = not requirement.specifier or requirement.specifier.contains(version, True)
            return fits and not requirement.extras
    return False


async def _install(names: list[str], version: str, free_threaded: str, folder: Path) -> None:
    """Install beside the folder and rename, so that it is whole or absent, whoever else tries."""
    target = ["--python-version", version]
    target += ["--abi", f"cp{version.replace('.', '')}t"] if free_threaded else []
    variables = os.environ | {"PIP_REQUIRE_VIRTUALENV": "0"}
    home().mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="installing-", dir=folder.parent) as staging:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", *_pip(), "install", *target, "--target", "site"),
            *("--only-binary", ":all:", "--no-user", "--no-input", "--quiet"),
            *("--disable-pip-version-check", "--", *names),
            cwd=staging,
            env=guarded_environment(sys.executable, (), staging, variables),
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        try:
            output, _ = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise _failure(names, version, output.decode(errors="replace"))
        _point_scripts_at(f"python{version}{free_threaded}", Path(staging, "site"))
        try:
            Path(staging, "site").rename(folder)
        except OSError:
            if not folder.is_dir():
                raise


def _point_scripts_at(python: str, site: Path) -> None:
    """pip names its own interpreter in them, and the code's may be another."""
    for script in filter(Path.is_file, site.glob("bin/*")):
        shebang = f"#!/usr/bin/env {python}\n".encode()
        script.write_bytes(_OUR_SHEBANG.sub(shebang, script.read_bytes()))


def _pip() -> list[str]:
    """A venv made by uv or pipx has no pip, but the standard library carries one."""
    if importlib.util.find_spec("pip"):
        return ["-m", "pip"]
    bundled = Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled")
    for wheel in Path(sysconfig.get_config_var("WHEEL_PKG_DIR") or bundled).glob("pip-*.whl"):
        return [str(wheel / "pip")]
    raise MidstreamError(f"Supplying packages needs pip. Install it for {sys.executable}.")


def _failure(names: list[str], version: str, output: str) -> MidstreamError:
    if "Retrying" in output and "No matching distribution" in output:
        return MidstreamError(
            f"Could not install {', '.join(names)}: pip cannot reach its index. "
            "Check the network, and pip's configuration."
        )
    if absent := re.search(r"No matching distribution found for (\S+)", output):
        return MidstreamError(
            f"pip found no wheel of {absent[1]} for Python {version}. Check the name, or install "
            "it yourself in a .venv in the workspace."
        )
    errors = [line for line in output.splitlines() if line.startswith("ERROR")]
    why = errors[0] if errors else output.strip().rpartition("\n")[2]
    return MidstreamError(f"Could not install {', '.join(names)}. pip said: {why[:300]}")
