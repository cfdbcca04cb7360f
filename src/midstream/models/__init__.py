"""Models: the built-in ones by name, a scripted one for tests, and the parts for your own."""

from midstream.messages import Usage
from midstream.models.fallback import Fallback
from midstream.models.loading import load_model
from midstream.models.protocol import (
    CallClosed,
    CallGrew,
    CallOpened,
    Delta,
    Model,
    ModelError,
    Request,
    Thinking,
    Truncated,
)
from midstream.models.replay import ReplayModel
from midstream.models.scripted import ScriptedModel

__all__ = [
    "CallClosed",
    "CallGrew",
    "CallOpened",
    "Delta",
    "Fallback",
    "Model",
    "ModelError",
    "ReplayModel",
    "Request",
    "ScriptedModel",
    "Thinking",
    "Truncated",
    "Usage",
    "load_model",
]
