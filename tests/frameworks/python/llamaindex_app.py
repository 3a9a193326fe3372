"""LlamaIndex's AG-UI workflow router."""

import os

from fastapi import FastAPI
from llama_index.core.workflow import Context
from llama_index.llms.openai_like import OpenAILike
from llama_index.protocols.ag_ui.router import get_ag_ui_workflow_router


async def weather(city: str) -> str:
    """The weather in a city."""
    return f"sunny in {city}"


async def remember(ctx: Context, note: str) -> str:
    """Keeps a note in the shared state."""
    await ctx.store.set("state", {**await ctx.store.get("state", default={}), "note": note})
    return "kept"


llm = OpenAILike(
    model="whole-calls",
    api_base=os.environ["MODEL_URL"],
    api_key="none",
    is_chat_model=True,
    is_function_calling_model=True,
)
app = FastAPI()
app.include_router(get_ag_ui_workflow_router(llm=llm, backend_tools=[weather, remember]))
