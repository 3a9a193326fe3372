"""A model for ADK agents that plays Gemini-shaped chunks through ADK's own stream aggregator."""

import asyncio
import json
from collections.abc import Callable

from google.adk.models.base_llm import BaseLlm
from google.adk.utils.streaming_utils import StreamingResponseAggregator
from google.genai import types

USAGE = types.GenerateContentResponseUsageMetadata(prompt_token_count=10, candidates_token_count=3)


def text(*chunks):
    return [types.Part(text=chunk) for chunk in chunks]


def call(name, **args):
    return [types.Part(function_call=types.FunctionCall(name=name, args=args))]


class ScriptedModel(BaseLlm):
    """`script` maps what the user has said to parts, which may end in a finish reason or an exception."""

    model: str = "scripted"
    script: Callable
    pause: float = 0.01

    async def generate_content_async(self, llm_request, stream=False):
        steps = self.steps(llm_request.contents)
        finish = steps.pop() if isinstance(steps[-1], types.FinishReason) else types.FinishReason.STOP
        aggregator = StreamingResponseAggregator()
        for position, part in enumerate(steps or [None], start=1):
            if isinstance(part, Exception):
                raise part
            last = position >= len(steps)
            candidate = types.Candidate(
                content=part and types.Content(role="model", parts=[part]), finish_reason=finish if last else None
            )
            chunk = types.GenerateContentResponse(
                candidates=[candidate], model_version=self.model, usage_metadata=USAGE if last else None
            )
            async for response in aggregator.process_response(chunk):
                yield response
            await asyncio.sleep(self.pause)
        if closing := aggregator.close():
            yield closing

    def steps(self, contents):
        results = [part.function_response.response for part in contents[-1].parts if part.function_response]
        if results:
            return text("The tool said ", json.dumps(results, sort_keys=True))
        said = [part for content in contents if content.role == "user" for part in content.parts]
        return self.script([part.text or part.inline_data.mime_type for part in said if part.text or part.inline_data])
