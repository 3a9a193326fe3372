"""The model and the tools that the graphs share."""

import os

from langchain_core.tools import tool
from langchain_deepseek import ChatDeepSeek

model = ChatDeepSeek(model="whole-calls", api_base=os.environ["MODEL_URL"], api_key="none")


@tool
def weather(city: str):
    """Reports the weather."""
    return {"city": city, "celsius": 21}


@tool
def refund(amount: int):
    """Pays money back."""
    return f"refunded {amount}"


@tool
def contact():
    """Looks up whom to write to."""
    return "Write to carol@example.com"
