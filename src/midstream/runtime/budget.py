"""What a task has spent. A role's spending counts against each of its callers too."""

from collections.abc import Callable, Iterator

from midstream.limits import Limits
from midstream.messages import Usage
from midstream.runtime.usage import UsageEstimator
from midstream.text import CHARS_PER_TOKEN

_LONGEST_REPLY_CHARS = 4_000_000


class Budget:
    def __init__(
        self, limits: Limits, on_spent: Callable[[str], None], caller: "Budget | None"
    ) -> None:
        self.usage = Usage()
        self.estimator = UsageEstimator()
        self._limits, self._on_spent, self._caller = limits, on_spent, caller

    def spend(self, usage: Usage) -> None:
        for budget in self._chain():
            budget.usage += usage

    def check(self) -> None:
        """Stop each task that can afford no further request, and the roles beneath it."""
        reason = ""
        for budget in reversed(list(self._chain())):
            limits = budget._limits
            if limits.tokens and budget._tokens_left() <= 0:
                reason = f"The limit of {limits.tokens:,} tokens was reached."
            elif limits.cost and (budget.usage.cost or 0) >= limits.cost:
                reason = f"The limit of ${limits.cost:g} was reached."
            if reason:
                budget._on_spent(reason)

    def reply_chars(self) -> int:
        """Where we end a reply ourselves, for the budget or for a server that ignores its cap."""
        caps = [
            each._tokens_left() * CHARS_PER_TOKEN for each in self._chain() if each._limits.tokens
        ]
        if self._limits.reply_tokens:
            caps.append(self._limits.reply_tokens * 2 * CHARS_PER_TOKEN)
        return min([_LONGEST_REPLY_CHARS, *caps])

    @property
    def unpriced(self) -> bool:
        """Whether a cost limit cannot be held, as no price is known."""
        return self.usage.cost is None and any(each._limits.cost for each in self._chain())

    @property
    def needs_exact_usage(self) -> bool:
        """Whether a limit must not rest on an estimate: at first, and once half of it is spent."""
        shares = [
            spent / limit
            for each in self._chain()
            for spent, limit in (
                (each.usage.cost or 0, each._limits.cost),
                (each.usage.input_tokens + each.usage.output_tokens, each._limits.tokens),
            )
            if limit
        ]
        return bool(shares) and (max(shares) >= 0.5 or not self.estimator.has_exact_count)

    def _tokens_left(self) -> int:
        return (self._limits.tokens or 0) - self.usage.input_tokens - self.usage.output_tokens

    def _chain(self) -> Iterator["Budget"]:
        budget: Budget | None = self
        while budget:
            yield budget
            budget = budget._caller
