"""LangChain's `create_agent`, with stock middleware."""

from common import contact, model, refund, weather
from copilotkit import CopilotKitMiddleware, CopilotKitState
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    ToolCallLimitMiddleware,
)

chat = create_agent(model, [weather], middleware=[CopilotKitMiddleware()], state_schema=CopilotKitState)

approval = create_agent(model, [refund], middleware=[HumanInTheLoopMiddleware({"refund": True})])

per_call = HumanInTheLoopMiddleware({"refund": True}, interrupt_mode="per_call")
approval_per_call = create_agent(model, [refund], middleware=[per_call])

# After the model, the last middleware runs first.
yes_or_no = HumanInTheLoopMiddleware({"refund": {"allowed_decisions": ["approve", "reject"]}})
limited = create_agent(model, [refund], middleware=[ToolCallLimitMiddleware(thread_limit=1), yes_or_no])

redacting = create_agent(
    model, [contact], middleware=[PIIMiddleware("email", apply_to_output=True, apply_to_tool_results=True)]
)

# The model only has to echo "so": `:.0` cuts the messages out of the prompt.
PROMPT = "{messages:.0}so"
summary = SummarizationMiddleware(model, trigger=("messages", 4), keep=("messages", 1), summary_prompt=PROMPT)
summarising = create_agent(model, [], middleware=[summary])
