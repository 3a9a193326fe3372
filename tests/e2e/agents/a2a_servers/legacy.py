"""a2a-sdk 0.3 serving the scripted agent, with and without streaming."""

import sys

import uvicorn
from a2a import utils
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, DataPart, Part, TextPart
from script import Script
from starlette.applications import Starlette
from starlette.routing import Mount

PORT = int(sys.argv[1])


class Executor(Script, AgentExecutor):
    updater_class = TaskUpdater

    def text(self, text):
        return Part(root=TextPart(text=text))

    def data(self, data):
        return Part(root=DataPart(data=data))

    def data_of(self, message):
        return utils.get_data_parts(message.parts)

    def describe(self, part):
        return part.root.file.mime_type if part.root.kind == "file" else "text"

    def direct_reply(self, text, context):
        return utils.new_agent_text_message(text, context_id=context.context_id)

    async def updater(self, context, event_queue):
        if not context.current_task:
            await event_queue.enqueue_event(utils.new_task(context.message))
        return TaskUpdater(event_queue, context.task_id, context.context_id)


def agent(streaming):
    card = AgentCard(
        name="scripted",
        description="A scripted agent",
        version="1",
        url=f"http://127.0.0.1:{PORT}/unserved",
        capabilities=AgentCapabilities(streaming=streaming),
        default_input_modes=["text/plain"],
        default_output_modes=["text/plain"],
        skills=[],
    )
    return A2AStarletteApplication(card, DefaultRequestHandler(Executor(), InMemoryTaskStore())).build()


app = Starlette(routes=[Mount("/blocking", agent(streaming=False)), Mount("/", agent(streaming=True))])
uvicorn.run(app, host="127.0.0.1", port=PORT, log_level="warning")
