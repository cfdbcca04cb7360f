"""Touchdown's first task: follow directions through the streets."""

import random
from collections.abc import Sequence
from functools import partial
from typing import Any

from midstream.environment import Choice, Environment, Observation, Outcome
from midstream.envs.streets.city import City
from midstream.envs.streets.graph import Move, Stance, bearing, read_graph
from midstream.envs.streets.routes import Route, score
from midstream.errors import MidstreamError
from midstream.tools.tool import tool
from midstream.util.threads import on_thread

_MOVES = ("forward", "left", "right")


class Streets(Environment):
    instructions = (
        "Follow the directions on foot. A step is about 10 metres. Call stop() on arriving.\n"
        "```python\nleft()\nfor _ in range(3):\n    forward()\n```"
    )

    def __init__(self, city: City, routes: Sequence[Route], steps: int) -> None:
        self.name = f"streets:{city.name}"
        self._city, self._routes, self._limit = city, routes, steps

    async def reset(self, seed: int | None = None) -> str:
        self.graph = await on_thread(partial(read_graph, self._city.graph_folder))
        nodes, chance = self.graph.nodes, random.Random(seed)
        self.route = route = chance.choice(self._routes) if self._routes else None
        if route is None:
            start = chance.choice([name for name, node in nodes.items() if len(node.ways) > 1])
            self.stance = Stance(start, min(nodes[start].ways))
        elif unknown := [name for name in route.nodes if name not in nodes]:
            raise MidstreamError(f"Route {route.id} passes {unknown[0]}, which nodes.txt lacks.")
        else:
            self.stance = Stance(route.nodes[0], route.heading)
        self._walked, self._steps, self.done = [self.stance.node], 0, False
        self._has_pictures = self._city.panoramas.is_dir()
        return route.text if route else ""

    async def observe(self) -> Observation:
        name, heading = self.stance
        node = self.graph.nodes[name]
        ways = sorted(node.ways, key=lambda way: bearing(way, heading))
        listed = ", ".join(_direction(way, heading) for way in ways)
        text = f"Place {node.number}, facing {heading:.0f}°.\nWays: {listed}."
        if self._steps >= self._limit:
            text += "\nYou are out of steps."
        if not (self._has_pictures and (path := self._city.panorama(name))):
            return Observation(text)
        from midstream.envs.streets.panoramas import view

        return Observation(text, (await on_thread(partial(view, path, heading - node.yaw)),))

    @tool
    async def forward(self) -> None:
        """Take a step along the way ahead. If none is ahead, only turn to the nearest."""
        self._move("forward")

    @tool
    async def left(self) -> None:
        """Turn to the next way on the left."""
        self._move("left")

    @tool
    async def right(self) -> None:
        """Turn to the next way on the right."""
        self._move("right")

    @tool
    async def stop(self) -> None:
        """End the walk here."""
        self.done = True

    def _move(self, move: Move) -> None:
        self._steps += 1
        self.done = self._steps >= self._limit
        stance = self.graph.after(self.stance, move)
        if stance is None:
            raise MidstreamError("The map ends there. Turn to another way.")
        if stance.node != self.stance.node:
            self._walked.append(stance.node)
        self.stance = stance

    async def outcome(self, answer: Any = None) -> Outcome:
        if self.route is None:
            return Outcome()
        return await on_thread(partial(score, self.graph, self.route, self._walked))

    async def choices(self) -> Sequence[Choice]:
        return [Choice(move) for move in _MOVES]

    def translate(self, text: str) -> str | None:
        word = text.strip().lower().removesuffix(".").removesuffix("()")
        return f"{word}()" if word in (*_MOVES, "stop") else super().translate(text)


def _direction(way: float, heading: float) -> str:
    if way == heading:
        return "ahead"
    angle = bearing(way, heading)
    return "behind" if abs(angle) > 165 else f"{abs(angle)}° {'left' if angle < 0 else 'right'}"
