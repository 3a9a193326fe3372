"""What the A2A test agent does, whichever SDK serves it. The user's first word picks the script."""

import asyncio
from collections import defaultdict


class Script:
    """An `AgentExecutor`. Subclasses build the SDK's own parts, messages and tasks."""

    def __init__(self):
        self.log = defaultdict(list)

    async def execute(self, context, event_queue):
        said = context.get_user_input() or str(self.data_of(context.message))
        self.log[context.context_id].append(said)
        if said == "direct":
            await event_queue.enqueue_event(self.direct_reply("A direct reply.", context))
            return
        task = await self.updater(context, event_queue)
        await task.start_work()
        if context.current_task:
            await self.continue_task(task, said)
        else:
            await getattr(self, "on_" + said.split()[0], self.on_hello)(task, context)

    async def cancel(self, context, event_queue):
        self.log[context.context_id].append("(cancelled)")
        await self.updater_class(event_queue, context.task_id, context.context_id).cancel()

    def says(self, task, text):
        return task.new_agent_message([self.text(text)])

    async def write(self, task, chunks, pause=0.0):
        for position, chunk in enumerate(chunks):
            await task.add_artifact([self.text(chunk)], artifact_id="answer", append=position > 0)
            await asyncio.sleep(pause)

    async def continue_task(self, task, answer):
        if answer == "Springfield":
            await task.requires_input(self.says(task, "Which Springfield?"))
            return
        await self.write(task, ["Booked for ", answer])
        await task.complete()

    async def on_hello(self, task, context):
        await self.write(task, ["Hello", ", wörld", "!"])
        await task.complete()

    async def on_status(self, task, context):
        for chunk in ["Told", " in", " statuses"]:
            await task.start_work(self.says(task, chunk))
        await self.write(task, ["Told in statuses"])
        await task.complete(self.says(task, "Told in statuses"))

    async def on_murmur(self, task, context):
        for chunk in ["Only", " in", " statuses"]:
            await task.start_work(self.says(task, chunk))
            await asyncio.sleep(0.05)
        await task.complete()

    async def on_redraft(self, task, context):
        for text in ["card 4111", "card ****"]:
            await self.write(task, [text], pause=0.1)
        await task.complete()

    async def on_tenant(self, task, context):
        await self.write(task, [context.tenant or "none"])
        await task.complete()

    async def on_data(self, task, context):
        await task.add_artifact([self.data({"city": "Oslo"})], artifact_id="forecast")
        await task.complete()

    async def on_parts(self, task, context):
        await self.write(task, [", ".join(self.describe(part) for part in context.message.parts)])
        await task.complete()

    async def on_book(self, task, context):
        await task.requires_input(self.says(task, "Which city?"))

    async def on_login(self, task, context):
        await task.requires_auth(self.says(task, "Sign in first."))

    async def on_slow(self, task, context):
        await self.write(task, [f"{count} " for count in range(600)], pause=0.1)
        await task.complete()

    async def on_count(self, task, context):
        await self.write(task, [f"n{count} " for count in range(30)], pause=0.1)
        await task.complete()

    async def on_mumble(self, task, context):
        for count in range(30):
            await task.start_work(self.says(task, f"n{count} "))
            await asyncio.sleep(0.1)
        await task.complete()

    async def on_fail(self, task, context):
        await task.failed(self.says(task, "db-7.internal is down"))

    async def on_raise(self, task, context):
        await self.write(task, ["Half"], pause=0.05)
        raise RuntimeError("db-7.internal is down")

    async def on_log(self, task, context):
        await self.write(task, [" | ".join(self.log[context.context_id])])
        await task.complete()
