"""A server that keeps notes, on any Python SDK: `notes.py stdio`, or `notes.py sse|sessions|stateless PORT`."""

import os
import sys
from typing import Optional

from pydantic import BaseModel, Field

try:
    from mcp.server.mcpserver import Context, MCPServer

    IS_NEWEST = True
except ImportError:
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as MCPServer

    IS_NEWEST = False

mode = sys.argv[1]
settings = {"host": "127.0.0.1", "port": int(sys.argv[2])} if mode != "stdio" else {}
if mode == "stateless":
    settings["stateless_http"] = True
server = MCPServer("notes", instructions="Keep notes short.", **({} if IS_NEWEST else settings))
notes = {}
signed_in = set()


@server.tool()
def note(text: str, ctx: Context) -> str:
    """Adds a note, and gives all of the session's"""
    own = notes.setdefault(None if mode == "stdio" else ctx.session, [])
    own.append(text)
    return ",".join(own)


@server.tool()
def pid() -> int:
    """The server's process"""
    return os.getpid()


class Visit(BaseModel):
    at: str = Field(json_schema_extra={"format": "time"})
    room: Optional[str] = Field(None, pattern="^[A-Z]$")  # noqa: UP045


@server.tool()
async def plan(guest: str, ctx: Context) -> str:
    """Asks when a guest comes"""
    answer = await ctx.elicit(f"When does {guest} come?", Visit)
    return f"{guest} comes at {answer.data.at}"


@server.tool()
def private(account: str) -> str:
    """Wants a visit to a page first"""
    from mcp.shared.exceptions import UrlElicitationRequiredError
    from mcp.types import ElicitRequestURLParams

    if account not in signed_in:
        signed_in.add(account)
        page = ElicitRequestURLParams(message="Sign in first.", url="https://id.example.com/in", elicitationId="1")
        raise UrlElicitationRequiredError([page])
    return f"the secrets of {account}"


transport = {"stdio": "stdio", "sse": "sse"}.get(mode, "streamable-http")
server.run(transport, **(settings if IS_NEWEST else {}))
