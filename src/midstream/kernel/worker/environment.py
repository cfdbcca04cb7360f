"""Makes the interpreter fit for code that nobody is typing at."""

from __future__ import annotations

import io
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

WORKSPACE = os.getcwd()
PANDAS_OPTIONS = ("display.max_columns", 40, "display.width", 200)
"""To fit a terminal that is not there, it would hide most columns."""
send_image: Callable[[str, str | None], None]
send_table: Callable[[object, str], None] = lambda *_: None  # noqa: E731


class NoInput(io.TextIOBase):
    def read(self, *_: object) -> Any:
        raise EOFError("Nobody can type input here. Put the value in the code, or ask the user.")

    readline = read

    def close(self) -> None:
        """`exit()` calls this, and `help()` would fail ever after."""


class AfterImport:
    """Adapts a module as soon as the code imports it."""

    def __init__(self, name: str, adapt: Callable[[], None]) -> None:
        self.name, self.adapt = name, adapt

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        from importlib.machinery import PathFinder

        spec = PathFinder.find_spec(name, path) if name == self.name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                self.adapt()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def prepare(show_image: Callable[[str, str | None], None]) -> None:
    global send_image
    send_image = show_image

    def adapt_asyncio() -> None:
        from .awaiting import install

        install()

    def adapt_pyplot() -> None:
        from .figures import install

        install(show_image, WORKSPACE)

    def adapt_pillow() -> None:
        sys.modules["PIL.Image"].Image.show = lambda image, *_, **__: display(image)

    def adapt_pandas() -> None:
        sys.modules["pandas"].set_option(*PANDAS_OPTIONS)

    # `awaiting` imports asyncio itself, and may be what sets this off.
    sys.meta_path[:0] = [
        AfterImport("asyncio", lambda: None if is_loaded("awaiting") else adapt_asyncio()),
        AfterImport("matplotlib.pyplot", adapt_pyplot),
        AfterImport("pandas", adapt_pandas),
        AfterImport("PIL.Image", adapt_pillow),
    ]
    # Workspace modules come after the standard library, which we need, and before packages.
    library = sys.path.index(os.path.dirname(os.__file__))
    packages = (i for i, path in enumerate(sys.path) if i > library and "-packages" in path)
    sys.path.insert(next(packages, len(sys.path)), WORKSPACE)
    sys.dont_write_bytecode = True
    sys.argv = [""]
    os.environ.update(MPLBACKEND="agg", PYTHONUNBUFFERED="1")
    sys.stdin, sys.stdout, sys.stderr = NoInput(), stream(1), stream(2)
    vars(sys).update(__stdout__=sys.stdout, __stderr__=sys.stderr)


def stream(descriptor: int) -> io.TextIOWrapper:
    raw = io.FileIO(descriptor, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)


def repair_streams() -> None:
    """Flush a stream that the code put in place, and reopen one that it closed."""
    for name, descriptor in (("stdout", 1), ("stderr", 2)):
        try:
            getattr(sys, name).flush()
        except ValueError:
            vars(sys)[name] = vars(sys)[f"__{name}__"] = stream(descriptor)
        except Exception:
            pass


def is_loaded(name: str) -> bool:
    return f"{__name__.rpartition('.')[0]}.{name}" in sys.modules


def show_figures() -> None:
    if is_loaded("figures") and "matplotlib.pyplot" in sys.modules:
        figures().show()


def figures() -> Any:
    from . import figures

    if not hasattr(figures, "send"):
        figures.send, figures.workspace = send_image, WORKSPACE
    return figures


def display(*values: object, **_: object) -> None:
    """Show each value: an image or a figure as a picture, and anything else as text."""
    for value in values:
        kinds = {(kind.__module__, kind.__name__) for kind in type(value).__mro__}
        if ("PIL.Image", "Image") in kinds:
            figures().show_picture(value)
        elif ("matplotlib.figure", "Figure") in kinds:
            figures().show_one(value)
        else:
            print(printed := repr(value), file=sys.__stdout__)
            if any(name in ("DataFrame", "Series", "Table") for _, name in kinds):
                send_table(value, printed)
