"""One pass of the frozen model over each example, kept on disk. Toolkens need nothing more."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save
from transformers import DynamicCache

from midstream.errors import MidstreamError
from midstream.train import Report
from midstream.train.examples import Example
from midstream.train.student import Student
from midstream.train.taught.manifest import VERSION
from midstream.train.taught.scores import hidden_states
from midstream.train.taught.text import QUESTION
from midstream.util.files import write_file

CACHE = "cache"
WORD, MASKED = -1, -100
"""A label is one of these, or a tool's index."""


@dataclass(frozen=True)
class States:
    """For each token that is not masked, what the model had in mind just before it."""

    hidden: torch.Tensor
    total: torch.Tensor
    """The log-sum-exp of the word logits."""
    best: torch.Tensor
    """The highest word logit."""
    written: torch.Tensor
    """The logit of the word that the text has."""
    labels: torch.Tensor


def label(student: Student, example: Example, tools: Sequence[str]) -> tuple[list[int], list[int]]:
    """The tokens and their labels. A result's first token is its tool's; the rest are masked."""
    tokens, spans = student.encode(example.text)
    labels, start = [WORD] * len(tokens), 0
    for piece in example.pieces:
        end = start + len(piece if isinstance(piece, str) else piece.result)
        if not isinstance(piece, str):
            covered = [n for n, (first, last) in enumerate(spans) if first < end and last > start]
            for n in covered:
                labels[n] = MASKED
            if piece.tool in tools:
                labels[covered[0]] = tools.index(piece.tool)
        start = end
    # Nothing predicts the first token, nor any that the tokenizer put before it.
    first = next(n for n, (_, last) in enumerate(spans) if last)
    return tokens[first:], [MASKED, *labels[first + 1 :]]


class Reader:
    """Reads examples as they will be met in use: after `prompt`, which is itself read once."""

    def __init__(self, student: Student, prompt: str, tools: Sequence[str], out: Path) -> None:
        self._student, self._tools, self._folder = student, tools, out / CACHE
        tokens, spans = student.encode(prompt + QUESTION)  # Alone, its end would split otherwise.
        self._prompt = [t for t, (_, end) in zip(tokens, spans, strict=True) if end <= len(prompt)]
        self._cache = DynamicCache()

    def check(self, examples: Sequence[Example]) -> None:
        """Refuse examples that do not fit the context, or a job that does not fit the memory."""
        student, config = self._student, self._student.config
        lengths = [len(student.encode(example.text)[0]) for example in examples]
        room = student.longest - len(self._prompt)
        for example, length in zip(examples, lengths, strict=True):
            if length > room:
                raise MidstreamError(
                    f"{example.place} has {length:,} tokens, and the model has room for {room:,}."
                )
        numbers = 2 * sum(lengths) * config.hidden_size + 3 * max(lengths) * config.vocab_size
        student.require_memory(4 * numbers, "fewer examples with --limit")

    def states(self, examples: Sequence[Example], stage: str, report: Report) -> States:
        parts = []
        for done, example in enumerate(examples):
            report(stage, done, len(examples))
            tokens, labels = label(self._student, example, self._tools)
            part = self._cached(tokens) | {"labels": torch.tensor(labels[1:])}
            parts.append({name: each[part["labels"] != MASKED] for name, each in part.items()})
        report(stage, len(examples), len(examples))
        joined = {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        return States(**{name: each.to(self._student.device) for name, each in joined.items()})

    def _cached(self, tokens: list[int]) -> dict[str, torch.Tensor]:
        key = json.dumps([VERSION, self._student.base.fingerprint, self._prompt, tokens])
        path = self._folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.safetensors"
        if not path.exists():
            write_file(self._folder.parent, f"{CACHE}/{path.name}", save(self._read(tokens)))
        return load_file(path)

    @torch.no_grad()
    def _read(self, tokens: list[int]) -> dict[str, torch.Tensor]:
        student, count = self._student, len(tokens) - 1
        unread = [*self._prompt[self._cache.get_seq_length() :], *tokens[:-1]]
        with hidden_states(student.network) as hidden:
            output = student.network(
                student.tensor([unread]), cache=self._cache, use_cache=True, logits_to_keep=count
            )
        self._cache.crop(-count)
        logits = output.logits[0].float()
        found = {
            "hidden": hidden[0][0].float(),
            "total": logits.logsumexp(-1),
            "best": logits.amax(-1),
            "written": logits.gather(1, student.tensor(tokens[1:])[:, None])[:, 0],
        }
        return {name: each.contiguous().cpu() for name, each in found.items()}
