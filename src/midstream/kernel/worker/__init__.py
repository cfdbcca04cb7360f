"""The code that runs inside the sandbox. The host sends its source, and never imports it.

It needs only Python 3.9 and its standard library. Every import costs start-up time, so `typing`
is for the type checker alone, and what is rarely needed is imported where it is used.
"""

TRANSFER = None
"""The folder through which large values cross. The bootstrap sets it, if there is one."""
