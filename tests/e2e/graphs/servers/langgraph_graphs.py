"""Graphs written the way the AG-UI integration for LangGraph expects."""

import asyncio
import json
import operator
import os
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langchain_core.callbacks import adispatch_custom_event
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langchain_deepseek import ChatDeepSeek
from langgraph.config import get_stream_writer
from langgraph.graph import END, START, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, ToolRuntime
from langgraph.runtime import Runtime
from langgraph.types import Command, interrupt

State = TypedDict(
    "State",
    {
        "messages": Annotated[list, add_messages],
        "counter": int,
        "log": Annotated[list, operator.add],
        "notes": str,
        "internal": str,
        "tools": list,
        "ag-ui": dict,
        "copilotkit": dict,
    },
)


@dataclass
class Context:
    tone: str = "plain"


@tool
def weather(city: str):
    """Reports the weather."""
    return f"{city}: sunny"


@tool
def broken():
    """Fails, and the graph goes on."""
    raise LookupError("service down")


@tool
def explode():
    """Fails the whole run."""
    raise RuntimeError("db password hunter2")


@tool
def progress():
    """Reports progress while it works."""
    get_stream_writer()({"percent": 50})
    return "done"


@tool
async def stall():
    """Works until it is cancelled."""
    get_stream_writer()("stalling")
    await asyncio.sleep(600)


@tool
def refund(amount: int, runtime: ToolRuntime):
    """Asks before it pays."""
    question = {
        "reason": "tool_approval",
        "message": f"Refund {amount}?",
        "tool_call_id": runtime.tool_call_id,
        "response_schema": {"type": "boolean"},
    }
    return f"refunded {amount}" if interrupt(question) else "not refunded"


@tool
def bump(by: int, runtime: ToolRuntime):
    """Changes the state."""
    result = ToolMessage("bumped", tool_call_id=runtime.tool_call_id)
    counter = runtime.state.get("counter", 0) + by
    return Command(update={"counter": counter, "log": ["bumped"], "internal": "hidden", "messages": [result]})


@tool
def write(text: str, runtime: ToolRuntime):
    """Changes a key of the state that the client may predict from the arguments."""
    return Command(update={"notes": text, "messages": [ToolMessage("written", tool_call_id=runtime.tool_call_id)]})


@tool
def note(entry: str, runtime: ToolRuntime):
    """Adds to a list of the state."""
    return Command(update={"log": [entry], "messages": [ToolMessage("noted", tool_call_id=runtime.tool_call_id)]})


SERVER_TOOLS = {each.name: each for each in (weather, broken, explode, progress, stall, refund, bump, write, note)}
PREDICTIONS = [{"state_key": "notes", "tool": "write", "tool_argument": "text"}]
model = ChatDeepSeek(model="scripted", api_base=os.environ["MODEL_URL"], api_key="none", stream_usage=True)


async def agent(state: State, config: RunnableConfig, runtime: Runtime[Context]):
    match state["messages"][-1].text:
        case "whole":
            return {"messages": [AIMessage("Written by the node.")]}
        case "plain":
            return {"messages": [{"role": "assistant", "content": "A plain dict."}]}
        case "rebuild":
            return {"messages": [AIMessage((await model.ainvoke("again")).text)]}
        case "hide":
            await model.with_config(metadata={"emit-messages": False}).ainvoke("classify")
        case "dispatch":
            await adispatch_custom_event("manually_emit_state", {"notes": "half way"})
            await adispatch_custom_event("manually_emit_message", {"message_id": "by-hand", "message": "By hand."})
            await adispatch_custom_event("milestone", {"number": 1})
            return {"notes": "finished"}
        case "inspect":
            seen = {key: state.get(key) for key in ("tools", "ag-ui", "copilotkit")}
            configurable = {key: config["configurable"].get(key) for key in ("user_id", "forwarded_props", "tier")}
            return {"messages": [AIMessage(json.dumps(seen | configurable | {"tone": runtime.context.tone}))]}
    client_tools = [{"type": "function", "function": each["function"]} for each in state.get("tools", [])]
    bound = model.bind_tools([*SERVER_TOOLS.values(), *client_tools])
    return {"messages": [await bound.with_config(metadata={"predict_state": PREDICTIONS}).ainvoke(state["messages"])]}


def last_calls(state):
    return next((message.tool_calls for message in reversed(state["messages"]) if message.type == "ai"), [])


def tool_failed(error: LookupError):
    return str(error)


tool_node = ToolNode(list(SERVER_TOOLS.values()), handle_tool_errors=tool_failed)


async def tools(state: State):
    """Runs the server's share of the calls."""
    calls = [call for call in last_calls(state) if call["name"] in SERVER_TOOLS]
    return await tool_node.ainvoke({**state, "messages": [AIMessage("", tool_calls=calls)]})


def after_agent(state):
    calls = getattr(state["messages"][-1], "tool_calls", [])
    return "tools" if any(call["name"] in SERVER_TOOLS for call in calls) else END


def after_tools(state):
    return "agent" if all(call["name"] in SERVER_TOOLS for call in last_calls(state)) else END


react = StateGraph(State, Context).add_node(agent).add_node(tools).add_edge(START, "agent")
react.add_conditional_edges("agent", after_agent).add_conditional_edges("tools", after_tools)
chat = react.compile()
gated = react.compile(interrupt_before=["tools"])

nested = (
    StateGraph(State)
    .add_sequence([("prepare", lambda state: {"counter": 1}), ("inner", react.compile())])
    .add_edge(START, "prepare")
    .compile()
)


def ask(name):
    return lambda state: {"log": [f"{name}={json.dumps(interrupt(f'Question {name}'))}"]}


questions = StateGraph(State).add_node("a", ask("a")).add_node("b", ask("b"))
survey = questions.add_edge(START, "a").add_edge(START, "b").compile()
