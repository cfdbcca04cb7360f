"""Shows a workflow's `{email}` as `example_email`. Seeing braces, a small model skips the code."""

import re

_PLACEHOLDER = re.compile(r"\{([^\W\d]\w*)\}")  # Names only, as `{3}` is part of a regex.
_BRACES = re.compile(
    # An f-string, a format string and `${name}` have braces of their own.
    r"""(?P<own>\b(?i:fr?|rf)(?P<open>"{3}|'{3}|["'])(?s:.*?)(?P=open)"""
    r"""|(?:"[^"\n]*"|'[^'\n]*')\.format\b|\$\{\w+\})"""
    r"""|(?P<whole>(?P<quote>["'])\{\w+\}(?P=quote))|\{\w+\}"""
)


def with_example_values(description: str, body: str) -> tuple[str, str]:
    """In the body, a placeholder is one that the description has, a whole string, or the answer."""
    described = set(_PLACEHOLDER.findall(description))
    unused = described - set(re.findall(r"(?<![{\w])\w+", body))

    def reworded(found: re.Match[str]) -> str:
        if found["whole"]:
            return _as_examples(found[0], {found[0][2:-2]})
        return _as_examples(found[0], unused if found["own"] else described | {"answer"})

    return _as_examples(description, described), _BRACES.sub(reworded, body)


def _as_examples(text: str, names: set[str]) -> str:
    return _PLACEHOLDER.sub(lambda m: f"example_{m[1]}" if m[1] in names else m[0], text)
