"""One agent with every kind of tool. The user's last message picks what its model does."""

import os

from fastapi.openapi.models import OAuth2
from google.adk.agents import LlmAgent
from google.adk.auth import AuthConfig, AuthCredential, OAuth2Auth
from google.adk.tools import FunctionTool, LongRunningFunctionTool, ToolContext, request_input
from google.genai import types
from scripted_model import ScriptedModel, call, text


def get_weather(city: str, tool_context: ToolContext) -> dict:
    """Reports the weather, and writes state in every scope."""
    tool_context.state["city"] = city
    tool_context.state["user:home"] = city
    tool_context.state["app:last_city"] = city
    return {"celsius": 21}


def read_state(tool_context: ToolContext) -> dict:
    """Reports the state that the session sees."""
    return {key: tool_context.state.get(key) for key in ["theme", "user:home", "app:plan"]}


def refund(amount: int) -> dict:
    """Pays money back."""
    return {"refunded": amount}


def read_calendar(tool_context: ToolContext) -> dict:
    """Needs the user to sign in."""
    issuer = os.environ["OAUTH_ISSUER"]
    flow = {"authorizationUrl": f"{issuer}/authorize", "tokenUrl": f"{issuer}/token", "scopes": {"read": "Read"}}
    client = AuthCredential(auth_type="oauth2", oauth2=OAuth2Auth(client_id="app", client_secret="app-secret"))
    config = AuthConfig(auth_scheme=OAuth2(flows={"authorizationCode": flow}), raw_auth_credential=client)
    if granted := tool_context.get_auth_response(config):
        return {"token": granted.oauth2.access_token}
    tool_context.request_credential(config)
    return {"pending": True}


def pick_colour(hint: str) -> None:
    """Waits for someone to pick a colour."""


def script(said):
    return {
        "think": [types.Part(text="Six sevens.", thought=True), *text("Forty", "-two")],
        "weather": [*text("Checking."), *call("get_weather", city="Oslo")],
        "state": call("read_state"),
        "refund": call("refund", amount=40),
        "calendar": call("read_calendar"),
        "ask": call("adk_request_input", message="Which city?"),
        "colour": call("pick_colour", hint="warm"),
        "transfer": call("transfer_to_agent", agent_name="specialist"),
        "slow": text(*(f"{count} " for count in range(6000))),
        "blocked": [types.FinishReason.SAFETY],
        "long": [*text("Cut ", "sho"), types.FinishReason.MAX_TOKENS],
        "raise": [*text("Half"), RuntimeError("db-7.internal is down")],
        "card": text("card ", "4111"),
        "log": text(" | ".join(said)),
    }.get(said[-1], text("Hello", ", wörld", "!"))


def redact(callback_context, llm_response):
    """Changes only the final event, which is the one that the session keeps."""
    if not llm_response.partial and llm_response.content and llm_response.content.parts[0].text == "card 4111":
        llm_response.content.parts[0].text = "card ****"


root_agent = LlmAgent(
    name="assistant",
    model=ScriptedModel(script=script),
    after_model_callback=redact,
    tools=[
        get_weather,
        read_state,
        read_calendar,
        FunctionTool(refund, require_confirmation=True),
        LongRunningFunctionTool(pick_colour),
        request_input,
    ],
    sub_agents=[LlmAgent(name="specialist", model=ScriptedModel(script=lambda said: text("Specialist ", "here.")))],
)
