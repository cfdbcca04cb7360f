import json
from itertools import groupby
from pathlib import Path

from midstream.reply.fences import ReplyParser
from midstream.reply.pieces import Code, Prose, Thought


def cases(name):
    lines = (Path(__file__).parents[1] / "cases" / name).read_text().splitlines()
    return [json.loads(line) for line in lines]


def chunked(text, random):
    chunks, at = [], 0
    while at < len(text):
        size = random.choice([1, 1, 2, 3, 5, 8, 40])
        chunks.append(text[at : at + size])
        at += size
    return chunks


def parse(chunks, finish=True, **options):
    """The pieces of a reply, with neighbouring text joined."""
    parser = ReplyParser(**options)
    pieces = [piece for chunk in chunks for piece in parser.feed(chunk)]
    joined = []
    for kind, group in groupby(pieces + (parser.finish() if finish else []), type):
        if kind in (Prose, Thought, Code):
            joined.append(kind("".join(piece.text for piece in group)))
        else:
            joined += group
    return joined
