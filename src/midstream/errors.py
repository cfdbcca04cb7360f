"""Faults that a person must mend. Ordinary endings are results, not exceptions."""


class MidstreamError(Exception):
    """Something is set up wrongly or out of reach. The message is short and names the mend."""
