"""The small process that stands between the host and a sandbox, outside it.

It starts the confined program, holds it to its caps, and ends all of it when the host goes.
It runs as the top-level package `warden`, under `python -I -S`, and is on the path to every
start: so it imports nothing of Midstream's, and little of the standard library before it forks.
"""
