"""`csoai-min mcp`: a proxy that puts the gate in front of an MCP server.

It relays JSON-RPC messages and uses no MCP SDK. It translates for the gate, and decides nothing itself.
"""

from .survey import list_server

__all__ = ["list_server"]
