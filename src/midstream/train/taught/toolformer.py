"""Toolformer's inference: open a call when its token is near the top, and pause for the result."""

from collections.abc import Generator, Sequence

import torch

from midstream.train.taught.text import Piece, opening_token, with_calls
from midstream.train.taught.writer import NEVER, Wanted, Writer

_ATTEMPTS = 3
"""Calls in one reply that may come to nothing, before it stops opening them."""


class ToolformerWriter(Writer):
    _given_up = 0

    def _as_read(self, answer: Sequence[Piece]) -> str:
        return with_calls(answer, self._taught.manifest.tools)

    def _as_shown(self, answer: Sequence[Piece]) -> str:
        return "".join(piece for piece in answer if isinstance(piece, str))

    def _choose(
        self, logits: torch.Tensor, hidden: torch.Tensor
    ) -> Generator[str, None, int | Wanted]:
        opening, cursor = opening_token(self._taught.engine.tokenizer), self._cursor
        if self._may_call() and (logits > logits[opening]).sum() < self._calling.call_rank:
            length = len(cursor.tokens)
            cursor.write(opening)
            if call := (yield from self._write_call(cursor, "", self._tools)):
                return call
            cursor.rewind(length)
            self._given_up += 1
        logits[opening] = NEVER  # It would go on to invent a result.
        return self._picker.pick(logits)

    def _may_call(self) -> bool:
        has_just_called = not self.text and self._transcript.calls > 0
        is_between_words = not self.text[-1:].isspace()
        has_tries = self._given_up < _ATTEMPTS
        return bool(self._tools) and has_tries and is_between_words and not has_just_called
