"""The toolkens' rows, and the last hidden state that they are applied to."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from midstream.models.protocol import ModelError
from midstream.train.taught.manifest import ROWS, TaughtTool


def read_rows(folder: Path, tools: Sequence[TaughtTool]) -> torch.Tensor:
    try:
        rows = load_file(folder / ROWS)
        return torch.stack([rows[tool.name] for tool in tools])
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise ModelError(f"Cannot read {folder / ROWS}: {error!r}.") from None


@contextmanager
def hidden_states(network: Any) -> Iterator[list[torch.Tensor]]:
    """Collects what goes into the output layer, in each pass."""
    seen: list[torch.Tensor] = []
    head = network.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        yield seen
