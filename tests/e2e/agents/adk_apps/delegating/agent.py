"""An agent that hands a task to another, and goes on with its result."""

from google.adk.agents import LlmAgent
from scripted_model import ScriptedModel, call, text


def work(said):
    if "ask" in said[-1]:
        return text("Which shelf?")
    return call("finish_task", result="12 in stock")


worker = LlmAgent(name="worker", mode="task", model=ScriptedModel(script=work))
model = ScriptedModel(script=lambda said: call("worker", request=said[-1]))
root_agent = LlmAgent(name="delegating", model=model, sub_agents=[worker])
