"""The loop over steps, and all that lasts from one task to the next."""
