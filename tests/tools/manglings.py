"""Breaks a valid call in each way that repair claims to mend. The benchmark uses these too."""

import json
import re
from dataclasses import dataclass, replace

from midstream.tools.repair import Ready


@dataclass(frozen=True)
class Sent:
    name: str
    value: object
    schema: dict
    written: str | None = None

    @property
    def text(self):
        return json.dumps(self.value, ensure_ascii=False) if self.written is None else self.written


def exact(value):
    """For comparing by type as well as by value."""
    return json.dumps(value, sort_keys=True)


def outcome(mended):
    return exact(
        [[m.tool.name, m.arguments] if isinstance(m, Ready) else m.cause for m in mended.members]
    )


def _walk(value, schema, change):
    """Apply `change(value, schema)` wherever the schema describes a value, innermost first."""
    if isinstance(value, dict) and schema.get("type") == "object":
        declared = schema.get("properties", {})
        value = {k: _walk(v, declared[k], change) if k in declared else v for k, v in value.items()}
    elif isinstance(value, list) and isinstance(schema.get("items"), dict):
        value = [_walk(each, schema["items"], change) for each in value]
    return change(value, schema)


def _values(change):
    return lambda call, rng: replace(
        call, value=_walk(call.value, call.schema, lambda v, s: change(v, s, rng, s is call.schema))
    )


def _text(change):
    return lambda call, rng: replace(call, written=change(call, rng))


def _respelt(name, rng):
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).replace(" ", "_").split("_")
    if any(word[:1].isdigit() for word in words):
        return name.swapcase()
    camel = words[0] + "".join(word.capitalize() for word in words[1:])
    return rng.choice(
        [camel, "_".join(words).upper(), "-".join(words), " ".join(words), name + '"']
    )


def _add_nulls(value, schema, rng, top):
    if not isinstance(value, dict):
        return value
    typed = [k for k, each in schema.get("properties", {}).items() if "type" in each]
    return value | dict.fromkeys(key for key in typed if key not in value)


def _swap_scalar(value, schema, rng, top):
    kind = schema.get("type")
    whole = kind != "integer" or isinstance(value, int)
    if kind in ("integer", "number", "boolean") and value is not None and whole:
        return rng.choice([json.dumps, str])(value)
    if kind == "string" and re.fullmatch(r"[1-9][0-9]*", value or ""):
        return int(value)
    return value


def _stringify(value, schema, rng, top):
    if top or not isinstance(value, dict | list) or schema.get("type") not in ("array", "object"):
        return value
    return rng.choice([json.dumps, repr])(value)


def _unlist(value, schema, rng, top):
    if not isinstance(value, dict):
        return value
    lists = [k for k, each in schema.get("properties", {}).items() if each.get("type") == "array"]
    lone = {k: value[k][0] for k in lists if isinstance(value.get(k), list) and len(value[k]) == 1}
    plain = r"(?!null|None)\w[\w ,.]*"  # Alone, the word null has two meanings.
    return value | {k: v for k, v in lone.items() if re.fullmatch(plain, str(v)) and v}


def _respell_keys(value, schema, rng, top):
    if not isinstance(value, dict):
        return value
    declared = schema.get("properties", {})
    return {_respelt(key, rng) if key in declared else key: each for key, each in value.items()}


def _envelop(call, rng):
    forms = [
        {"name": call.name, "arguments": call.value},
        {"type": "object", "properties": call.value},
        {"input": call.value},
    ]
    free = [form for form in forms if list(form)[-1] not in call.schema.get("properties", {})]
    return replace(call, value=rng.choice(free))


def _rename(call, rng):
    forms = ["functions.{}", "default_api.{}", "{}<|channel|>commentary", "functions.{}:0"]
    names = [form.format(call.name) for form in forms] + [_respelt(call.name, rng)]
    return replace(call, name=rng.choice(names))


def _wrap(call, rng):
    parameters = call.value if call.written is None else call.written
    use = {"recipient_name": call.name, "parameters": parameters}
    return Sent(rng.choice(["multi_tool_use.parallel", "parallel"]), {"tool_uses": [use]}, {})


def _unescape(call, rng):
    def raw(string):
        escapes = re.findall(r"\\(.)", string[0])
        if "\\" in escapes and not re.search(
            r'\\[\\"/\'bfnrtu]|\\\Z|["\0- ]', json.loads(string[0])
        ):
            return string[0].replace("\\\\", "\\")
        return re.sub(r"\\(.)", lambda e: {"n": "\n", "t": "\t"}.get(e[1], e[0]), string[0])

    plain = call.written is None
    return re.sub(r'"(?:[^"\\]|\\.)*"', raw, call.text) if plain else call.text


def _punctuate(call, rng):
    text = call.text
    commas = re.sub(
        r"""("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|\[\]|\{\})|[]}]""",
        lambda found: found[1] or "," + found[0],
        text,
    )
    return rng.choice([commas, text + "}", text + "<|call|>"]) if text[:1] == "{" else text


def _unquote(call, rng):
    def bare(found):
        return (
            found[1] + ":"
            if found[2] and found[1].isidentifier() and found[1].isascii()
            else found[0]
        )

    return (
        re.sub(r'"((?:[^"\\]|\\.)*)"(:?)', bare, call.text) if call.written is None else call.text
    )


def _concatenate(call, rng):
    if not (call.text.startswith("{") and call.text.count("{") == call.text.count("}")):
        return call.text
    return rng.choice(["{}", call.text, call.text + "\n"]) + call.text


def _fence(call, rng):
    forms = ["```json\n%s\n```", "Here it is:\n```\n%s\n```\nDone.", "<tool_call>%s</tool_call>"]
    return rng.choice(forms) % call.text if call.text[:1] == "{" else call.text


# In the order in which they stack: values, then the text, then the call.
MANGLINGS = {
    "null-for-optional": _values(_add_nulls),
    "scalar-type": _values(_swap_scalar),
    "lone-item": _values(_unlist),
    "stringified-container": _values(_stringify),
    "mangled-keys": _values(_respell_keys),
    "envelope": _envelop,
    "python-literal": _text(lambda call, rng: repr(call.value)),
    "unquoted-keys": _text(_unquote),
    "raw-control-chars": _text(_unescape),
    "empty-arguments": _text(lambda c, rng: rng.choice(["", "null"]) if c.text == "{}" else c.text),
    "concatenated-objects": _text(_concatenate),
    "stray-punctuation": _text(_punctuate),
    "wrapped-json": _text(_fence),
    "double-encoded": _text(lambda call, rng: json.dumps(call.text)),
    "tool-name": _rename,
    "parallel-wrapper": _wrap,
}


def mangle(call, kinds, rng):
    """The call broken in those ways, or `None` if none of them applies to it."""
    sent = call
    for kind, change in MANGLINGS.items():
        if kind in kinds:
            sent = change(sent, rng)
    return None if (sent.name, sent.text) == (call.name, call.text) else sent


def cuts(call):
    """The name and text of a call in five forms, cut after each byte but the last."""
    use = {"recipient_name": f"functions.{call.name}", "parameters": call.value}
    for name, text in [
        (call.name, call.text),
        (call.name, repr(call.value)),
        (call.name, json.dumps(call.text)),
        (call.name, f"```json\n{call.text}\n```"),
        ("multi_tool_use.parallel", json.dumps({"tool_uses": [use, use]})),
    ]:
        data = text.encode()
        for end in range(1, len(data)):
            yield name, data[:end].decode(errors="replace")
