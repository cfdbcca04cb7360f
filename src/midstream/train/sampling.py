"""Toolformer's first stage: where the model would open a call, and what it would write there."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from transformers import DynamicCache

from midstream.train.stages import Candidate
from midstream.train.student import Student
from midstream.train.taught.manifest import TaughtTool
from midstream.train.taught.text import CALL_TOKENS, OPEN, may_close, opening_token, read_call

_WITHIN_A_WORD = re.compile(r"(?<=\s)|(?<=\w)(?=\w)|(?<=\d)(?=[.,]\d)|(?<=\d[.,])(?=\d)")


@dataclass(frozen=True)
class Sampling:
    threshold: float
    """The probability of opening a call that a position must pass."""
    positions: int
    samples: int
    tokens: int = CALL_TOKENS
    """In a call. One sample that rambles holds up its whole passage for this long."""


@dataclass(frozen=True)
class _Branch:
    """The `count` samples at one position that have agreed so far."""

    site: Candidate
    count: int
    seen: tuple[int, ...]
    """The entries of the cache that it attends to."""
    tokens: tuple[int, ...]
    """Its last is not in the cache yet."""


class Sampler:
    """All the samples of a passage advance in one pass, and share one KV cache through a mask."""

    def __init__(self, student: Student, tool: TaughtTool, prompt: str, how: Sampling) -> None:
        self._student, self._tool, self._prompt, self._how = student, tool, prompt, how
        self._opening: list[int] = student.tokenizer.encode(
            f"a{OPEN}{tool.name}", add_special_tokens=False
        )[1:]
        self._cache = DynamicCache()
        self._shared = 0

    def layout(self, text: str) -> str:
        line = text.replace("\n", " ")  # One line, like each example.
        return f"{self._prompt}Input: {line}\nOutput: {line}"

    @torch.no_grad()
    def sample(self, text: str, seed: int) -> list[Candidate]:
        whole = self.layout(text)
        tokens, spans = self._student.encode(whole)
        start = len(whole) - len(text)
        sites = {
            index: end - start
            for index, (_, end) in enumerate(spans[:-1])
            if start < end < len(whole) and not _WITHIN_A_WORD.match(whole, end)
        }
        if not sites:
            return []
        branches = [*self._open(tokens, sites)]
        random = torch.Generator().manual_seed(seed)
        found = {repr(call): call for call in self._finish(branches, random)}
        self._shared = sum(end <= len(self._prompt) for _, end in spans)
        self._cache.crop(self._shared - self._cache.get_seq_length())
        return sorted(found.values(), key=lambda call: call.position)

    def _open(self, tokens: list[int], sites: dict[int, int]) -> Iterator[_Branch]:
        """A branch at each of the likeliest positions. `sites` has the token before each."""
        student, how, indices = self._student, self._how, [*sites]
        logits = student.network(
            student.tensor([tokens[self._shared : indices[-1] + 1]]),
            cache=self._cache,
            use_cache=True,
            logits_to_keep=student.tensor(indices) - self._shared,
        ).logits[0]
        chances = logits.float().softmax(-1)[:, opening_token(student.tokenizer)].tolist()
        ranked = sorted(zip(chances, indices, strict=True), reverse=True)
        for chance, index in ranked[: how.positions]:
            if chance > how.threshold:
                site = Candidate(sites[index], self._tool.name, {}, chance)
                yield _Branch(site, how.samples, (*range(index + 1),), (self._opening[0],))

    def _finish(self, branches: list[_Branch], random: torch.Generator) -> Iterator[Candidate]:
        """The calls that close. The prompt is for one tool, so its name is not left to chance."""
        for step in range(1, self._how.tokens):
            if not branches:
                return
            first = self._cache.get_seq_length()
            chances, grown = self._read(branches).float().softmax(-1).cpu(), []
            for row, branch in enumerate(branches):
                drawn: list[int] = self._opening[step : step + 1] * branch.count or (
                    torch.multinomial(chances[row], branch.count, True, generator=random).tolist()
                )
                for token, count in Counter(drawn).items():
                    tokens = (*branch.tokens, token)
                    text = self._student.tokenizer.decode(tokens[1:]).lstrip()
                    if call := read_call(text, [self._tool]):
                        yield replace(branch.site, arguments=call[1])
                    elif may_close(text, [self._tool]):
                        seen = (*branch.seen, first + row)
                        grown.append(_Branch(branch.site, count, seen, tokens))
            branches = grown

    def _read(self, branches: Sequence[_Branch]) -> Any:
        student, first = self._student, self._cache.get_seq_length()
        dtype = student.network.dtype
        shape = len(branches), first + len(branches)
        mask = torch.full(shape, torch.finfo(dtype).min, dtype=dtype)
        for row, branch in enumerate(branches):
            mask[row, [*branch.seen, first + row]] = 0
        return student.network(
            student.tensor([[branch.tokens[-1] for branch in branches]]),
            attention_mask=mask[None, None].to(student.device),
            position_ids=student.tensor([[len(branch.seen) for branch in branches]]),
            cache=self._cache,
            use_cache=True,
        ).logits[0]
