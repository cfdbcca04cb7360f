"""A Hugging Face model that runs in this process."""

from midstream.models.local.model import LocalModel

__all__ = ["LocalModel"]
