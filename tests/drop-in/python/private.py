"""A graph whose state has keys that are neither input nor output."""

from copilotkit.langgraph import copilotkit_emit_message, copilotkit_emit_state
from langchain_core.runnables import RunnableConfig
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt


class Input(MessagesState):
    order: str


class Output(Input):
    paid: int


class State(Output):
    risk_note: str
    cap: int


async def assess(state: State, config: RunnableConfig):
    findings = {"risk_note": "suspect", "cap": state.get("cap", 100), "paid": 0}
    await copilotkit_emit_message(config, "Checking.")
    await copilotkit_emit_state(config, findings)
    return findings


def pay(state: State):
    return {"paid": state["paid"] + min(interrupt("How much?"), state["cap"])}


steps = StateGraph(State, input_schema=Input, output_schema=Output).add_sequence([assess, pay])
graph = steps.add_edge(START, "assess").compile()
