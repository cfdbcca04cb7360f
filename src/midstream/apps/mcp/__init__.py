"""Midstream as an MCP server. See docs/mcp-server.md."""
