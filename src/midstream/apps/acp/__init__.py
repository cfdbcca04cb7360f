"""The Agent Client Protocol, version 1. See docs/editors.md."""
