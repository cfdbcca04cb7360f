"""Finds a record's question and answer, under whichever names its format gives them."""

import json
from contextlib import suppress
from string import ascii_uppercase
from typing import Any

from midstream.errors import MidstreamError
from midstream.evals.answers import boxed

QUESTION_KEYS = ("task", "question", "problem", "prompt", "instruction", "input")
_ANSWER_KEYS = ("answer", "expected", "ideal")


def question_and_answer(said: dict[str, Any]) -> tuple[Any, Any]:
    key = next((each for each in QUESTION_KEYS if each in said), "")
    text, answer = said.get(key, ""), _answer(said, is_ours=key == "task")
    text = text if key == "task" else _as_text(text)
    if key == "question" and "body" in said:  # SVAMP, whose body often lacks its last stop
        body = str(said["body"]).strip()
        text = f"{body}{'.' if body[-1:].isalnum() else ''} {text}".strip()
    if not isinstance(text, str):
        return text, answer
    parts = [_as_text(said.get("context", "")), text]
    parts += [said.get("input", "")] if key == "instruction" else []
    if "choices" in said:
        listed, answer = _multiple_choice(said["choices"], answer)
        parts += [listed, "Answer with the letter."]
    texts = (x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in parts)
    return "\n\n".join(filter(None, texts)), answer


def _as_text(value: Any) -> Any:
    """A list of chat messages, or of passages, becomes one text."""
    if isinstance(value, list):
        texts = [each.get("content") if isinstance(each, dict) else each for each in value]
        if texts and all(isinstance(each, str) for each in texts):
            return "\n\n".join(map(str, texts))
    return value


def _answer(said: dict[str, Any], *, is_ours: bool) -> Any:
    key = next((each for each in _ANSWER_KEYS if each in said), "")
    answer = said.get(key)
    if key == "ideal" and isinstance(answer, list):  # It lists alternatives.
        if len(answer) != 1:
            raise MidstreamError("ideal lists several answers. Keep one, or write a checker.")
        return answer[0]
    if is_ours:
        return answer
    if isinstance(answer, str) and "####" in answer:  # GSM8K
        return answer.rpartition("####")[2].strip()
    if answer is None and "solution" in said:  # MATH
        if not (boxes := boxed(str(said["solution"]))):
            raise MidstreamError("the solution has no \\boxed{...} answer. Add an 'answer'.")
        return boxes[-1]
    return answer


def _multiple_choice(choices: Any, answer: Any) -> tuple[str, Any]:
    """The choices as lines, and the answer as its letter."""
    if isinstance(choices, str):  # As in a table's cell
        with suppress(ValueError, RecursionError):
            choices = json.loads(choices)
    match choices:
        case {"label": [*labels], "text": [*texts]} if len(labels) == len(texts):
            pass
        case dict():
            labels, texts = list(choices), list(choices.values())
        case [*texts] if 0 < len(texts) <= len(ascii_uppercase):
            labels = list(ascii_uppercase[: len(texts)])
        case _:
            raise MidstreamError('choices is a list of up to 26, such as ["red", "blue"].')
    lines = "\n".join(f"{a}. {text}" for a, text in zip(ascii_uppercase, texts, strict=False))
    if answer is None:
        return lines, None
    if type(answer) is int and answer not in texts and 0 <= answer < len(texts):  # As in MMLU
        return lines, ascii_uppercase[answer]
    for options in labels, texts:
        folded = [str(each).strip().casefold() for each in options]
        if (wanted := str(answer).strip().casefold()) in folded:
            return lines, ascii_uppercase[folded.index(wanted)]
    raise MidstreamError(f"the answer {answer!r} is none of its choices. Give the right letter.")
