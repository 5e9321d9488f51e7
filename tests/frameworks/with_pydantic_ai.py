"""A Pydantic AI agent, around a model that repeats its tool's result."""

import asyncio

from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults, RunContext, Tool
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from signoff.integrations.pydantic_ai import SignoffCapability


def model(arguments):
    def reply(messages, _):
        last = messages[-1].parts[-1]
        if last.part_kind == "user-prompt":
            return ModelResponse([ToolCallPart("refund", arguments, "call_1")])
        return ModelResponse([TextPart(str(last.content))])

    return FunctionModel(reply)


def run(agent, *prompt, **options):
    return asyncio.run(agent.run(*prompt, **options))


class Driver:
    def __init__(self, shop, guard, **choice):
        self.shop, self.guard, self.choice = shop, guard, choice

    def build(self, arguments, **options):
        def refund(context: RunContext, order: str, amount: float, method: str = "card") -> str:
            """Refund an order."""
            return self.shop.refund(order, amount, method)

        return Agent(
            model(arguments),
            tools=[Tool(refund, **options)],
            output_type=[str, DeferredToolRequests],
            capabilities=[SignoffCapability(self.guard, **self.choice)],
        )

    def run(self, **arguments):
        return run(self.build(arguments), "Go.", conversation_id="ticket-881").output

    def pause(self, **arguments):
        saved = run(self.build(arguments, requires_approval=True), "Go.").all_messages_json()
        return lambda answer=True: (
            run(
                self.build(arguments, requires_approval=True),
                message_history=ModelMessagesTypeAdapter.validate_json(saved),
                deferred_tool_results=DeferredToolResults(approvals={"call_1": answer}),
            ).output
        )
