"""ToolkenGPT's inference: reasoning mode until a toolken wins, then tool mode for its arguments."""

from collections.abc import Generator, Sequence

import torch

from midstream.train.taught.cursor import Cursor
from midstream.train.taught.manifest import TaughtTool
from midstream.train.taught.text import OPEN, Piece, with_calls
from midstream.train.taught.writer import NEVER, Wanted, Writer


class ToolkenWriter(Writer):
    def _as_read(self, answer: Sequence[Piece]) -> str:
        """Of a call, only the result remains."""
        text = ""
        for piece in answer:
            text += piece if isinstance(piece, str) else _gap(text, piece.result) + piece.result
        return text

    _as_shown = _as_read

    def _choose(
        self, logits: torch.Tensor, hidden: torch.Tensor
    ) -> Generator[str, None, int | Wanted]:
        tools, result = self._taught.manifest.tools, self._last_result()
        if result and result[-1].isdigit() and self.text in ("", ".", ","):
            logits[self._taught.digits] = NEVER  # Or the model lengthens the number.
        added = [
            tool.bias + self._calling.bias if self._may_call(tool) else NEVER for tool in tools
        ]
        scores = torch.cat([logits, self._taught.rows @ hidden + torch.tensor(added)])
        while (token := self._picker.pick(scores)) >= len(logits):
            if call := (yield from self._in_tool_mode(tools[token - len(logits)])):
                return call
            scores[token] = NEVER
        return token

    def _may_call(self, tool: TaughtTool) -> bool:
        if not self.text and (self._last_result() or tool.name in self._transcript.failed):
            return False
        return tool in self._tools

    def _in_tool_mode(self, tool: TaughtTool) -> Generator[str, None, Wanted | None]:
        transcript = self._transcript
        pieces = [transcript.opening, *transcript.answer, self.text]
        text = with_calls(pieces, self._taught.manifest.tools).rstrip(" ") + OPEN + tool.name
        cursor = Cursor(self._taught.engine, tool.prompt, text)
        self.prompt_length += cursor.start
        self.reused += cursor.reused
        try:
            return (yield from self._write_call(cursor, tool.name, [tool]))
        finally:
            cursor.park(resumes=False)


def _gap(text: str, result: str) -> str:
    """A word's token holds the space before it, and the toolken has replaced that token."""
    last = text[-1:]
    if not last or last.isalnum() or last in ",;:":
        return " "
    return " " if last in ".!?=" and result[:1].isalpha() else ""
