"""`midstream serve`: the agent over HTTP. See docs/server.md."""
