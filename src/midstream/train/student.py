"""The model that is being taught: found, checked against the machine's memory, and loaded."""

import math
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

import psutil
import torch
from safetensors import SafetensorError, safe_open
from transformers import AutoConfig, AutoTokenizer

from midstream.errors import MidstreamError
from midstream.models.loading import MANIFEST
from midstream.models.local.engine import Engine
from midstream.models.local.hub import fetch
from midstream.models.local.loading import quiet
from midstream.models.local.precision import pick_device, pick_dtype
from midstream.train import Report
from midstream.train.taught.manifest import Base, fingerprint
from midstream.train.taught.text import AS_TEXT

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ATTENTION = {"full_attention", "sliding_attention"}
_LENGTHS = ("max_position_embeddings", "sliding_window")


class Student:
    """Its weights are read only when `network` is first used."""

    def __init__(self, model: str, report: Report) -> None:
        prefix, _, name = (part.strip() for part in model.partition(":"))
        if prefix.lower() != "local" or not name:
            raise MidstreamError(f"Training needs the weights. Name a local:NAME, not {model!r}.")
        self._report, self.folder = report, Path(name).expanduser()
        if (self.folder / MANIFEST).exists():
            raise MidstreamError(f"{name} is taught already. Pass its base model as --model.")
        try:
            with quiet():
                if self.folder.is_dir():
                    name = str(self.folder.resolve())
                else:
                    self.folder = fetch(name, lambda text: report(text, 0, 0), threading.Event())
                config = AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
                self.config: Any = config.get_text_config()
                self.tokenizer: Any = AutoTokenizer.from_pretrained(
                    self.folder, trust_remote_code=False
                )
            self.weights = sum(map(_count_weights, self.folder.glob("model*.safetensors")))
        except (OSError, ValueError, SafetensorError) as error:
            said = str(error).strip().partition("\n")[0][:300]
            raise MidstreamError(f"Cannot load {name}: {said}") from None
        if not (self.weights and self.tokenizer.chat_template):
            raise MidstreamError(f"{name} is not a chat model with safetensors weights.")
        if {*(getattr(self.config, "layer_types", None) or ())} - _ATTENTION:
            raise MidstreamError(f"{name} has recurrent layers, which training does not support.")
        self.base = Base(name, fingerprint(self.folder))
        self.device = pick_device(None)
        # Most CPUs are far slower in 16 bits, and float16 would need its gradients scaled.
        is_narrow = self.device.type != "cpu" and pick_dtype(None, self.device) == torch.bfloat16
        self._dtype = "bfloat16" if is_narrow else "float32"
        self.bytes_each = 2 if is_narrow else 4
        limits = (getattr(self.config, key, None) for key in _LENGTHS)
        self.longest: int = min(filter(None, limits), default=8192)
        """Tokens in one text."""

    @cached_property
    def network(self) -> Any:
        self._report(f"Loading {self.base.name}", 0, 0)
        with quiet():
            return Engine(self.folder, str(self.device), self._dtype).network

    def take_network(self) -> Any:
        """The network, to be changed. The next use reads the weights afresh."""
        network = self.network
        del self.network
        return network

    def encode(self, text: str) -> tuple[list[int], list[tuple[int, int]]]:
        """The tokens, and the characters that each covers."""
        found = self.tokenizer(text, return_offsets_mapping=True, verbose=False, **AS_TEXT)
        return found["input_ids"], found["offset_mapping"]

    def tensor(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, device=self.device)

    def require_memory(self, beside_weights: int, fix: str) -> None:
        loaded = "network" in vars(self)
        need = beside_weights + (0 if loaded else self.weights * self.bytes_each)
        if need > (free := free_memory(self.device)):
            raise MidstreamError(
                f"This job needs about {need / 1e9:,.1f} GB on the {self.device.type} device, and "
                f"{free / 1e9:,.1f} GB is free. Pick a smaller model, or {fix}."
            )


def free_memory(device: torch.device) -> int:
    if device.type not in ("cpu", "mps"):
        return torch.accelerator.get_memory_info(device)[0]
    free: int = psutil.virtual_memory().available
    if _CGROUP_LIMIT.exists() and (limit := _CGROUP_LIMIT.read_text().strip()).isdigit():
        return min(free, int(limit) - int(psutil.Process().memory_info().rss))
    return free


def _count_weights(path: Path) -> int:
    with safe_open(path, "pt") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
