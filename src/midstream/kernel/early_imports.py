"""Which packages a task is likely to import, and which code must find them not yet imported."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

_TABLE = re.compile(r"\.(csv|tsv|xls[xm]|parquet)\b", re.IGNORECASE)
_DRAWING = re.compile(r"\b(plot|chart|histogram|draw|visuali[sz])", re.IGNORECASE)
# None of these starts threads of its own, which would rule out the standby.
_BY_PACKAGE = {
    "numpy": "numpy",
    "pandas": "pandas",
    "matplotlib": "matplotlib.pyplot",
    "seaborn": "seaborn",
    "sympy": "sympy",
}
_SETTING = re.compile(
    r"environ\b(\[[^\]]*\] *=[^=]|\.(update|setdefault|pop)| *\|=)|putenv|load_dotenv"
    rf"|sys\.(modules|path)|matplotlibrc|({'|'.join(_BY_PACKAGE)})\.py\b"
)
_MOST_ENTRIES = 200


def likely_imports(task: str, workspace: Path, packages: Iterable[str]) -> list[str]:
    named = {re.split(r"[^\w.-]", each)[0].lower() for each in packages}
    files = []
    with suppress(OSError), os.scandir(workspace) as entries:
        files = [each.name for each in islice(entries, _MOST_ENTRIES)]
    if _TABLE.search(" ".join([task, *files])):
        named |= {"pandas", "matplotlib"} if _DRAWING.search(task) else {"pandas"}
    return [module for package, module in _BY_PACKAGE.items() if package in named]


def changes_imports(statement: str) -> bool:
    """Whether a package that was imported before this statement might differ from a later one."""
    return bool(_SETTING.search(statement))


def is_imported_by(module: str, statement: str) -> bool:
    last = module.rpartition(".")[2]
    return bool(re.search(rf"^(from|import) [^#\n]*\b{last}\b", statement, re.MULTILINE))
