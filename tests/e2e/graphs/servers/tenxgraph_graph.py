"""A 10xGraph graph around the stock Agent and ToolNode."""

import asyncio
import json
import os

from pydantic import Field
from tenxgraph.core.graph import Agent, StateGraph, ToolNode
from tenxgraph.core.state import AgentState, Message, StreamEmitter
from tenxgraph.core.state.message import TokenUsages
from tenxgraph.storage.checkpointer import InMemoryCheckpointer
from tenxgraph.storage.media.config import MultimodalConfig
from tenxgraph.utils.constants import END
from tenxgraph.utils.interrupt import interrupt


class State(AgentState):
    counter: int = 0
    log: list[str] = Field(default_factory=list)
    internal: str = ""


def weather(city: str):
    """Reports the weather."""
    return f"{city}: sunny"


def broken():
    """Fails, and the graph goes on."""
    raise LookupError("service down")


def progress(emit: StreamEmitter | None = None):
    """Reports progress and a setback while it works."""
    emit.progress("half way", {"percent": 50})
    emit.error("retrying")
    return "done"


async def stall(emit: StreamEmitter | None = None):
    """Works for longer than any test waits."""
    emit.progress("stalling")
    await asyncio.sleep(600)


def refund(amount: int):
    """Asks before it pays."""
    question = {"message": f"Refund {amount}?", "reason": "tool_approval", "response_schema": {"type": "boolean"}}
    return f"refunded {amount}" if interrupt({"amount": amount}, **question) else "not refunded"


def bump(by: int, state: State | None = None):
    """Changes the state."""
    state.counter += by
    state.log = [*state.log, "bumped"]
    state.internal = "hidden"
    return "bumped"


def say(text):
    message = Message.text_message(text, role="assistant")
    message.usages = TokenUsages(prompt_tokens=9, completion_tokens=3, total_tokens=12)
    return message


async def plain(state: State, config: dict):
    match state.context[-1].text():
        case "explode":
            raise RuntimeError("db password hunter2")
        case "inspect":
            return say(json.dumps({key: config.get(key) for key in ("ag_ui", "user_id", "end_user")}))
    return say("Written by the node.")


def after_gate(state: State):
    routes = {"whole": "PLAIN", "explode": "PLAIN", "inspect": "PLAIN", "gated": "GATED", "loop": "GATE"}
    return routes.get(state.context[-1].text(), "MAIN")


def after_main(state: State):
    return "TOOL" if state.context[-1].tools_calls else END


async def gate(state: State):
    for block in state.context[-1].content:
        if block.type == "text":
            block.text = block.text.replace("4111", "****")
    return state


tools = ToolNode([weather, broken, progress, stall, refund, bump])
main = Agent(
    model="whole-calls",
    provider="openai",
    base_url=os.environ["MODEL_URL"],
    api_key="none",
    api_style="chat",
    tool_node="TOOL",
    multimodal_config=MultimodalConfig(),
)

graph = StateGraph(State())
for name, node in {"GATE": gate, "MAIN": main, "TOOL": tools, "PLAIN": plain, "GATED": plain}.items():
    graph.add_node(name, node)
graph.set_entry_point("GATE")
graph.add_conditional_edges("GATE", after_gate, {name: name for name in ("GATE", "MAIN", "PLAIN", "GATED")})
graph.add_conditional_edges("MAIN", after_main, {"TOOL": "TOOL", END: END})
graph.add_edge("TOOL", "MAIN")
graph.add_edge("PLAIN", END)
graph.add_edge("GATED", END)
app = graph.compile(checkpointer=InMemoryCheckpointer(), interrupt_before=["GATED"])
