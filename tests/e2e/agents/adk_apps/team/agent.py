"""Two agents that write at the same time."""

from google.adk.agents import LlmAgent, ParallelAgent
from scripted_model import ScriptedModel, text


def counter(name):
    model = ScriptedModel(script=lambda said: text(*(f"{name}{count} " for count in range(4))))
    return LlmAgent(name=name, model=model, output_key=name)


root_agent = ParallelAgent(name="team", sub_agents=[counter("left"), counter("right")])
