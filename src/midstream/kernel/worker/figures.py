"""Turns Matplotlib figures into images for the host and files in the workspace."""

from __future__ import annotations

import base64
import functools
import io
import itertools
import os
import sys
import weakref
from typing import Any, Callable

MAX_PIXELS = 2000
"""Along the longer side of an image."""
SAVED: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
"""Figures that the code has saved itself, which need no second file."""
SPARED: set[object] = set()
"""The managers of figures that a notebook's owner has open."""
send: Callable[[str, str | None], None]
workspace: str


def install(show_image: Callable[[str, str | None], None], folder: str) -> None:
    global send, workspace
    send, workspace = show_image, folder
    pyplot: Any = sys.modules["matplotlib.pyplot"]
    savefig = pyplot.Figure.savefig

    @functools.wraps(savefig)
    def save_and_note(figure: Any, fname: Any, *args: Any, **options: Any) -> None:
        savefig(figure, fname, *args, **options)
        if isinstance(fname, (str, os.PathLike)) and os.path.isfile(fname):
            SAVED[figure] = os.path.relpath(fname, workspace)

    pyplot.Figure.savefig = save_and_note
    pyplot.Figure.show = lambda figure, *_, **__: show_one(figure)
    pyplot.show = lambda *_, **__: show()


def open_figures() -> list[Any]:
    managers = sorted(sys.modules["matplotlib.pyplot"]._pylab_helpers.Gcf.figs.items())
    return [manager.canvas.figure for _, manager in managers if manager not in SPARED]


def show() -> None:
    for figure in open_figures():
        show_one(figure)


def show_one(figure: Any) -> None:
    # Closed first, so that one that cannot be drawn does not fail every later block too.
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close(figure)
    if not (figure.axes or figure.images or figure.texts):
        return
    image = io.BytesIO()
    dpi = min(figure.dpi, MAX_PIXELS / max(figure.get_size_inches()))
    figure.savefig(image, format="png", dpi=dpi, bbox_inches="tight")
    path = SAVED.get(figure)
    if path is None or path.startswith(os.pardir + os.sep) or not path.isprintable():
        path = write(image.getvalue())
    send(base64.b64encode(image.getvalue()).decode(), path)


def show_picture(picture: Any) -> None:
    small = picture.convert(picture.mode if picture.mode in ("RGB", "L") else "RGBA")
    small.thumbnail((MAX_PIXELS, MAX_PIXELS))
    small.save(image := io.BytesIO(), "PNG")
    send(base64.b64encode(image.getvalue()).decode(), None)


def write(data: bytes) -> str | None:
    for number in itertools.count(1):
        name = f"figure-{number}.png"
        try:
            with open(os.path.join(workspace, name), "xb") as file:
                file.write(data)
        except FileExistsError:
            continue
        except OSError:
            return None
        break
    return name
