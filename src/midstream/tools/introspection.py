"""Looks inside the callables that users give as tools."""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from typing import Any


def innermost(function: Callable[..., Any]) -> Any:
    """The function beneath any partials."""
    while isinstance(function, partial):
        function = function.func
    return function


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """A type that was imported only for type checkers is no error, until it is needed."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)
