"""WebArena's three evaluators. A verdict is `None` where only a judge could give it."""

import html
import json
import re
from collections.abc import Awaitable, Callable, Iterable
from urllib.parse import parse_qs, urlsplit

from midstream.envs.webarena.tasks import PageCheck, Reference, Task
from midstream.messages import Message, Text
from midstream.models import Model, Request
from midstream.runtime.model_use import reply_text

_OR = " |OR| "
_REPLY_CHARS = 100_000
_SAME_MEANING = "Does the answer say what the reference says, in any wording? Partly is no."
_SAME_REASON = "The task cannot be done. Does the answer give the reference's reason, or imply it?"
_JUDGE = "You grade an answer, given as JSON. {} Reply with one word: yes or no."


async def evaluate(
    task: Task,
    answer: str,
    url: str,
    extract: Callable[[PageCheck], Awaitable[str]],
    judge: Model | None = None,
) -> dict[str, bool | None]:
    """Each of the task's evaluators, with its verdict."""
    spec, verdicts = task.eval, dict[str, bool | None]()
    for kind in spec.eval_types:
        if kind == "string_match":
            verdicts[kind] = await _string_match(task, answer, judge)
        elif kind == "url_match":
            verdicts[kind] = url_match(spec.reference_url or "", url)
        else:
            verdicts[kind] = await _program_html(spec.program_html or [], extract)
    return verdicts


def all_of(verdicts: Iterable[bool | None]) -> bool | None:
    """One failure settles it, even beside an open question."""
    given = set(verdicts)
    return False if False in given else None if None in given else True


def _clean(text: str) -> str:
    text = text.strip()
    is_quoted = text[:1] in ("'", '"') and text[:1] == text[-1:]
    return (text[1:-1] if is_quoted else text).lower()


def _matches(reference: Reference, text: str, *, as_word: bool = False) -> bool:
    text = _clean(text)

    def holds(phrase: str) -> bool:
        if as_word:  # Or "0" would be found in "10" and "0.5".
            word = rf"(?<![\w/-])(?<!\d[.,:]){re.escape(phrase)}(?![\w/-]|[.,:]\d)"
            return bool(re.search(word, text))
        return phrase in text

    if reference.exact_match is not None and _clean(reference.exact_match) != text:
        return False
    return all(any(holds(_clean(p)) for p in each.split(_OR)) for each in reference.must_include)


async def _string_match(task: Task, answer: str, judge: Model | None) -> bool | None:
    reference = task.eval.reference_answers
    assert reference
    if not _matches(reference, answer, as_word=len("".join(reference.must_include)) == 1):
        return False
    if reference.fuzzy_match == "N/A":
        if _clean(answer) == "n/a":
            return True
        question, expected = _SAME_REASON, [task.eval.string_note]
    else:
        question, expected = _SAME_MEANING, list(reference.fuzzy_match)
    if expected and not _clean(answer):
        return False
    cases = ({"task": task.intent, "reference": each, "answer": answer} for each in expected)
    return all_of([await _ask(judge, question, case) if judge else None for case in cases])


async def _ask(judge: Model, question: str, case: dict[str, str]) -> bool | None:
    message = Message("user", (Text(json.dumps(case, ensure_ascii=False)),))
    reply = await reply_text(judge, Request(_JUDGE.format(question), (message,)), _REPLY_CHARS)
    said = re.match(r"\W*(yes|no)\b", reply.lower())
    return said[1] == "yes" if said else None


def url_match(reference: str, url: str) -> bool:
    """An alternative's host and path are within the URL's, and each query key has a right value."""
    wanted = [urlsplit(each.rstrip("/")) for each in reference.split(_OR)]
    found = urlsplit(url.rstrip("/"))
    values: dict[str, set[str]] = {}
    for each in wanted:
        for key, listed in parse_qs(each.query).items():
            values.setdefault(key, set()).update(listed)
    query = parse_qs(found.query)
    is_there = any(each.netloc + each.path in found.netloc + found.path for each in wanted)
    return is_there and all(values[key].intersection(query.get(key, ())) for key in values)


async def _program_html(
    checks: list[PageCheck], extract: Callable[[PageCheck], Awaitable[str]]
) -> bool:
    for check in checks:
        if not _matches(check.required_contents, html.unescape(await extract(check))):
            return False
    return True
