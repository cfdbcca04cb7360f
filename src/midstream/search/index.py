"""Ranking named pieces of text against a query: by their words, and if asked by their meaning."""

import asyncio
import functools
import heapq
import math
import re
import sqlite3
import threading
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from midstream.search.embeddings import load_embedder
from midstream.search.reranker import Reranker, load_reranker

NAME_WEIGHT = 3
"""A word of an entry's name counts as this many of its text."""
MAX_QUERY_CHARS = 10_000
"""A task may have whole files pasted after its words."""
WORDS_SHARE = 0.2
"""With embeddings, the best match of words adds this much to an entry's cosine."""
LEAST_COSINE = 0.25
"""Below this, an entry that shares no word with the query has nothing to do with it."""
RERANKED = 20
RANK_WEIGHT = 4
"""In a reranked score, of the first ranking. A cross-encoder alone ranks API docs worse."""
LEAST_RELEVANCE = -2
"""A reranker's logit, below which an entry is not worth the model's reading unasked."""

_STOP_WORDS = re.findall(
    r"\w+",
    "a an and are as at be but by for if in into is it no not of on or such that the their "
    "then there these they this to was will with",
)
_ACCENT = re.compile(r"[\u0300-\u036f]")
# Chinese and Japanese put no space between words, so each of their characters is one.
_UNSPACED = r"\u3040-\u30ff\u3400-\u9fff"
_IDENTIFIER = re.compile(rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+")
_JOINT = re.compile(r"_+|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")


@dataclass(frozen=True, slots=True)
class Entry:
    """Something to find: a function, a paragraph or a skill. Names need not be unique."""

    name: str
    text: str
    signature: str = ""
    """Shown after the name, and not searched."""
    weight: float = 1
    """How likely it is to be wanted, whatever the query. Its words' score is multiplied by this."""

    @property
    def passage(self) -> str:
        """As a model reads it."""
        return f"{self.name}: {self.text}"


class Index:
    """Entries that can be searched. `embeddings` and `reranker` name models that join BM25."""

    def __init__(
        self, entries: Iterable[Entry], embeddings: str | None = None, reranker: str | None = None
    ) -> None:
        self.entries = tuple(entries)
        self._embeddings, self._reranker_name = embeddings, reranker
        self._reranker: Reranker | None = None
        self._latest: tuple[str, list[float]] | None = None
        self._lock = threading.Lock()
        self._table: sqlite3.Connection | None = None

    def build(self, tell: Callable[[str], None], abandoned: threading.Event) -> None:
        """The slow part, which the first search does otherwise."""
        with self._lock:
            if self._table or not self.entries:
                return
            if self._reranker_name:
                self._reranker = load_reranker(self._reranker_name, tell, abandoned)
            if self._embeddings:
                self._embedder = load_embedder(self._embeddings, tell, abandoned)
                texts = [entry.passage for entry in self.entries]
                self._vectors = self._embedder.embed_kept(texts, tell, abandoned)
            table = sqlite3.connect(":memory:", check_same_thread=False)
            # The words are split already, and the ASCII tokenizer leaves other letters alone.
            table.execute(
                "CREATE VIRTUAL TABLE entries USING fts5(words, content='', tokenize='ascii')"
            )
            rows = enumerate(
                " ".join(words(e.name) * NAME_WEIGHT + words(e.text)) for e in self.entries
            )
            table.executemany("INSERT INTO entries (rowid, words) VALUES (?, ?)", rows)
            self._table = table

    def search(self, query: str, k: int, *, unasked: bool = False) -> list[Entry]:
        """The `k` entries that fit `query` best, best first, and none that does not fit at all.

        If the model has not asked for them, a reranker leaves out those that it doubts.
        """
        if not self.entries or k < 1:
            return []
        self.build(lambda _: None, threading.Event())
        scores = self._by_words(query)
        if self._embeddings and query.strip():
            cosines = self._cosines(query)
            share = WORDS_SHARE / max(scores.values(), default=1)
            scores = {
                place: 1 + cosine + share * scores.get(place, 0)
                for place, cosine in enumerate(cosines)
                if place in scores or cosine > LEAST_COSINE
            }
        count = max(k, RERANKED) if self._reranker else k
        best = [self.entries[place] for place in heapq.nlargest(count, scores, scores.__getitem__)]
        if not (self._reranker and best):
            return best
        logits = self._reranker.score(query, [each.passage for each in best])
        order = sorted(range(len(best)), key=lambda n: RANK_WEIGHT * math.log1p(n) - logits[n])
        return [best[n] for n in order[:k] if not unasked or logits[n] >= LEAST_RELEVANCE]

    async def get_ready(self, notify: Callable[[str], None]) -> None:
        """Build it on a thread: with embeddings, the first time takes minutes."""
        loop, abandoned = asyncio.get_running_loop(), threading.Event()

        def tell(text: str) -> None:
            if not abandoned.is_set():
                loop.call_soon_threadsafe(notify, text)

        try:
            await asyncio.to_thread(self.build, tell, abandoned)
        finally:
            abandoned.set()

    def similar(self, query: str, least: float) -> set[Entry]:
        """The entries whose cosine with `query` is at least this. Without embeddings, none."""
        if not (self._embeddings and self._table and query.strip()):
            return set()
        cosines = self._cosines(query)
        return {e for e, cosine in zip(self.entries, cosines, strict=True) if cosine >= least}

    def _cosines(self, query: str) -> list[float]:
        latest = self._latest
        if not latest or latest[0] != query:
            cosines = self._vectors @ self._embedder.embed([query])[0]
            latest = self._latest = query, cosines.tolist()
        return latest[1]

    def _by_words(self, query: str) -> dict[int, float]:
        """The BM25 score of each entry that shares a word with the query, in the entries' order."""
        any_word = " OR ".join(
            f'"{word}"' for word in dict.fromkeys(words(query[:MAX_QUERY_CHARS]))
        )
        if not (any_word and self._table):
            return {}
        with self._lock:
            rows = self._table.execute(
                "SELECT rowid, -bm25(entries) FROM entries(?) ORDER BY rowid", [any_word]
            )
            return {place: score * self.entries[place].weight for place, score in rows}


def words(text: str) -> list[str]:
    """The stems of the words in `text`. `readCsv` and `read_csv` give read, csv and readcsv."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", text))
    return [stem for identifier in _IDENTIFIER.findall(plain) for stem in _stems(identifier)]


@functools.lru_cache(maxsize=50_000)
def _stems(identifier: str) -> tuple[str, ...]:
    from snowballstemmer import stemmer

    parts = [part.casefold() for part in _JOINT.split(identifier) if part]
    if len(parts) > 1:
        parts.append("".join(parts))
    # A stemmer must not be shared between threads, and is quick to make.
    return tuple(stemmer("english").stemWords([p for p in parts if p not in _STOP_WORDS]))
