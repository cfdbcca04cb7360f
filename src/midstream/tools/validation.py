"""Validators for JSON Schemas that others wrote."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from jsonschema.protocols import Validator
from referencing import Registry

from midstream.tools.dialects import modern


def validator(schema: dict[str, Any]) -> Validator:
    """Its registry is empty, so it fetches no `$ref`."""
    made: Validator = _lenient(Draft202012Validator)(modern(schema), registry=Registry())
    return made


@cache
def _lenient(draft: Any) -> Any:
    def pattern(*arguments: Any) -> Iterator[ValidationError]:
        # Python cannot read every JavaScript pattern. Such a one is left to the tool.
        with suppress(re.error):
            yield from draft.VALIDATORS["pattern"](*arguments)

    extend: Any = validators.extend
    return extend(draft, {"pattern": pattern})
