"""The model that is used when none is named."""

import os

from midstream.models.protocol import Model
from midstream.models.providers import load_model

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM3-3B"


def default_name() -> str:
    return os.environ.get("MIDSTREAM_MODEL", "").strip() or DEFAULT_MODEL


def default_model() -> Model:
    return load_model(default_name())
