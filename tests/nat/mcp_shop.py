"""A real MCP server, on stdio. Each call of a tool adds a line to the file that the first argument names."""

import sys

from mcp.server.fastmcp import FastMCP

server = FastMCP("shop", log_level="ERROR")


def did(line):
    with open(sys.argv[1], "a", encoding="utf-8") as file:
        print(line, file=file)
    return line


@server.tool()
def refund(order: str, amount: int | None = 1000) -> str:
    """Refund an order."""
    return did(f"refunded {amount} of {order}")


@server.tool()
def delete_customer(customer: str) -> str:
    """Delete a customer."""
    return did(f"deleted {customer}")


server.run()
