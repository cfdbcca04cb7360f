"""The values that a forecast can hold, and the error for all others."""

SCALARS = (str, int, float, bool, bytes, type(None), range)


class Unpredictable(Exception):
    """The forecast can see no further."""
