"""A workflow whose last node is a function. The user's message picks what that returns."""

from google.adk import Workflow
from google.adk.agents import LlmAgent
from scripted_model import ScriptedModel, text


def tidy(node_input: str):
    return node_input.strip()


def total(node_input: str):
    return {"total": 12} if "data" in node_input else "The total is 12."


clerk = LlmAgent(name="clerk", model=ScriptedModel(script=lambda said: text("Counting ", said[-1])))
root_agent = Workflow(name="flow", edges=[("START", tidy, clerk, total)])
