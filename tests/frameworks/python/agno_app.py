"""Agno's AgentOS with its AG-UI interface."""

import os

from agno.agent import Agent
from agno.db.sqlite import SqliteDb
from agno.models.openai.like import OpenAILike
from agno.os import AgentOS
from agno.os.interfaces.agui import AGUI
from agno.run import RunContext
from agno.tools import tool


def weather(city: str) -> str:
    """The weather in a city."""
    return f"sunny in {city}"


def remember(run_context: RunContext, note: str) -> str:
    """Keeps a note in the shared state."""
    run_context.session_state["note"] = note
    return "kept"


@tool(requires_confirmation=True)
def refund(amount: int) -> str:
    """Pays money back."""
    return f"refunded {amount}"


agent = Agent(
    model=OpenAILike(id="whole-calls", base_url=os.environ["MODEL_URL"], api_key="none"),
    db=SqliteDb(db_file="agno.db"),
    tools=[weather, remember, refund],
    add_history_to_context=True,
    telemetry=False,
)
app = AgentOS(agents=[agent], interfaces=[AGUI(agent=agent)], telemetry=False).get_app()
