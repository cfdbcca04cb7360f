"""Tools: functions, MCP servers and call repair. Only the names in `__all__` are public."""
