"""The usual kinds of runnable, over a model that says what it was sent."""

import asyncio

from fastapi import FastAPI
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk
from langchain_core.output_parsers import StrOutputParser
from langchain_core.outputs import ChatGenerationChunk
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough
from langchain_core.runnables.history import RunnableWithMessageHistory
from langserve import add_routes


class Echo(BaseChatModel):
    @property
    def _llm_type(self):
        return "echo"

    def _generate(self, *args, **kwargs):
        raise NotImplementedError

    def _stream(self, messages, *args, **kwargs):
        for word in ["Heard", *(f" [{message.content}]" for message in messages)]:
            if word == " [fail]":
                raise RuntimeError("db password hunter2")
            yield ChatGenerationChunk(message=AIMessageChunk(word))

    async def _astream(self, messages, *args, **kwargs):
        for chunk in self._stream(messages):
            yield chunk
            if messages[-1].content == "hang":
                await asyncio.Event().wait()


sessions = {}
chain = ChatPromptTemplate([("human", "{question}")]) | Echo() | StrOutputParser()
retrieval = RunnablePassthrough.assign(context=lambda _: ["a page"]).assign(answer=chain)
remembering = RunnableWithMessageHistory(
    ChatPromptTemplate([("placeholder", "{history}"), ("human", "{question}")]) | Echo(),
    lambda session_id: sessions.setdefault(session_id, InMemoryChatMessageHistory()),
    input_messages_key="question",
    history_messages_key="history",
)

app = FastAPI()
add_routes(app, Echo(), path="/model")
add_routes(app, chain, path="/chain")
add_routes(app, remembering, path="/remembering")
add_routes(app, retrieval, path="/retrieval", input_type=dict)
