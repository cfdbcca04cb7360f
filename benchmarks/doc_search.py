"""How often search finds the right docs for CoNaLa's queries, with and without trained models.

    python -m benchmarks.doc_search CONALA_DIR [--split dev] [--arms ARM ...] [--rows FILE]

CONALA_DIR holds docs.jsonl and the queries. Only those whose docs are all in the pool count.
The retriever is trained on the train split, with settings that suit a CPU if there is no GPU. The
others were chosen on the dev split. A run goes on from the rows that it finds.
"""

import argparse
import json
from pathlib import Path
from statistics import fmean, stdev

from benchmarks.arms import read_lines
from midstream.search.docs import api_entry
from midstream.search.embeddings import USUAL_MODEL
from midstream.search.functions import WITH_A_TASK
from midstream.search.index import Index
from midstream.search.reranker import USUAL_RERANKER
from midstream.train.retriever import Query, train_retriever

ARMS = ("bm25", "embeddings", "trained", "bm25+reranker", "trained+reranker")


def index_for(arm, pool, options):
    if "trained" in arm and not (options.trained / "config.json").exists():
        queries = [
            Query(row["nl"], [pool[doc] for doc in dict.fromkeys(row["oracle_man"]) if doc in pool])
            for row in read_lines(options.data / "train.jsonl")
        ]
        parts = options.embeddings, [*pool.values()], queries, options.trained
        train_retriever(*parts, print, epochs=options.epochs, seed=0)
    models = {"embeddings": options.embeddings, "trained": str(options.trained)}
    reranker = options.reranker if "reranker" in arm else None
    return Index(pool.values(), models.get(arm.partition("+")[0]), reranker)


def outcome(index, query, wanted):
    """The right docs: in all, among the best 5 and 10, and among those given; then those given."""
    best, given = index.search(query, 10), index.search(query, WITH_A_TASK, unasked=True)
    right = (len(wanted & {*map(id, each)}) for each in (best[:5], best, given))
    return [len(wanted), *right, len(given)]


def report(row):
    outcomes = row["outcomes"].values()
    at_5, at_10 = ([each[place] / each[0] for each in outcomes] for place in (1, 2))
    margin = 1.96 * stdev(at_10) / len(at_10) ** 0.5
    given = [each for each in outcomes if each[4]]
    print(
        f"{row['split']}, {row['arm']}: n = {len(outcomes)}, recall at 5 {fmean(at_5):.3f}, "
        f"at 10 {fmean(at_10):.3f} ±{margin:.3f}; docs were given for {len(given)}, "
        f"and none was right for {sum(not each[3] for each in given)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="test")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS[:-1])
    parser.add_argument("--embeddings", default=USUAL_MODEL)
    parser.add_argument("--reranker", default=USUAL_RERANKER)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--trained", type=Path, default=Path(".venv/retriever"))
    parser.add_argument("--rows", type=Path, default=Path("benchmarks/rows/doc_search.jsonl"))
    options = parser.parse_args()
    pool = {
        doc["doc_id"]: api_entry(
            doc["name"], doc["text"], "".join(doc["signature"].partition("(")[1:])
        )
        for doc in read_lines(options.data / "docs.jsonl")
    }
    queries = [x for x in read_lines(options.data / f"{options.split}.jsonl") if x["covered"]]
    options.rows.touch()
    done = {row["arm"] for row in read_lines(options.rows) if row["split"] == options.split}
    for arm in (each for each in options.arms if each not in done):
        index = index_for(arm, pool, options)
        outcomes = {
            f"{number}:{query['question_id']}": outcome(
                index, query["nl"], {id(pool[doc]) for doc in query["oracle_man"]}
            )
            for number, query in enumerate(queries)
        }
        row = {"split": options.split, "arm": arm, "outcomes": outcomes}
        with options.rows.open("a") as file:
            print(json.dumps(row, separators=(",", ":")), file=file)
    for row in read_lines(options.rows):
        report(row)


if __name__ == "__main__":
    main()
