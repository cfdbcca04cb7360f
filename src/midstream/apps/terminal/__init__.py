"""The chat in the terminal. See docs/terminal.md."""
