"""A stream's events from its bytes. Every token comes through here, so only their data is read."""

import base64
import json
from collections.abc import Iterator

from midstream.models.protocol import ModelError

LARGEST_EVENT = 64 * 2**20  # A generated image comes as one event.


class EventSplitter:
    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of each event that this completes. Blank ones are left out."""
        rest = chunk.removeprefix(b"\n") if self._after_return else chunk
        self._after_return = chunk.endswith(b"\r")
        lines = rest.splitlines()
        unfinished = lines.pop() if lines and not rest.endswith((b"\n", b"\r")) else b""
        if lines and self._line:
            lines[0] = bytes(self._line) + lines[0]
            self._line.clear()
        self._line += unfinished
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data += line[5:].removeprefix(b" ") + b"\n"
            elif not line:
                if data := self._data.strip():
                    events.append(bytes(data))
                self._data.clear()
        if len(self._line) + len(self._data) > LARGEST_EVENT:
            raise ModelError(f"The server sent an event of over {LARGEST_EVENT >> 20} MiB.")
        return events


class AwsSplitter:
    """Bedrock wraps each event in AWS's binary framing."""

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._buffer = EventStreamBuffer()

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        from botocore.eventstream import ParserError

        self._buffer.add_data(chunk)
        try:
            for frame in self._buffer:
                payload = json.loads(frame.payload or "{}")
                if kind := frame.headers.get(":exception-type") or frame.headers.get(":error-code"):
                    yield json.dumps({"error": {"type": kind, **payload}}).encode()
                elif "bytes" in payload:
                    yield base64.b64decode(payload["bytes"])
        except (ParserError, ValueError) as error:
            raise ModelError(f"The server sent nonsense: {error}", "transient") from None


SPLITTERS: dict[str, type[EventSplitter | AwsSplitter]] = {
    "text/event-stream": EventSplitter,
    "application/vnd.amazon.eventstream": AwsSplitter,
}
