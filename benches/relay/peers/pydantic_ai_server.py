"""pydantic-ai's AG-UI adapter. Arguments: the port, and the upstream's base URL."""

import sys

import uvicorn
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

port, base_url = sys.argv[1:]
agent = Agent(OpenAIChatModel("mock", provider=OpenAIProvider(base_url=base_url, api_key="unused")))


async def run(request: Request) -> Response:
    return await AGUIAdapter.dispatch_request(request, agent=agent)


uvicorn.run(Starlette(routes=[Route("/", run, methods=["POST"])]), host="127.0.0.1", port=int(port), backlog=4096)
