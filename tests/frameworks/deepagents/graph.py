"""A deep agent with one subagent."""

import os
from typing import NotRequired

from copilotkit import CopilotKitMiddleware
from deepagents import create_deep_agent
from langchain.agents.middleware import AgentMiddleware, AgentState
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import ToolMessage
from langchain_openai import ChatOpenAI
from langgraph.types import Command


class Notes(AgentState):
    note: NotRequired[str]
    mood: NotRequired[str]


class KeepsNotes(AgentMiddleware):
    state_schema = Notes


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"sunny in {city}"


@tool
def remember(note: str, runtime: ToolRuntime) -> Command:
    """Keeps a note in the shared state."""
    return Command(update={"note": note, "messages": [ToolMessage("kept", tool_call_id=runtime.tool_call_id)]})


@tool
def refund(amount: int) -> str:
    """Pays money back."""
    return f"refunded {amount}"


clerk = {"name": "clerk", "description": "Does errands.", "system_prompt": "Help.", "tools": [weather, refund]}
graph = create_deep_agent(
    model=ChatOpenAI(model="whole-calls", base_url=os.environ["MODEL_URL"], api_key="none"),
    tools=[weather, remember, refund],
    subagents=[clerk],
    interrupt_on={"refund": True},
    middleware=[CopilotKitMiddleware(), KeepsNotes()],
)
