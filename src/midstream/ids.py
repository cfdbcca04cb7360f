"""Ids for the blocks, statements and calls that events refer to."""

from secrets import token_hex


def new_id() -> str:
    return token_hex(6)
