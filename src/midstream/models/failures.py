"""What a server's complaint means, and how to fix it."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from midstream.models.protocol import ModelError, ToolsRefused
from midstream.models.providers import Provider

_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input)( is)? too long|maximum prompt length"
    r"|input token count|request_too_large|exceeds? the (configured limit|maximum number of tokens)"
    r"|maximum model length|reduce the length of the messages",
    re.IGNORECASE,
)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_(error|hard_limit)|credit balance", re.I)
_PERMANENT = re.compile(
    r"invalid_(request|prompt)|not_found_error|authentication|permission|policy|data_residency"
    r"|_image|image_",
    re.IGNORECASE,
)
_BAD_KEY = re.compile(r"api[ _-]?key", re.IGNORECASE)
_IMAGES = re.compile(r"\bimage[ _](input|url|content)|multi-?modal|support (images|vision)", re.I)
_AN_IMAGE = re.compile(r"\bimages?\b", re.IGNORECASE)
_STALE = re.compile(
    r"signature|encrypted[ _]content|thinking`? block|required following item", re.I
)
_BUSY = re.compile(
    r"rate[ _]limit|overloaded|throttling|resource_exhausted|serviceunavailable", re.I
)
_NO_TOOLS = re.compile(
    r"(not|n't) support (tools|function.calling|tool.(use|call))|support tool use"
    r"|enable-auto-tool-choice|tools param requires"
    r"|(tools|function.calling) (is|are) not (supported|enabled)",
    re.IGNORECASE,
)
_QUOTED_KEY = re.compile(r"\b(sk-|AIza)[\w*.-]{8,}")
# OpenAI writes "try again in 1m11.054s", Gemini has retryDelay, and Azure "retry after 6 seconds".
_DELAY = re.compile(
    r"(?:again in|retry in|retry after|retryDelay\W+) ?((?:\d[\d.]* ?[a-z]+)+)", re.I
)
_UNITS = {"ms": 0.001, "mil": 0.001, "h": 3600, "hou": 3600, "m": 60, "min": 60}


class StaleReasoning(ModelError):
    """Sealed reasoning was refused: it is from another model, or history has changed since."""


class ImagesRefused(ModelError):
    """The model reads only text, or an image is too large or damaged."""


def http_failure(
    status: int, headers: Mapping[str, str], body: Any, provider: Provider, model: str, url: str
) -> ModelError:
    detail = json.dumps(body, default=str)
    said = f"HTTP {status} from {url}: {_QUOTED_KEY.sub('[key]', _message(body))}"
    if _NO_CREDIT.search(detail) or status == 402:
        return ModelError(f"{said} Add credit to the account, or pick another model.")
    if status == 413 or (status != 429 and _OVERFLOW.search(detail)):
        return ModelError(said, "overflow")
    if status in (400, 404, 415, 422, 500) and _IMAGES.search(_message(body)):
        return ImagesRefused(said)
    if status != 429 and _NO_TOOLS.search(detail):
        return ToolsRefused(f"{said} Use the fence protocol, which needs no tool calling.")
    if status in (429, 503, 529):
        return ModelError(said, "transient", _delay_in(headers) or _delay_named(detail))
    if status in (408, 409) or status >= 500:
        return ModelError(said, "transient")
    if status == 401 or (status in (400, 403) and _BAD_KEY.search(detail)):
        return ModelError(f"{said} Set {provider.keys[0]} to a valid key.")
    if status == 404:
        return ModelError(f"{said} {provider.if_not_found.format(model=model)}")
    if _STALE.search(detail):
        return StaleReasoning(said)
    # An image stays in the history, so one that is refused would fail every later request.
    return ImagesRefused(said) if _AN_IMAGE.search(_message(body)) else ModelError(said)


def stream_failure(error: Any) -> ModelError:
    """An error that came as data, under HTTP 200."""
    detail = json.dumps(error)
    said = f"The server reported an error: {_message(error)}"
    code = error.get("code") if isinstance(error, dict) else None
    if _OVERFLOW.search(detail) and code != 429 and "rate_limit" not in detail:
        return ModelError(said, "overflow")
    if (code in (429, 503, 529) or _BUSY.search(detail)) and not _NO_CREDIT.search(detail):
        return ModelError(said, "transient", _delay_named(detail))
    lasting = code in (400, 401, 402, 403, 404) or _PERMANENT.search(detail)
    return ModelError(said, "fatal" if lasting or _NO_CREDIT.search(detail) else "transient")


def unreachable(provider: Provider, url: str, cause: BaseException, *, seen: bool) -> ModelError:
    """A server that has answered before may come back. One that never has is set up wrongly."""
    while deeper := cause.__cause__:
        cause = deeper
    return ModelError(
        f"Cannot reach {url} ({str(cause) or type(cause).__name__}). "
        f"{provider.if_unreachable}, or give another address "
        f"with --base-url or {provider.url_variable}.",
        "transient" if seen else "fatal",
    )


def _delay_in(headers: Mapping[str, str]) -> float:
    for name, unit in ("retry-after-ms", 0.001), ("retry-after", 1):
        with suppress(KeyError, ValueError):
            return max(0, float(headers[name]) * unit)
    with suppress(KeyError, ValueError):
        return max(0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return 0


def _delay_named(text: str) -> float:
    found = _DELAY.search(text)
    amounts = re.findall(r"(\d+(?:\.\d+)?) ?([a-z]{1,3})", found[1].lower()) if found else ()
    return float(sum(float(amount) * _UNITS.get(unit, 1) for amount, unit in amounts))


def _message(body: Any) -> str:
    """The words in an error body, on one short line."""
    while isinstance(body, list | dict) and body:
        if isinstance(body, list):
            body = body[0]
        else:
            body = body.get("error") or body.get("message") or body.get("detail") or str(body)
    text = " ".join("".join(c if c.isprintable() else " " for c in str(body or "")[:2000]).split())
    if len(text) > 300:
        text = text[:300].rpartition(" ")[0] + " .."  # At a space, so that no key is cut in two.
        return text + "."
    return (text or "no reason given").rstrip(".") + "."
