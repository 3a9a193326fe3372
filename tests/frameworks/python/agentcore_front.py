"""Stands in for AWS before an AgentCore container. It hands out keys, and has botocore check each signature."""

import re

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse

KEYS = {"AccessKeyId": "ASIASTANDIN", "SecretAccessKey": "stand-in", "Token": "session+/="}
SESSION = "x-amzn-bedrock-agentcore-runtime-session-id"


def is_signed(request, body):
    given = re.fullmatch(r"AWS4-HMAC-SHA256 .*SignedHeaders=(\S+), Signature=(\w+)", request.headers["authorization"])
    names = given[1].split(";")
    if any(name.startswith("x-amz") and name not in names for name in request.headers):
        return False
    url = f"http://{request.headers['host']}{request.scope['raw_path'].decode()}?{request.url.query}"
    again = AWSRequest(request.method, url, {name: request.headers[name] for name in names}, body)
    again.context["timestamp"] = request.headers["x-amz-date"]
    signer = SigV4Auth(Credentials(*KEYS.values()), "bedrock-agentcore", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(again, signer.canonical_request(again)), again)
    return signature == given[2] and request.headers.get("x-amz-security-token") == KEYS["Token"]


def before(container):
    sessions = []

    def own_answer(request, body):
        if request.url.path.endswith("/credentials"):
            return JSONResponse({**KEYS, "Expiration": "2999-01-01T00:00:00Z"})
        if request.url.path.endswith("/last-session"):
            return PlainTextResponse(sessions[-1])
        if "authorization" not in request.headers or not is_signed(request, body):
            return JSONResponse({"message": "The signature does not match."}, 403)
        if SESSION in request.headers:
            sessions.append(request.headers[SESSION])
            if not re.fullmatch(r"[\w-]{33,100}", sessions[-1]):
                return JSONResponse({"message": "The session id is not valid."}, 403)
        return None

    async def front(scope, receive, send):
        request = Request(scope, receive)
        body = await request.body()
        if answer := own_answer(request, body):
            return await answer(scope, receive, send)
        unread = [{"type": "http.request", "body": body}]

        async def receive_again():
            return unread.pop() if unread else await receive()

        await container({**scope, "root_path": "", "path": "/invocations"}, receive_again, send)

    return front
