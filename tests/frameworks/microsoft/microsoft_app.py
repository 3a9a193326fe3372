"""Microsoft Agent Framework's AG-UI endpoint."""

import os

from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient
from agent_framework_ag_ui import add_agent_framework_fastapi_endpoint, state_update
from fastapi import FastAPI


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"sunny in {city}"


@tool
def remember(note: str):
    """Keeps a note in the shared state."""
    return state_update(text="kept", state={"note": note})


@tool(approval_mode="always_require")
def refund(amount: int) -> str:
    """Pays money back."""
    return f"refunded {amount}"


client = OpenAIChatCompletionClient(model="whole-calls", base_url=os.environ["MODEL_URL"], api_key="none")
app = FastAPI()
agent = Agent(client=client, name="shop", tools=[weather, remember, refund])
add_agent_framework_fastapi_endpoint(app, agent, "/agent", single_user=True)
