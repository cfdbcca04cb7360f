"""Runs other languages in lasting child processes. The host sends these when a block needs them."""
