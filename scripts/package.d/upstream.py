"""An upstream that answers in the forms of the most used kinds, and an MCP server."""

import json
import random
import time
from collections.abc import Callable, Iterator
from http.server import BaseHTTPRequestHandler
from typing import Any
from uuid import uuid4

Json = dict[str, Any]

WORDS = [" the", " order", " is", " on", " its", " way", ",", ".", "\n\n", ' "soon"', " 42", " café", " **note**"]
SCHEMA = {"type": "object", "properties": {"query": {"type": "string", "description": "What to look for."}}}
TOOLS = [{"name": f"find_{nth}", "description": "Finds records.", "inputSchema": SCHEMA} for nth in range(20)]


def frame(data: object, event: str = "") -> str:
    name = f"event: {event}\n" if event else ""
    return f"{name}data: {json.dumps(data, separators=(',', ':'), ensure_ascii=False)}\n\n"


def typed(kind: str, **members: object) -> str:
    return frame({"type": kind, **members}, kind)


def chat(tokens: list[str]) -> Iterator[str]:
    envelope = {"id": str(uuid4()), "object": "chat.completion.chunk", "created": 1, "model": "model"}
    deltas = [{"role": "assistant", "content": ""}, *({"content": token} for token in tokens), {}]
    for delta in deltas:
        yield frame({**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": None if delta else "stop"}]})
    yield frame({**envelope, "choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": len(tokens)}})
    yield "data: [DONE]\n\n"


def responses(tokens: list[str]) -> Iterator[str]:
    item = {"id": str(uuid4()), "type": "message", "role": "assistant"}
    yield typed("response.output_item.added", output_index=0, item={**item, "content": []})
    for token in tokens:
        yield typed("response.output_text.delta", item_id=item["id"], output_index=0, content_index=0, delta=token)
    whole = {**item, "content": [{"type": "output_text", "text": "".join(tokens)}]}
    yield typed("response.output_item.done", output_index=0, item=whole)
    usage = {"input_tokens": 9, "output_tokens": len(tokens)}
    yield typed("response.completed", response={"status": "completed", "output": [whole], "usage": usage})


def anthropic(tokens: list[str]) -> Iterator[str]:
    yield typed("message_start", message={"id": str(uuid4()), "role": "assistant", "usage": {"input_tokens": 9}})
    yield typed("content_block_start", index=0, content_block={"type": "text", "text": ""})
    for token in tokens:
        yield typed("content_block_delta", index=0, delta={"type": "text_delta", "text": token})
    yield typed("content_block_stop", index=0)
    yield typed("message_delta", delta={"stop_reason": "end_turn"}, usage={"output_tokens": len(tokens)})
    yield typed("message_stop")


def ag_ui(tokens: list[str]) -> Iterator[str]:
    message = {"messageId": str(uuid4())}
    yield frame({"type": "RUN_STARTED"})
    yield frame({"type": "TEXT_MESSAGE_START", **message, "role": "assistant"})
    for token in tokens:
        yield frame({"type": "TEXT_MESSAGE_CONTENT", **message, "delta": token})
    yield frame({"type": "TEXT_MESSAGE_END", **message})
    yield frame({"type": "STATE_DELTA", "delta": [{"op": "add", "path": "/tokens", "value": len(tokens)}]})
    yield frame({"type": "RUN_FINISHED"})


def langgraph(tokens: list[str]) -> Iterator[str]:
    message = {"id": str(uuid4()), "additional_kwargs": {}, "response_metadata": {}, "tool_calls": []}
    metadata = {"langgraph_node": "agent", "langgraph_step": 1, "langgraph_checkpoint_ns": f"agent:{uuid4()}"}
    yield frame({"run_id": str(uuid4()), "attempt": 1}, "metadata")
    for token in tokens:
        yield frame([{"content": token, "type": "AIMessageChunk", **message}, metadata], "messages")
    values = {"messages": [{"content": "".join(tokens), "type": "ai", **message}]}
    yield frame({"agent": values}, "updates")
    yield frame(values, "values")


STREAMS: dict[str, Callable[[list[str]], Iterator[str]]] = {
    "completions": chat,
    "responses": responses,
    "messages": anthropic,
    "ag-ui": ag_ui,
    "stream": langgraph,
}


def mcp(request: Json) -> Json:
    discovery = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}
    result: Json = {"tools": TOOLS} if request["method"] == "tools/list" else discovery
    return {"jsonrpc": "2.0", "id": request["id"], "result": {**result, "resultType": "complete", "ttlMs": 500}}


class Upstream(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        route = self.path.rsplit("/", 1)[-1]
        if route in STREAMS:
            self.stream(STREAMS[route](random.choices(WORDS, k=random.choice([5, 5, 30, 300]))))
        elif route == "mcp":
            self.answer(200, mcp(json.loads(body)))
        else:
            self.answer(403, {})

    def do_GET(self) -> None:
        if "/runs/" in self.path:
            self.answer(200, {"status": "success"})
        else:
            self.answer(404, {"detail": "Not found"})

    def answer(self, status: int, body: Json) -> None:
        encoded = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def stream(self, frames: Iterator[str]) -> None:
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        # At a model's pace each token is a read and a write of its own.
        pause = random.choice([0, 0.003])
        for chunk in map(str.encode, frames):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            time.sleep(pause)
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: object) -> None:
        pass
