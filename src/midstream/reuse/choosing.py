"""Chooses the learned functions that suit a task, by its words and values, and shows their use."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping

from midstream.reuse.library import Record
from midstream.reuse.values import kind_of, values_in
from midstream.search.skills import telling_words
from midstream.tools.toolbox import Function

_MOST_OFFERED = 2
_LEAST_LIKENESS = 0.2
_SURE_LIKENESS = 0.5
_QUESTION = re.compile(r"\W*(wh(at|ich|o|en|ere|y)|how|is|are|was|has|does|did|show|list)\b", re.I)


def suited(task: str, records: Mapping[str, Record]) -> list[str]:
    """The best first. A part is offered only if no whole function is a close match."""
    worded = {name: list(map(_words, each.wordings)) for name, each in records.items()}
    users = Counter(word for each in worded.values() for word in set().union(*each))
    asked = _words(task)

    def size(words: set[str]) -> float:
        """A word that few functions have says more. The task's values are words that none has."""
        return sum(math.log(1 + len(worded) / users[word]) for word in words if word in users)

    def likeness(name: str) -> float:
        return max(size(asked & each) / (size(asked | each) or 1) for each in worded[name])

    fit = (name for name, record in records.items() if _could_do(task, record))
    scores = {name: score for name in fit if (score := likeness(name)) >= _LEAST_LIKENESS}
    ranked = sorted(scores, key=lambda name: -scores[name])
    wholes = [name for name in ranked if not records[name].is_part]
    if wholes and scores[wholes[0]] >= _SURE_LIKENESS:
        ranked = wholes
    return [name for name in ranked if scores[name] > scores[ranked[0]] / 2][:_MOST_OFFERED]


def usage(task: str, function: Function, record: Record) -> str:
    """A call, since a small model passes over a signature. It has the values that are plain."""
    arguments, values = [], _new_values(task, record)
    for name, schema in function.parameters.get("properties", {}).items():
        found = [x for x in values if [kind_of(x)] == record.patterns.get(name)]
        is_text = isinstance(schema, dict) and schema.get("type") == "string"
        literal = "..." if len(found) != 1 else json.dumps(found[0]) if is_text else found[0]
        arguments.append(f"{name}={literal}")
    use = "print" if record.is_part else "final_answer"
    about = " ".join(function.description.split())
    return f"For: {about}\n```python\n{use}({function.name}({', '.join(arguments)}))\n```"


def _could_do(task: str, record: Record) -> bool:
    """A small model calls what it is offered, so the task must have just the values it takes."""
    if record.has_effects and _QUESTION.match(task):
        return False
    takes = Counter(kind for each in record.patterns.values() for kind in each if kind != "words")
    has = Counter(map(kind_of, _new_values(task, record)))
    return takes <= has if record.is_part else takes == has


def _new_values(task: str, record: Record) -> list[str]:
    """A value that its own wording has is one of its constants."""
    constants = values_in(re.sub(r"`\w+`", "", record.wordings[0]))
    return [each for each in values_in(task) if each not in constants]


def _words(wording: str) -> set[str]:
    return telling_words(re.sub(r"`\w+`", "", wording))
