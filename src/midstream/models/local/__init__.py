"""A Hugging Face model that runs on this machine, in llama.cpp or transformers."""

from midstream.models.local.model import LocalModel

__all__ = ["LocalModel"]
