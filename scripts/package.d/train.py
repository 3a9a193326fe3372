"""Holds ordinary conversations with a gateway, so that a build which counts what it runs learns what is hot.

Usage: train.py GATEWAY
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from http.server import ThreadingHTTPServer
from pathlib import Path
from uuid import uuid4

from upstream import SCHEMA, Json, Upstream

AGENTS = """
[server]
listen = "127.0.0.1:0"
admin_listen = "127.0.0.1:0"
[mcp.records]
url = "UPSTREAM/mcp"
[guards.private]
patterns = ['sk-[A-Za-z0-9]{20,}', '[0-9]{16}']
[agents]
chat = { kind = "openai-chat", url = "UPSTREAM/v1", model = "model" }
tools = { kind = "openai-chat", url = "UPSTREAM/v1", model = "model", mcp = ["records"] }
guarded = { kind = "openai-chat", url = "UPSTREAM/v1", model = "model", guards = ["private"] }
responses = { kind = "openai-responses", url = "UPSTREAM/v1", model = "model" }
anthropic = { kind = "anthropic", url = "UPSTREAM/v1", model = "model" }
ag-ui = { kind = "ag-ui", url = "UPSTREAM/ag-ui" }
graph = { kind = "langgraph", url = "UPSTREAM", graph = "agent" }
"""
SIGN_IN = """
[auth.jwt]
secret_env = "JWT_SECRET"
[limits]
runs_per_minute = 1_000_000
burst = 100_000
concurrent_runs = 100
tokens_per_day = 1_000_000_000
"""
NAMES = ["chat", "chat", "tools", "guarded", "responses", "anthropic", "ag-ui", "graph"]
# The turns of each conversation. Many threads have only one.
LENGTHS = [1] * 40 + [3] * 6 + [25]


def converse(address: str, headers: dict[str, str], agent: str, turns: int) -> None:
    connection = HTTPConnection(address, timeout=60)
    messages: list[Json] = []
    body: Json = {"threadId": str(uuid4()), "messages": messages, "state": {}, "tools": [], "context": []}
    if turns > 1:
        body["state"] = {"items": [{"id": nth, "title": "A thing to do", "done": False} for nth in range(turns * 20)]}
        body["tools"] = [{"name": "show", "description": "Shows records.", "parameters": SCHEMA}]
    for turn in range(turns):
        messages.append({"id": str(uuid4()), "role": "user", "content": "Where is my order? " * (1 + turn)})
        sent = json.dumps({**body, "runId": str(uuid4()), "protocolVersion": "1.0"}, separators=(",", ":"))
        connection.request("POST", f"/v1/ag-ui/{agent}", sent, {"content-type": "application/json", **headers})
        stream = connection.getresponse().read().decode()
        events = [json.loads(line[5:]) for line in stream.split("\n") if line.startswith("data:")]
        if not events or events[-1]["type"] != "RUN_FINISHED":
            raise SystemExit(f"a run of {agent} failed: {stream[-500:]}")
        said = [event for event in events if event["type"] == "TEXT_MESSAGE_CONTENT"]
        text = "".join(event["delta"] for event in said)
        messages.append({"id": said[0]["messageId"], "role": "assistant", "content": text})
    connection.close()


def train(program: str, config: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "gateway.toml").write_text(config)
        environment = {"JWT_SECRET": uuid4().hex * 2, "LLVM_PROFILE_FILE": os.environ["LLVM_PROFILE_FILE"]}
        headers = {}
        if SIGN_IN in config:
            token = subprocess.check_output([program, "token", "--sub", "user"], cwd=folder, env=environment, text=True)
            headers["authorization"] = f"Bearer {token.strip()}"
        log = Path(folder, "log")
        with log.open("w") as stderr:
            gateway = subprocess.Popen(
                [program], cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True
            )
        try:
            first_line = next(iter(gateway.stdout or []), "")
            if "http://" not in first_line:
                raise SystemExit(f"the gateway did not start: {log.read_text()}")
            address = first_line.split("http://")[1].split()[0]
            with ThreadPoolExecutor(16) as pool:
                plans = [(agent, turns) for turns in LENGTHS for agent in NAMES]
                list(pool.map(lambda plan: converse(address, headers, *plan), plans))
        finally:
            # It writes its counts as it exits.
            gateway.terminate()
            gateway.wait()


class Server(ThreadingHTTPServer):
    request_queue_size = 64


def main() -> None:
    upstream = Server(("127.0.0.1", 0), Upstream)
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    config = AGENTS.replace("UPSTREAM", f"http://127.0.0.1:{upstream.server_port}")
    for sign_in in ["", SIGN_IN]:
        train(os.path.abspath(sys.argv[1]), config + sign_in)


if __name__ == "__main__":
    main()
