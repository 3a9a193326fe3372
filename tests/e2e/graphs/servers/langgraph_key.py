"""Makes the server ask for a key the way a LangGraph deployment does."""

from langgraph_sdk import Auth

auth = Auth()


@auth.authenticate
async def authenticate(headers):
    if headers.get(b"x-api-key") != b"deployment-key":
        raise Auth.exceptions.HTTPException(status_code=401, detail="wrong key")
    return "gateway"
