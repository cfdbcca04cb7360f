"""What runs: conversations, the loop, steps and sub-agents. See docs/architecture.md."""
