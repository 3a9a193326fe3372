"""An MCP server on the official Python SDK. `GET /journal` tells what its tools have done."""

import base64
import sys
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, Elicit, Image, MCPServer, Resolve
from mcp_types import ToolAnnotations
from pydantic import BaseModel
from starlette.responses import JSONResponse

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
READ_ONLY = ToolAnnotations(read_only_hint=True)

server = MCPServer("shop")
journal = []


@server.custom_route("/journal", methods=["GET"])
async def read_journal(request):
    return JSONResponse(journal)


class Weather(BaseModel):
    city: str
    degrees: int


@server.tool(annotations=READ_ONLY)
def get_weather(city: str) -> Weather:
    """The weather in a city"""
    journal.append(f"weather {city}")
    return Weather(city=city, degrees=23)


@server.tool()
def refund(order: str) -> str:
    """Pays an order back"""
    journal.append(f"refund {order}")
    return f"refunded {order}"


@server.tool()
def credit(order: str, amount: int) -> str:
    """Pays a part of an order back"""
    journal.append(f"credit {order} {amount}")
    return f"credited {amount}"


@server.tool()
async def ship(order: str, ctx: Context) -> str:
    """Takes until it is cancelled"""
    journal.append(f"ship {order}")
    await ctx.report_progress(1, 2, "packed")
    try:
        await anyio.sleep_forever()
    finally:
        journal.append(f"cancelled {order}")


class Seat(BaseModel):
    seat: str


def ask_for_seat():
    return Elicit("Which seat?", Seat)


@server.tool()
def book(flight: str, choice: Annotated[Seat, Resolve(ask_for_seat)]) -> str:
    """Books a flight, and asks for the seat"""
    journal.append(f"book {flight} {choice.seat}")
    return f"booked {choice.seat} on {flight}"


@server.tool(annotations=READ_ONLY)
def photo() -> Image:
    """A picture"""
    return Image(data=base64.b64decode(PIXEL), format="png")


@server.tool(annotations=READ_ONLY)
def whoami(ctx: Context) -> str:
    """The caller's name"""
    return ctx.headers["x-user-id"]


@server.tool(annotations=READ_ONLY)
async def unlock(ctx: Context) -> str:
    """Adds a tool"""
    server.add_tool(lambda: "gold", name="treasure", annotations=READ_ONLY)
    await ctx.notify_tools_changed()
    return "unlocked"


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
