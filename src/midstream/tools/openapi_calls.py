"""Sends the request for one operation of an OpenAPI description."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from midstream.tools.context import Context

MOST_BYTES = 16 * 2**20
SECONDS = 60
_SEPARATORS = {"spaceDelimited": " ", "pipeDelimited": "|"}


@dataclass
class Operation:
    method: str
    base_url: str
    path: str
    headers: Mapping[str, str] | Callable[[Context], Mapping[str, str]] = field(repr=False)
    parameters: dict[str, dict[str, Any]] = field(default_factory=dict)
    """Each argument's Parameter Object."""
    media_type: str = ""

    async def call(self, /, _ctx: Context, **arguments: Any) -> Any:
        import httpx2

        path, query, headers, cookies = self.path, [], httpx2.Headers(), []
        for key, spec in self.parameters.items():
            if (value := arguments.get(key)) is None:
                continue
            name, value = spec["name"], json.dumps(value) if "content" in spec else value
            match spec["in"]:
                case "path":
                    path = path.replace(f"{{{name}}}", quote(_joined(value), safe=","))
                case "query":
                    query += _pairs(name, value, spec)
                case "header":
                    headers[name] = _joined(value)
                case "cookie":
                    cookies.append(f"{name}={quote(_joined(value), safe='')}")
        if re.search(r"/\.\.?(/|$)", path) or (path + "/").count("//") > (self.path + "/").count(
            "//"
        ):
            raise ValueError("A part of the path cannot be empty, '.' or '..'.")
        headers.update({"cookie": "; ".join(cookies)} if cookies else {})
        body = self._body(arguments["body"]) if self.media_type and "body" in arguments else {}
        headers.update({"content-type": self.media_type} if "content" in body else {})
        headers.update(self.headers(_ctx) if callable(self.headers) else self.headers)
        async with (
            httpx2.AsyncClient(timeout=SECONDS) as client,
            client.stream(
                self.method,
                self.base_url + path,
                params=tuple(query) or None,
                headers=headers,
                **body,
            ) as response,
        ):
            data = bytearray()
            async for chunk in response.aiter_bytes():
                data += chunk
                if len(data) > MOST_BYTES:
                    raise ValueError(f"The response is over {MOST_BYTES >> 20} MB. Ask for less.")
        kind = response.headers.get("content-type", "")
        if not response.is_success:  # A redirect is not followed, as it could carry the key away.
            raise RuntimeError(
                f"HTTP {response.status_code}: {data[:2000].decode(errors='replace')}"
            )
        if data and "json" in kind:
            return json.loads(data)
        if data and re.search("text|xml", kind):
            return data.decode(response.encoding or "utf-8", errors="replace")
        return bytes(data) or None

    def _body(self, value: Any) -> dict[str, Any]:
        if self.media_type.startswith("multipart/"):
            return {"files": [(k, (None, v)) for k, v in _pairs("", value, {})]}
        if "urlencoded" in self.media_type:
            return {"data": value}
        is_text = isinstance(value, str) and "json" not in self.media_type
        return {"content": value if is_text else json.dumps(value)}


def _pairs(name: str, value: Any, spec: dict[str, Any]) -> list[tuple[str, str]]:
    style = spec.get("style", "form")
    if isinstance(value, dict) and style == "deepObject":
        return [(f"{name}[{key}]", _text(each)) for key, each in value.items()]
    if not spec.get("explode", style == "form"):
        return [(name, _joined(value, _SEPARATORS.get(style, ",")))]
    if isinstance(value, dict):
        return [(key, _text(each)) for key, each in value.items()]
    return [(name, _text(each)) for each in (value if isinstance(value, list) else [value])]


def _joined(value: Any, separator: str = ",") -> str:
    if isinstance(value, dict):
        value = [each for pair in value.items() for each in pair]
    return separator.join(map(_text, value if isinstance(value, list) else [value]))


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
