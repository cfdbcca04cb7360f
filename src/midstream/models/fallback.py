"""A model that passes a failed request on to the next."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing, nullcontext

from midstream.events import Notice
from midstream.messages import Usage
from midstream.models.loading import load_model
from midstream.models.protocol import Delta, Model, ModelError, Request

_REST_SECONDS = 60


class Fallback:
    """Asks each model in turn, until one replies. They may be models or their names.

    One that has failed goes to the back for a minute, so a reply that breaks off is taken up by
    the next. The protocol is the first's, and the context window is the smallest.
    """

    def __init__(self, *models: str | Model) -> None:
        self.models = tuple(load_model(each) if isinstance(each, str) else each for each in models)
        if not (models and all(isinstance(each, Model) for each in self.models)):
            raise ModelError("Fallback takes one or more models, or their names.")
        if len({getattr(each, "starts_in_think", False) for each in self.models}) > 1:
            raise ModelError("The models of a Fallback must agree on starts_in_think.")
        first = self.models[0]
        self.name, self.base_url = _name(first), getattr(first, "base_url", "")
        self.protocol = getattr(first, "protocol", "fence")
        self.starts_in_think = getattr(first, "starts_in_think", False)
        self.size = getattr(first, "size", None)
        self.hosted = any(getattr(each, "hosted", False) for each in self.models)
        self.takes_guide = any(getattr(each, "takes_guide", False) for each in self.models)
        self._rests_until: dict[int, float] = {}

    @property
    def context_tokens(self) -> int | None:
        known = (getattr(each, "context_tokens", None) for each in self.models)
        return min(filter(None, known), default=None)

    def price(self, usage: Usage) -> float | None:
        """Only an estimate is priced here, so it errs high."""
        prices = (each.price(usage) for each in self.models if hasattr(each, "price"))
        return max((each for each in prices if each is not None), default=None)

    async def aclose(self) -> None:
        for each in self.models:
            if close := getattr(each, "aclose", None):
                await close()

    async def stream(self, request: Request) -> AsyncGenerator[Delta, None]:
        now, errors = time.monotonic(), list[ModelError]()
        for model in sorted(self.models, key=lambda each: self._rests_until.get(id(each), 0) > now):
            if errors:
                yield Notice(f"{errors[-1]} Asking {_name(model)} instead.", "warning")
            deltas, began = model.stream(request), False
            try:
                async with aclosing(deltas) if hasattr(deltas, "aclose") else nullcontext():  # type: ignore[type-var]
                    async for delta in deltas:
                        began = began or not isinstance(delta, Usage | Notice)
                        yield delta
                return
            except ModelError as error:
                if error.kind == "overflow":
                    raise
                self._rests_until[id(model)] = time.monotonic() + _REST_SECONDS
                if began:
                    raise ModelError(str(error), "transient") from error
                errors.append(error)
        hopeful = (each for each in errors if each.kind == "transient")
        raise min(hopeful, key=lambda each: each.retry_after or 0, default=errors[-1])


def _name(model: Model) -> str:
    return str(getattr(model, "name", type(model).__name__))
