"""Reads the user's config file and `--config`: a key for each flag, a table for each role."""

import os
import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_type_hints

from midstream.apps.settings import Settings
from midstream.apps.stdio import warn
from midstream.envs import kinds
from midstream.errors import MidstreamError
from midstream.kernel import jupyter
from midstream.records import read_text
from midstream.search.docs import source

T = TypeVar("T", "Role", Settings)

_PER_RUN = ("workspace", "resume", "continue_")
_TYPING_MISTAKES = {
    r"[^\S \t]": "Type its no-break space again, as a plain one.",
    "[“”‘’]": "Type its curly quotes again, as straight ones.",
    r"\\": "Write a path with backslashes in 'single quotes'.",
    "^```": "Leave out the lines of ```.",
}


@dataclass(frozen=True, kw_only=True)
class Role:
    """The keys of one `[roles.NAME]` table."""

    description: str = ""
    instructions: str = ""
    model: str | None = None
    base_url: str | None = None
    setting: list[str] | None = None
    protocol: Literal["fence", "native"] | None = None
    tools: list[str] | None = None
    """Names of tools, MCP servers and roles."""
    docs: list[str] | None = None
    kernel: str = "shared"
    code: bool = True
    plan: bool = False
    timeout: float | None = None
    max_steps: int | None = None
    max_seconds: float | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    max_reply_tokens: int | None = None
    max_context_tokens: int | None = None


def with_config(flags: Settings) -> tuple[Settings, dict[str, Role]]:
    """The flags, over the file that they name, over the user's own file. Lists add up."""
    settings, roles = given_settings(flags)
    path = user_config_path()
    if not os.path.lexists(path):
        return settings, roles
    if path.resolve().is_relative_to((settings.workspace or Path()).expanduser().resolve()):
        warn(f"{path} was not read: it is in the workspace, where the model can change it.")
        return settings, roles
    usual, usual_roles = _load(path)
    if refused := [name for name in _PER_RUN if getattr(usual, name) is not None]:
        raise MidstreamError(f"{path}: {refused[0].rstrip('_')} is for one run. Pass it as a flag.")
    named = settings.model or os.environ.get("MIDSTREAM_MODEL", "").strip()
    if named and usual.model and named != usual.model:
        # These go with the file's model. Another provider's key must not go to its address.
        usual = replace(usual, model=None, base_url=None, setting=None, protocol=None)
    return _merged(usual, settings), usual_roles | roles


def given_settings(flags: Settings) -> tuple[Settings, dict[str, Role]]:
    """What was asked for this run: the flags, over the file that `--config` names."""
    if flags.config is None:
        return flags, {}
    settings, roles = _load(flags.config)
    return _merged(settings, flags), roles


def user_config_path() -> Path:
    from platformdirs import user_config_path as folder

    return folder("midstream", appauthor=False) / "config.toml"


def _load(path: Path) -> tuple[Settings, dict[str, Role]]:
    table = _read(path)
    declared = table.pop(next((key for key in table if key.lower() == "roles"), ""), {})
    if not isinstance(declared, dict) or not all(isinstance(t, dict) for t in declared.values()):
        raise MidstreamError(f"{path}: write each role as a table, such as [roles.scout].")
    roles = {name: _build(Role, each, path, f"roles.{name}.") for name, each in declared.items()}
    folder = path.resolve().parent
    roles = {
        name: replace(r, kernel=jupyter.anchored(r.kernel, folder), docs=_docs_from(r.docs, folder))
        for name, r in roles.items()
    }
    return anchored(_build(Settings, table, path, ""), folder), roles


def _merged(under: Settings, over: Settings) -> Settings:
    given = {}
    for field in fields(Settings):
        if (value := getattr(over, field.name)) is not None:
            earlier = getattr(under, field.name)
            given[field.name] = earlier + value if isinstance(earlier, list) else value
    return replace(under, **given)


def nearest(name: str, known: Iterable[str]) -> str:
    choices = list(known)
    if close := get_close_matches(name.lower(), choices, n=1, cutoff=0.5):
        return f"Did you mean {close[0]!r}?"
    return f"There are: {', '.join(choices) or 'none'}."


def _read(path: Path) -> dict[str, Any]:
    text = read_text(path, max_mib=1)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        at = re.search(r"\(at line (\d+)", str(error))
        line = text.split("\n")[int(at[1]) - 1 if at else -1]
        fixes = [fix for found, fix in _TYPING_MISTAKES.items() if re.search(found, line)]
        raise MidstreamError(" ".join([f"{path} is not valid TOML: {error}.", *fixes])) from None


def _build(kind: type[T], table: dict[str, Any], path: Path, prefix: str) -> T:
    from pydantic import TypeAdapter, ValidationError

    hints: dict[str, Any] = get_type_hints(kind)
    hints.pop("config", None)
    spellings: dict[str, str] = {name.rstrip("_"): name for name in hints}
    values: dict[str, Any] = {}
    for key, value in table.items():
        where = f"{path}: {prefix}{key}"
        name = spellings.get(key.lower().lstrip("-").replace("-", "_"))
        if name is None:
            known = list(spellings) if prefix else [*spellings, "roles"]
            raise MidstreamError(f"{where} is not a setting. {nearest(key, known)}")
        if name in values:
            raise MidstreamError(f"{where} is set twice.")
        takes_list = any(get_args(option) in ((str,), (Path,)) for option in get_args(hints[name]))
        if takes_list and isinstance(value, dict):
            raise MidstreamError(f'{where} is no table. Write it as {key} = ["...", "..."].')
        if isinstance(value, str):
            value = [value] if takes_list else value.lower() if name == "protocol" else value
        try:
            values[name] = TypeAdapter(hints[name]).validate_python(value)
            if isinstance(value, bool) and not isinstance(values[name], bool):
                raise MidstreamError(f"{where} takes a number, not {str(value).lower()}.")
        except ValidationError as error:
            raise MidstreamError(f"{where}: {error.errors()[0]['msg']}, not {value!r}.") from None
    return kind(**values)


def anchored(settings: Settings, folder: Path) -> Settings:
    """With each relative path starting at `folder`."""

    def anchor(value: Any) -> Any:
        if isinstance(value, list):
            return [anchor(each) for each in value]
        return folder / os.path.expanduser(value) if isinstance(value, Path) else value

    values = {field.name: anchor(getattr(settings, field.name)) for field in fields(Settings)}
    if settings.python and "/" in settings.python:
        values["python"] = str(anchor(Path(settings.python)))
    if settings.store and "://" not in settings.store:
        values["store"] = str(anchor(Path(settings.store)))
    if settings.kernel:
        values["kernel"] = jupyter.anchored(settings.kernel, folder)
    if settings.env:
        values["env"] = kinds.anchored(settings.env, folder)
    for key, name in ("embeddings", settings.embeddings), ("reranker", settings.reranker):
        if name and (model := anchor(Path(name))).is_dir():
            values[key] = str(model)
    if settings.policies:
        values["policies"] = [p if p == "web" else str(anchor(Path(p))) for p in settings.policies]
    values["docs"] = _docs_from(settings.docs, folder)
    return Settings(**values)


def _docs_from(docs: list[str] | None, folder: Path) -> list[str] | None:
    return docs and [str(source(each, folder)) for each in docs]
