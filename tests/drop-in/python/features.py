"""One graph for each thing that a page can do with LangGraph, written by the conventions of its AG-UI integration."""

import operator
from typing import Annotated
from uuid import uuid4

from common import model, weather
from langchain_core.callbacks import adispatch_custom_event
from langchain_core.messages import AIMessage, RemoveMessage
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel


class State(MessagesState):
    tools: list


def in_a_row(state, *nodes, **options):
    graph = StateGraph(state).add_sequence(nodes)
    return graph.add_edge(START, nodes[0].__name__).compile(**options)


def result(call, text):
    return {"role": "tool", "tool_call_id": call["id"], "content": text}


async def reply(state: State):
    return {"messages": await model.bind_tools([weather, *state.get("tools", [])]).ainvoke(state["messages"])}


plain = in_a_row(State, reply)

react = StateGraph(State).add_node(reply).add_node("tools", ToolNode([weather])).add_edge(START, "reply")
react.add_conditional_edges("reply", tools_condition).add_edge("tools", "reply")
gated = react.compile(interrupt_before=["tools"])


class Steps(State):
    steps: list


async def work(state: Steps):
    """Reports each step while the node is still running."""
    steps = []
    for name in ("dig", "plant", "water"):
        steps = [*steps, name]
        await adispatch_custom_event("manually_emit_state", {**state, "steps": steps})
    return {"steps": steps, "messages": await model.ainvoke("done")}


progress = in_a_row(Steps, work)


def propose(state: Steps):
    return {"steps": ["pack", "fly"]}


async def confirm(state: Steps):
    choice = interrupt({"steps": state["steps"]})
    return {"messages": await model.ainvoke(choice)}


planner = in_a_row(Steps, propose, confirm)


class Document(State):
    document: str


async def write(state: Document):
    """Streams the document as a tool's argument, then has the page confirm it with a call that no model made."""
    if state["messages"][-1].type == "tool":
        return {"messages": await model.ainvoke(state["messages"])}
    predictions = [{"state_key": "document", "tool": "write_document", "tool_argument": "text"}]
    response = await model.with_config(metadata={"predict_state": predictions}).ainvoke(state["messages"])
    [call] = response.tool_calls
    ask = {"id": str(uuid4()), "function": {"name": "confirm", "arguments": "{}"}}
    asking = {"role": "assistant", "content": "", "tool_calls": [ask]}
    messages = [*state["messages"], response, result(call, "written"), asking]
    return Command(goto=END, update={"document": call["args"]["text"], "messages": messages})


editor = in_a_row(Document, write)


class Basket(State):
    owner: str
    items: Annotated[list, operator.add]


async def add_item(state: Basket):
    item = {"name": state["messages"][-1].text, "price": 2.0}
    return {"items": [item], "messages": await model.ainvoke(state["owner"])}


basket = in_a_row(Basket, add_item)


class Trip(State):
    booked: Annotated[dict, operator.or_]


class Route(BaseModel):
    to: str


def booking(thing):
    def book(state: Trip):
        choice = interrupt({"message": f"Which {thing}?"})
        said = {"role": "assistant", "content": f"Booked the {choice} {thing}."}
        return {"booked": {thing: choice}, "messages": [*state["messages"], said]}

    return in_a_row(Trip, book)


async def supervise(state: Trip):
    """Routes with a model call that never enters the messages."""
    wanted = next((thing for thing in ("flight", "hotel") if thing not in state["booked"]), END)
    router = model.with_structured_output(Route, method="function_calling")
    return Command(goto=(await router.ainvoke(f'call Route {{"to":"{wanted}"}}')).to)


trip = StateGraph(Trip).add_node(supervise).add_edge(START, "supervise")
for name in ("flight", "hotel"):
    trip.add_node(name, booking(name)).add_edge(name, "supervise")
trip = trip.compile()


def moderate(state: State):
    """Replaces a reply under its id, or removes it and says something else."""
    last = state["messages"][-1]
    if "4111" in last.text:
        return {"messages": AIMessage(last.text.replace("4111", "****"), id=last.id)}
    return {"messages": [RemoveMessage(id=last.id), AIMessage("I cannot say that.")]}


moderated = in_a_row(State, reply, moderate)
