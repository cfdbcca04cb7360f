"""The small process that stands between the host and a sandbox, outside it.

It holds the sandbox to its caps, and ends all of it when the host goes. Where something must be
done between fork and exec, it starts the program too.
It runs as the top-level package `monitor`, under `python -I -S`, and is on the path to every
start: so it imports nothing of Midstream's, and little of the standard library before it forks.
"""
