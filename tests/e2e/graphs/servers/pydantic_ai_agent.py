"""A pydantic-ai agent behind the library's own, stateless AG-UI endpoint."""

import json
import os

from ag_ui.core import CustomEvent, StateDeltaEvent
from pydantic import BaseModel
from pydantic_ai import Agent, DeferredToolRequests, RunContext, ToolReturn
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.ui import StateDeps
from pydantic_ai.ui.ag_ui import AGUIAdapter
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route


class State(BaseModel):
    counter: int = 0


model = OpenAIChatModel("scripted", provider=OpenAIProvider(base_url=os.environ["MODEL_URL"], api_key="none"))
agent = Agent(model, deps_type=StateDeps[State], output_type=[str, DeferredToolRequests])
requests = []


@agent.tool_plain
def weather(city: str):
    return f"{city}: sunny"


@agent.tool_plain
def explode():
    raise RuntimeError("db password hunter2")


@agent.tool_plain
def progress():
    return ToolReturn("done", metadata=[CustomEvent(name="progress", value={"percent": 50})])


@agent.tool_plain(requires_approval=True)
def refund(amount: int):
    return f"refunded {amount}"


@agent.tool
def bump(context: RunContext[StateDeps[State]], by: int):
    patch = [{"op": "add", "path": "/counter", "value": context.deps.state.counter + by}]
    return ToolReturn("bumped", metadata=[StateDeltaEvent(delta=patch)])


@agent.tool_plain
def note(entry: str):
    return ToolReturn("noted", metadata=[StateDeltaEvent(delta=[{"op": "add", "path": "/log/-", "value": entry}])])


def endpoint(**options):
    async def run(request):
        requests[:] = [json.loads(await request.body())]
        return await AGUIAdapter.dispatch_request(request, agent=agent, deps=StateDeps(State()), **options)

    return run


app = Starlette(
    routes=[
        Route("/agent", endpoint(), methods=["POST"]),
        Route("/legacy", endpoint(ag_ui_version="0.1.10"), methods=["POST"]),
        Route("/last-request", lambda request: JSONResponse(requests[0] if requests else None)),
    ]
)
