"""Turns figures and IPython's rich displays into images and text."""

from __future__ import annotations

import base64
import io
import json
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from midstream.kernel.jupyter.remote.patches import keep, replace
from midstream.kernel.worker import environment

ShowImage = Callable[[str, Any], None]

OPAQUE = re.compile(r"<[\w.<>]+( object)?( at 0x\w+)?>")
"""A `repr` that says nothing."""
IMAGES = ("image/png", "image/jpeg")
TEXTS = ("text/markdown", "text/latex", "application/json", "text/html")


def borrow(undo: ExitStack, shell: Any, show_image: ShowImage) -> None:
    def publish(data: dict[str, Any], *_: object, **__: object) -> None:
        show(data, show_image)

    def adapt_pyplot() -> None:
        from midstream.kernel.worker import figures

        pyplot: Any = sys.modules["matplotlib.pyplot"]
        keep(undo, pyplot, "show")
        keep(undo, pyplot.Figure, "show", "savefig")
        replace(undo, figures, "SPARED", set(pyplot._pylab_helpers.Gcf.figs.values()))
        undo.callback(lambda: [pyplot.close(left) for left in figures.open_figures()])
        figures.install(show_image, environment.WORKSPACE)

    def adapt_pandas() -> None:
        undo.enter_context(sys.modules["pandas"].option_context(*environment.PANDAS_OPTIONS))

    replace(undo, shell.display_pub, "publish", publish)
    for name, adapt in (("matplotlib.pyplot", adapt_pyplot), ("pandas", adapt_pandas)):
        if name in sys.modules:
            adapt()
        else:
            sys.meta_path.insert(0, finder := environment.AfterImport(name, adapt))
            undo.callback(sys.meta_path.remove, finder)


def show_value(value: object, shell: Any, show_image: ShowImage) -> None:
    """Show a block's last expression."""
    text = repr(value)
    data: dict[str, Any] = {}
    if not is_about_to_be_shown(value):
        wanted = IMAGES + TEXTS if OPAQUE.fullmatch(text) else IMAGES
        data = shell.display_formatter.format(value, include=wanted)[0]
    show({**data, "text/plain": text}, show_image)


def is_about_to_be_shown(value: object) -> bool:
    if not environment.is_loaded("figures"):
        return False
    from midstream.kernel.worker import figures

    return any(figure is value for figure in figures.open_figures())


def show(data: dict[str, Any], show_image: ShowImage) -> None:
    if image := as_png(data):
        show_image(base64.b64encode(image).decode(), None)
        return
    text = data.get("text/plain", "")
    if not text or OPAQUE.fullmatch(text):
        text = next((data[kind] for kind in TEXTS if kind in data), text)
    if text:
        print(text if isinstance(text, str) else json.dumps(text), file=sys.__stdout__)


def as_png(data: dict[str, Any]) -> bytes | None:
    image = next((data[kind] for kind in IMAGES if kind in data), None)
    with suppress(ImportError, OSError, ValueError):
        if isinstance(image, str):
            image = base64.b64decode(image)
        if not image or image.startswith(b"\x89PNG\r\n\x1a\n"):
            return image
        from PIL import Image

        Image.open(io.BytesIO(image)).convert("RGB").save(converted := io.BytesIO(), "png")
        return converted.getvalue()
    return None
