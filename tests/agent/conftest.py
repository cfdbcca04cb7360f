"""Keeps the machine's speed out of the time limits."""

from types import SimpleNamespace

import pytest

from midstream.events import OutputWritten


class Clock:
    """What `Deadline` uses of an event loop. Its time passes only when a test says so."""

    def __init__(self):
        self._now, self._alarms = 0, {}

    def time(self):
        return self._now

    def call_later(self, seconds, callback):
        when = self._now + seconds
        self._alarms[callback] = when
        return SimpleNamespace(when=lambda: when, cancel=lambda: self._alarms.pop(callback, None))

    def advance(self, seconds):
        self._now += seconds
        for callback in [each for each, when in self._alarms.items() if when <= self._now]:
            del self._alarms[callback]
            callback()

    def advance_at(self, text, seconds):
        """An `on_event` that lets the time pass whenever the code prints `text`."""

        def on_event(chat, event):
            if isinstance(event, OutputWritten) and text in event.text:
                self.advance(seconds)

        return on_event


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    stand_in = SimpleNamespace(get_running_loop=lambda: clock)
    monkeypatch.setattr("midstream.deadline.asyncio", stand_in)
    return clock


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """On a busy machine, code that does stop may take longer than the usual wait before a kill."""
    monkeypatch.setattr("midstream.kernel.block.SIGNALS", 120)
