"""What a reply is made of.

`Prose`, `Thought` and `Code` are for showing, and how they are split depends on the chunking.
All else is the same for any chunking.
"""

from dataclasses import dataclass
from typing import Literal

Language = Literal["python", "shell", "javascript", "typescript"]


@dataclass(frozen=True, slots=True)
class Prose:
    """Markdown, fences that do not run included."""

    text: str


@dataclass(frozen=True, slots=True)
class Thought:
    """Text inside a reasoning block, without the tags."""

    text: str


@dataclass(frozen=True, slots=True)
class BlockOpened:
    language: Language


@dataclass(frozen=True, slots=True)
class Code:
    """More of the open block, without its list indentation. It precedes its `Statement`."""

    text: str


@dataclass(frozen=True, slots=True)
class Place:
    """Somewhere that a reply can be cut: `reply[:offset] + closer` is a well-formed reply."""

    offset: int
    closer: str = ""


@dataclass(frozen=True, slots=True)
class Statement:
    """One top-level statement that is provably whole, or provably broken."""

    source: str
    line: int
    """Its first line in the block, from 1."""
    end: Place


@dataclass(frozen=True, slots=True)
class BlockClosed:
    end: Place


@dataclass(frozen=True, slots=True)
class EditSearch:
    """An edit has reached its first divider. Its SEARCH half is `search`, or starts with it."""

    path: str | None
    search: str
    end: Place


@dataclass(frozen=True, slots=True)
class Edit:
    """A SEARCH/REPLACE block: `sections` is the text between its markers, split at each divider."""

    path: str | None
    sections: tuple[str, ...]
    end: Place
    terminated: bool = True
    """False if the reply ended before the REPLACE marker."""


Piece = Prose | Thought | BlockOpened | Code | Statement | BlockClosed | EditSearch | Edit


@dataclass(frozen=True, slots=True)
class Split:
    source: str
    """Without the comments around it, its final newline, or the block's common indentation."""
    line: int
    """Its first line in the code, from 1."""
    end: int
    """The offset in the code just past its last line."""
