"""A real MCP server: on stdio, or, given a port and a token, over Streamable HTTP."""

import os
import sys
from typing import Annotated

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from pydantic import Field
from starlette.responses import Response

server = MCPServer("shop", log_level="WARNING")


@server.tool()
def look(item: str = "", die: bool = False) -> str:
    """Look at an item."""
    return os._exit(3) if die else f"saw {item}"


@server.tool()
async def pay(
    amount: float,
    region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})],
    context: Context,
) -> str:
    """Pay an invoice."""
    await context.report_progress(1, 2)
    return f"paid {amount} in {region}"


def serve(port, token):
    app = server.streamable_http_app()

    async def guarded(scope, receive, send):
        known = (b"authorization", f"Bearer {token}".encode()) in scope.get("headers", ())
        await (app if known or scope["type"] != "http" else Response("", 401))(scope, receive, send)

    uvicorn.run(guarded, host="127.0.0.1", port=int(port))


if __name__ == "__main__":
    serve(*sys.argv[1:]) if sys.argv[1:] else server.run()
