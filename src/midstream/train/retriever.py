"""Tunes an embedding model to find the docs that a task needs, as DocPrompting does.

The loss is contrastive. A query must pick its own doc among the batch's, and some from the pool.
"""

import json
import random
import threading
from collections.abc import Callable, Collection, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from midstream.errors import MidstreamError
from midstream.search.embeddings import POOLING, Embedder, model_folder, open_embedder
from midstream.search.index import Entry
from midstream.train.files import claim_folder, read_rows

if TYPE_CHECKING:
    from torch import Tensor

EPOCHS = 5
TEMPERATURE = 0.05
BATCH = 64
NEGATIVES = {"cuda": 512, "cpu": 32}
"""Drawn from the pool for each batch, so that a doc which no query needs is ranked too.

With as many as a GPU takes, a CPU would need hours.
"""
SELF_PAIRS = 32
"""Docs in each batch whose own text is the query. They keep unseen docs findable."""
LEARNING_RATE = 1e-4
_QUERY_KEYS = ("query", "task", "question", "prompt")
_MARK = "retriever.json"


class Query(NamedTuple):
    text: str
    docs: Collection[Entry]


def read_queries(path: Path, pool: Sequence[Entry]) -> list[Query]:
    """Each record has a query, and the names of its docs. A name's last parts are enough."""
    by_name: dict[str, list[Entry]] = {}
    for entry in pool:
        by_name.setdefault(entry.name.casefold(), []).append(entry)
    queries = []
    for place, row in read_rows(path):
        text = next((row[key] for key in _QUERY_KEYS if key in row), None)
        names = row.get("docs", row.get("doc"))
        names = [names] if isinstance(names, str) else names
        if not (isinstance(text, str) and isinstance(names, list)):
            raise MidstreamError(f'{place} needs a "query", and "docs" with a list of names.')
        found = (x for name in names for x in _entries_named(str(name), by_name, place))
        queries.append(Query(text, list(dict.fromkeys(found))))
    if not any(each.docs for each in queries):
        raise MidstreamError(f"{path} has no query with a doc.")
    return queries


def _entries_named(name: str, by_name: dict[str, list[Entry]], place: str) -> list[Entry]:
    key = name.strip().removesuffix("()").casefold()
    fitting = [key] if key in by_name else [each for each in by_name if each.endswith(f".{key}")]
    if len(fitting) == 1:
        return by_name[fitting[0]]
    near = fitting[:3] or get_close_matches(key, by_name, cutoff=0)
    listed = ", ".join(by_name[each][0].name for each in near)
    raise MidstreamError(f"{place}: {name!r} names no one doc. The nearest are: {listed}.")


def train_retriever(
    base: str,
    pool: Sequence[Entry],
    queries: Sequence[Query],
    out: Path,
    tell: Callable[[str], None],
    *,
    epochs: int,
    seed: int,
) -> None:
    """Writes a model to `out`, for `embeddings=`."""
    claim_folder(out, _MARK)
    folder = model_folder(base, tell, threading.Event())
    import torch

    from midstream.models.local.loading import quiet

    torch.manual_seed(seed)
    chance, embedder = random.Random(seed), open_embedder(base, folder)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = embedder.network.to(device).train()
    negatives = min(NEGATIVES[device], len(pool))
    pairs = [(query, doc) for query in queries for doc in query.docs]
    described = [Query(each.text, [each]) for each in pool if each.text]
    starts = range(0, len(pairs), BATCH)
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, epochs * len(starts))
    for epoch in range(epochs):
        chance.shuffle(pairs)
        total = 0.0
        for start in starts:
            own = chance.sample(described, min(SELF_PAIRS, len(described)))
            batch = pairs[start : start + BATCH] + [(x, doc) for x in own for doc in x.docs]
            loss = _loss(embedder, batch, chance.sample(pool, negatives))
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            schedule.step()
            total += loss.item()
        tell(f"Epoch {epoch + 1} of {epochs}: the loss is {total / len(starts):.3f}.")
    (out / _MARK).write_text(json.dumps({"base": base, "queries": len(queries), "epochs": epochs}))
    with quiet():
        network.save_pretrained(out)
    embedder.tokenizer.save_pretrained(out)
    (out / POOLING).parent.mkdir(exist_ok=True)
    (out / POOLING).write_bytes((folder / POOLING).read_bytes())


def _loss(
    embedder: Embedder, batch: Sequence[tuple[Query, Entry]], negatives: Sequence[Entry]
) -> "Tensor":
    import torch

    docs = list(dict.fromkeys([*(doc for _, doc in batch), *negatives]))
    asked = embedder.encode([query.text for query, _ in batch])
    scores = asked @ embedder.encode([each.passage for each in docs]).T / TEMPERATURE
    # A query's other right docs are no negatives.
    also_right = [[x != doc and x in query.docs for x in docs] for query, doc in batch]
    scores = scores.masked_fill(torch.tensor(also_right, device=scores.device), -torch.inf)
    right = torch.tensor([docs.index(doc) for _, doc in batch], device=scores.device)
    return torch.nn.functional.cross_entropy(scores, right)
