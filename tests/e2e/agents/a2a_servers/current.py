"""a2a-sdk 1.x serving the scripted agent several times over, each under a card of its own."""

import sys

import uvicorn
from a2a import helpers
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, AgentSkill
from script import Script
from starlette.applications import Starlette
from starlette.routing import Mount

PORT = int(sys.argv[1])


class Executor(Script, AgentExecutor):
    updater_class = TaskUpdater
    text = staticmethod(helpers.new_text_part)
    data = staticmethod(helpers.new_data_part)

    def data_of(self, message):
        return helpers.get_data_parts(message.parts)

    def describe(self, part):
        return part.media_type or "text"

    def direct_reply(self, text, context):
        return helpers.new_text_message(text, context_id=context.context_id)

    async def updater(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(helpers.new_task_from_user_message(context.message))
        return TaskUpdater(event_queue, context.task_id, context.context_id)


def agent(path, binding, version, streaming):
    # The card names a path that is not served: the gateway must keep to the configured one.
    url = f"http://127.0.0.1:{PORT}/unserved"
    tenant = "acme" if version == "1.0" else ""
    interface = AgentInterface(url=url, protocol_binding=binding, protocol_version=version, tenant=tenant)
    card = AgentCard(
        name="scripted",
        description="A scripted agent",
        version="1",
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[AgentSkill(id="script", name="script", description="Plays a script", tags=["test"])],
        supported_interfaces=[interface],
        capabilities=AgentCapabilities(streaming=streaming),
    )
    handler = DefaultRequestHandler(Executor(), InMemoryTaskStore(), card)
    if binding == "JSONRPC":
        calls = create_jsonrpc_routes(handler, "/", enable_v0_3_compat=version == "0.3")
    else:
        calls = create_rest_routes(handler)
    return Mount(path, routes=[*create_agent_card_routes(card), *calls])


app = Starlette(
    routes=[
        agent("/streaming", "JSONRPC", "1.0", streaming=True),
        agent("/blocking", "JSONRPC", "1.0", streaming=False),
        agent("/compat", "JSONRPC", "0.3", streaming=True),
        agent("/rest", "HTTP+JSON", "1.0", streaming=True),
    ]
)
uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
