"""Keeps the host from running files that sandboxed code may have written. See docs/sandbox.md."""
