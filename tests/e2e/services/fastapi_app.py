"""Endpoints as people write them, one for each form of reply. The question is the script."""

import asyncio
import json

from fastapi import FastAPI, HTTPException
from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from sse_starlette import EventSourceResponse

SECRET = "db password hunter2"

app = FastAPI()
streaming = set()


class Question(BaseModel):
    question: str


class Conversation(BaseModel):
    messages: list[dict[str, str]]
    city: str | None = None


async def words(question):
    yield "You"
    if question == "crash":
        # Lets the first word leave before the connection is dropped.
        await asyncio.sleep(0.1)
        raise RuntimeError(SECRET)
    if question == "hang":
        streaming.add(asyncio.current_task())
        try:
            await asyncio.Event().wait()
        finally:
            streaming.remove(asyncio.current_task())
    for word in [" said", " ", question]:
        yield word


def admit(question):
    if question == "refuse":
        raise HTTPException(429, SECRET)


@app.get("/streaming")
def count_streams():
    return len(streaming)


@app.post("/json")
async def one_value(body: Question):
    admit(body.question)
    return {"answer": "".join([word async for word in words(body.question)])}


@app.get("/text")
def raw_text(q: str):
    admit(q)
    return StreamingResponse(words(q), media_type="text/plain")


@app.post("/sse")
def events(body: Question):
    admit(body.question)
    return EventSourceResponse(words(body.question))


@app.post("/ndjson")
def lines(body: Question):
    admit(body.question)
    return StreamingResponse(
        (json.dumps({"token": word}) + "\n" async for word in words(body.question)), media_type="application/x-ndjson"
    )


@app.post("/agent")
def agent(body: Conversation):
    script = body.messages[-1]["content"]

    def event(name, /, **data):
        return f"event: {name}\ndata: {json.dumps(data)}\n\n"

    def run():
        yield event("node", name="research")
        yield event("thought", text="Look it up.")
        yield event("tool", name="weather", input={"city": body.city})
        yield event("tool_done", name="weather", output="4 C")
        yield event("node", name="answer")
        yield event("state", values={"turns": len(body.messages)})
        yield event("draft", text="It is")
        if script == "fail":
            yield event("failure", reason=SECRET)
        yield event("draft", text="It is 4 C.")
        if script != "stop short":
            yield event("done", tokens={"in": 9, "out": 3})

    return StreamingResponse(run(), media_type="text/event-stream")
