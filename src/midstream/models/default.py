"""The model that is used when none is named."""

import os

from midstream.models.loading import load_model
from midstream.models.protocol import Model

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM3-3B"


def default_name() -> str:
    return os.environ.get("MIDSTREAM_MODEL", "").strip() or DEFAULT_MODEL


def default_model() -> Model:
    return load_model(default_name())
