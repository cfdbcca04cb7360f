"""What the runtime does to help a model finish a task. See docs/aids.md."""
