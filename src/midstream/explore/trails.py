"""A trajectory in words. Elements go by what they are, as their ids hold for one visit only."""

import re
from dataclasses import dataclass, field
from typing import Any

from midstream.environment import Choice
from midstream.text import clip

_START_CHARS = 3_000
_CHANGE_CHARS = 400
_ELEMENT = re.compile(
    r"""^[ \t]*\[(\w+)\] (\S+(?: '(?:[^'\\\n]|\\.)*'| "(?:[^"\\\n]|\\.)*")?)""", re.MULTILINE
)
_ID = re.compile(r"^\[\w+\] ")
_ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth")


@dataclass
class Move:
    action: str
    change: str = ""
    """The lines that were new in the next observation."""
    seen: str = ""
    """The element that it acted on, as it was shown, or else the start of the observation."""
    code: str = ""


@dataclass
class Trail:
    start: str = ""
    moves: list[Move] = field(default_factory=list)

    def steps(self, *, changes: bool = False) -> str:
        return "\n".join(
            f"- {move.action}" + (f" (then: {move.change})" if changes and move.change else "")
            for move in self.moves
        )

    def demonstration(self) -> str:
        """The steps in words, and then as the model would see and write them."""
        blocks = (f"Observation:\n{x.seen}\n```python\n{x.code}\n```" for x in self.moves if x.code)
        return "\n".join([self.steps(), "", "That time, with its own ids:", *blocks])


class Recorder:
    """Writes a trail from what is seen and done, in turn."""

    def __init__(self) -> None:
        self.trail = Trail()
        self._seen: str | None = None

    def saw(self, text: str) -> None:
        lines = _lines(text)
        if self._seen is None:
            self.trail.start = clip("\n".join(lines), _START_CHARS)
        elif self.trail.moves and text != self._seen:
            known = set(_lines(self._seen))
            change = "; ".join(line for line in lines if line not in known)
            self.trail.moves[-1].change = change[:_CHANGE_CHARS]
        self._seen = text

    def did(self, choice: Choice) -> None:
        page, label = self._seen or "", f"[{choice.arguments.get('id')}] "
        own = (line.strip() for line in page.splitlines() if line.lstrip().startswith(label))
        seen = next(own, page)[:_CHANGE_CHARS]
        self.trail.moves.append(Move(in_words(choice, page), seen=seen, code=str(choice)))


def in_words(choice: Choice, observation: str) -> str:
    """As `fill the second textbox with 'Oslo'`, or as code if the action names no element."""
    others = {key: value for key, value in choice.arguments.items() if value is not None}
    if "id" not in others:
        return str(choice)
    said = f"{choice.action} the {element(others.pop('id'), observation)}"
    return f"{said} with {', '.join(map(repr, others.values()))}" if others else said


def element(id: Any, observation: str) -> str:
    elements: dict[str, str] = dict(_ELEMENT.findall(observation))
    name = elements.get(str(id), "element")
    alike = [each for each, words in elements.items() if words == name]
    if len(alike) < 2 or str(id) not in alike:
        return name
    place = alike.index(str(id))
    return f"{_ORDINALS[place]} {name}" if place < len(_ORDINALS) else f"{name} (no. {place + 1})"


def _lines(text: str) -> list[str]:
    return [_ID.sub("", line.strip()) for line in text.splitlines() if line.strip()]
