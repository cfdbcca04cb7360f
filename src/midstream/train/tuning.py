"""Fine-tuning with the ordinary language-model loss. It resumes from its last checkpoint."""

import math
import random
import shutil
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from midstream.models.loading import MANIFEST
from midstream.models.local.loading import quiet
from midstream.train import Report
from midstream.train.stages import digest
from midstream.train.student import Student
from midstream.train.taught.manifest import WEIGHTS, Manifest, TaughtTool

_BATCH = 4
_WARM_UP = 0.1
_SECONDS_BETWEEN_CHECKPOINTS = 20


@dataclass(frozen=True)
class Tuning:
    epochs: int = 3
    rank: int = 16
    """LoRA's. With 0, every weight is trained."""
    learning_rate: float | None = None

    @property
    def rate(self) -> float:
        return self.learning_rate or (1e-3 if self.rank else 2e-5)

    def bytes_needed(self, student: Student, tokens: int) -> int:
        """Beside the weights: gradients and Adam's moments, activations, and logits."""
        config = student.config
        depth = config.num_hidden_layers * config.hidden_size
        trained = 20 * depth * self.rank * 16 if self.rank else student.weights * 16
        return int(trained + tokens * (48 * depth * student.bytes_each + 16 * config.vocab_size))


def tune(
    student: Student,
    texts: Sequence[str],
    tools: tuple[TaughtTool, ...],
    out: Path,
    how: Tuning,
    seed: int,
    report: Report,
) -> None:
    """Make `out` a model that `local:` loads, unless it is this very one already."""
    job = digest(student.base.fingerprint, texts, astuple(how), seed)
    checkpoint, stamp = out / f"checkpoint-{job}.safetensors", out / WEIGHTS / f"job-{job}"
    if stamp.exists() and (out / MANIFEST).exists():
        return
    torch.manual_seed(seed)
    network = _trainable(student.take_network(), how.rank)
    _train(student, network, _batches(student, texts, how.epochs, seed), how, checkpoint, report)

    report("Saving the model", 0, 0)
    (out / MANIFEST).unlink(missing_ok=True)
    shutil.rmtree(out / WEIGHTS, ignore_errors=True)
    with quiet():
        merged = network.merge_and_unload() if how.rank else network
        merged.to(torch.bfloat16).save_pretrained(out / WEIGHTS)
        student.tokenizer.save_pretrained(out / WEIGHTS)
    stamp.touch()
    Manifest("toolformer", student.base, tools).write(out)
    for each in out.glob("checkpoint-*"):
        each.unlink()


def _trainable(network: Any, rank: int) -> Any:
    if not rank:
        return network.float().train()  # Small steps would vanish in 16 bits.
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    return get_peft_model(network, config).train()


def _batches(
    student: Student, texts: Sequence[str], epochs: int, seed: int
) -> list[list[list[int]]]:
    encoded = [[*student.encode(text)[0], student.tokenizer.eos_token_id] for text in texts]
    chance = random.Random(seed)
    order = [each for _ in range(epochs) for each in chance.sample(encoded, len(encoded))]
    return [order[start : start + _BATCH] for start in range(0, len(order), _BATCH)]


def _train(
    student: Student,
    network: Any,
    batches: list[list[list[int]]],
    how: Tuning,
    checkpoint: Path,
    report: Report,
) -> None:
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, weight_decay=0)
    first = _restore(checkpoint, weights, optimiser) if checkpoint.exists() else 0
    steps, due = len(batches), time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS
    for step, batch in enumerate(batches[first:], first):
        report("Fine-tuning", step, steps)
        ramp = min((step + 1) / math.ceil(steps * _WARM_UP), 1) * (1 - step / steps)
        optimiser.param_groups[0]["lr"] = how.rate * ramp
        count = sum(len(tokens) - 1 for tokens in batch)
        for tokens in batch:  # One at a time needs no padding, and the least memory.
            ids = student.tensor([tokens])
            loss = network(input_ids=ids, labels=ids, use_cache=False).loss
            (loss * (len(tokens) - 1) / count).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1)
        optimiser.step()
        optimiser.zero_grad()
        if (now := time.monotonic()) >= due:
            _save(checkpoint, weights, optimiser)
            due = now + _SECONDS_BETWEEN_CHECKPOINTS + 10 * (time.monotonic() - now)
    report("Fine-tuning", steps, steps)


def _save(path: Path, weights: list[torch.Tensor], optimiser: torch.optim.Optimizer) -> None:
    tensors = {
        f"{index}.{name}": value.detach().cpu().contiguous()
        for index, weight in enumerate(weights)
        for name, value in {"weight": weight, **optimiser.state[weight]}.items()
    }
    save_file(tensors, draft := path.with_suffix(".part"))
    draft.replace(path)


def _restore(path: Path, weights: list[torch.Tensor], optimiser: torch.optim.Optimizer) -> int:
    """Returns the number of steps taken."""
    states: dict[int, dict[str, torch.Tensor]] = {index: {} for index in range(len(weights))}
    for key, value in load_file(path).items():
        index, _, name = key.partition(".")
        states[int(index)][name] = value
    for weight, state in zip(weights, states.values(), strict=True):
        weight.data.copy_(state.pop("weight"))
    optimiser.load_state_dict(optimiser.state_dict() | {"state": states})
    return max(int(state.get("step", 0)) for state in states.values())
