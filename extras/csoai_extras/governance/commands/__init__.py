"""One module for each `governance` command, and what they share. Only these may import the gate, a trail or MCP."""
