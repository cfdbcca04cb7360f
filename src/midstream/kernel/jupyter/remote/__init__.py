"""The code that runs beside and inside a Jupyter kernel. The host sends its source.

It is sent as part of the worker's package, so what holds there holds here.
"""
