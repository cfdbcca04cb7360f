"""Runs a local model that `midstream train` has taught to call tools."""
