"""Keeps llama.cpp's completions by prompt, so that an unchanged step costs nothing to run again."""

import json
from contextlib import aclosing
from hashlib import sha256

from midstream.models.local.llama_server import LlamaServer

_KEYS = "prompt", "grammar", "seed", "temperature"


class ReplyCache:
    def __init__(self, folder, reads=True):
        self.asked = self.hits = 0
        self._folder, self._reads = folder, reads
        folder.mkdir(parents=True, exist_ok=True)
        live = LlamaServer.complete
        LlamaServer.complete = lambda server, body: self._complete(live, server, body)

    async def _complete(self, live, server, body):
        """A reply that was cut is kept as far as it was read, and goes on live from there."""
        path = self._folder / sha256(repr([body[key] for key in _KEYS]).encode()).hexdigest()
        events = json.loads(path.read_text()) if self._reads and path.exists() else []
        self.asked += 1
        self.hits += bool(events)
        for event in events:
            yield event
        if events and events[-1]["stop_type"]:
            return
        if events:
            text = "".join(each["content"] for each in events)
            body = body | {"prompt": body["prompt"] + text, "grammar": ""}
        before = events[-1]["tokens_predicted"] if events else 0
        try:
            rest = body | {"n_predict": max(1, body["n_predict"] - before)}
            async with aclosing(live(server, rest)) as stream:
                async for event in stream:
                    if "prompt_progress" not in event:
                        count = before + event["tokens_predicted"]
                        kept = {key: event.get(key) for key in ("content", "stop_type")}
                        events.append(event := kept | {"tokens_predicted": count})
                    yield event
        finally:
            path.write_text(json.dumps(events))
