"""Learning from past runs."""
