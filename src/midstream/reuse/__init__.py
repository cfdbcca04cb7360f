"""Turns work that an agent repeats into functions for its later tasks. See docs/learning.md."""
