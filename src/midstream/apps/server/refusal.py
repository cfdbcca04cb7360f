"""A request that the server will not carry out."""

from midstream.errors import MidstreamError


class Refusal(MidstreamError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def whole_number(text: str, name: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise Refusal(400, f"{name} takes a whole number, not {text[:50]!r}.")
    return int(text)
