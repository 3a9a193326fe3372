"""One Strands agent, served over AG-UI, over A2A, and as an AgentCore container."""

import json
import os

import agentcore_front
from ag_ui_strands import StrandsAgent, StrandsAgentConfig, ToolBehavior, create_strands_app
from bedrock_agentcore.runtime.ag_ui import build_ag_ui_app
from strands import Agent, tool
from strands.models.openai import OpenAIModel
from strands.multiagent.a2a import A2AServer


@tool
def weather(city: str) -> str:
    """The weather in a city."""
    return f"sunny in {city}"


@tool
def remember(note: str) -> str:
    """Keeps a note in the shared state."""
    return "kept"


@tool
def refund(amount: int) -> str:
    """Pays money back."""
    return f"refunded {amount}"


def build(_context_id=None):
    model = OpenAIModel(client_args={"base_url": os.environ["MODEL_URL"], "api_key": "none"}, model_id="whole-calls")
    tools = [weather, remember, refund]
    return Agent(name="shop", description="A shop.", model=model, tools=tools, callback_handler=None)


def with_note(context):
    given = context.tool_input
    return {**context.input_data.state, **(json.loads(given) if isinstance(given, str) else given)}


def over_ag_ui():
    behaviors = {"remember": ToolBehavior(state_from_args=with_note), "refund": ToolBehavior(interrupt_on_call=True)}
    return StrandsAgent(agent=build(), name="shop", config=StrandsAgentConfig(tool_behaviors=behaviors))


app = create_strands_app(over_ag_ui(), "/agent")
app.mount("/aws", agentcore_front.before(build_ag_ui_app(over_ag_ui())))
a2a = A2AServer(agent_factory=build, http_url=f"{os.environ['OWN_URL']}/a2a", serve_at_root=True)
app.mount("/a2a", a2a.to_starlette_app())
