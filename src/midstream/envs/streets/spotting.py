"""Touchdown's second task: point at the described spot in a panorama."""

import math
import random
from collections.abc import Sequence
from functools import partial
from typing import Any

from midstream.environment import Choice, Environment, Observation, Outcome
from midstream.envs.streets.city import City
from midstream.envs.streets.panoramas import whole
from midstream.envs.streets.routes import Route
from midstream.errors import MidstreamError
from midstream.tools.tool import tool
from midstream.util.threads import on_thread

_WIDTH, _HEIGHT = 3712, 800
"""Distances are in pixels of a panorama of the authors' size, whatever the size of the file."""
_RADII = (40, 80, 120)
_CLOSE_ENOUGH = 80


class Spotting(Environment):
    instructions = (
        "Touchdown, a toy bear, is hidden in the picture. Point at the spot described.\n"
        "```python\npoint(0.25, 0.6)\n```"
    )

    def __init__(self, city: City, routes: Sequence[Route]) -> None:
        self.name = f"streets:{city.name}:spot"
        spots = [route.spot for route in routes if route.spot]
        if not spots:
            raise MidstreamError("No spot is given: a route needs a visible main_static_center.")
        self._spots = [(spot, path) for spot in spots if (path := city.panorama(spot.node))]
        if not self._spots:
            raise MidstreamError(
                f"Finding the spot needs {city.panoramas / spots[0].node}.jpg. "
                "Name the folder with --env-option panoramas=FOLDER."
            )

    async def reset(self, seed: int | None = None) -> str:
        self._spot, path = random.Random(seed).choice(self._spots)
        self._picture = await on_thread(partial(whole, path))
        self._distance: float | None = None
        self.done = False
        return self._spot.text

    async def observe(self) -> Observation:
        if self.done:
            return Observation("You have pointed.")
        return Observation("The whole panorama.", (self._picture,))

    @tool
    async def point(self, x: float, y: float) -> None:
        """Point, once. x runs from 0 (left) to 1 (right), and y from 0 (top) to 1 (bottom)."""
        if not (0 <= x <= 1 and 0 <= y <= 1):
            raise MidstreamError("x and y are fractions of the picture, from 0 to 1.")
        self._distance = math.hypot((x - self._spot.x) * _WIDTH, (y - self._spot.y) * _HEIGHT)
        self.done = True

    async def outcome(self, answer: Any = None) -> Outcome:
        # Not pointing must not lower a mean distance.
        distance = math.hypot(_WIDTH, _HEIGHT) if self._distance is None else self._distance
        within = {f"within_{radius}": float(distance < radius) for radius in _RADII}
        return Outcome(distance < _CLOSE_ENOUGH, {"distance": distance, **within})

    async def choices(self) -> Sequence[Choice]:
        return [Choice("point", {"x": (tile + 0.5) / 8, "y": 0.5}) for tile in range(8)]
