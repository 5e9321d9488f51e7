"""An OpenAI agent, around a model that repeats its tool's result."""

import asyncio

from agents import Agent, RunContextWrapper, Runner, RunState, function_tool, set_tracing_disabled
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from signoff.integrations.openai_agents import guard_agent

set_tracing_disabled(True)


def model(arguments):
    def reply(call):
        last = call.input[-1]
        if last.get("type") == "function_call_output":
            return [assistant_message(str(last["output"]))]
        return [function_call("refund", arguments, call_id="call_1")]

    return ScriptedModel([ModelStep.respond(reply) for _ in range(2)])


def run(agent, given="Go."):
    return asyncio.run(Runner.run(agent, given))


class Driver:
    def __init__(self, shop, guard, **choice):
        self.shop, self.guard, self.choice = shop, guard, choice

    def build(self, arguments, **options):
        @function_tool(**options)
        async def refund(
            context: RunContextWrapper, order: str, amount: float, method: str = "card"
        ) -> str:
            """Refund an order."""
            return self.shop.refund(order, amount, method)

        agent = Agent("Support", model=model(arguments), tools=[refund])
        return guard_agent(agent, self.guard, **self.choice)

    def run(self, **arguments):
        return run(self.build(arguments)).final_output

    def pause(self, **arguments):
        saved = run(self.build(arguments, needs_approval=True)).to_state().to_string()

        def resume():
            agent = self.build(arguments, needs_approval=True)
            state = asyncio.run(RunState.from_string(agent, saved))
            state.approve(*state.get_interruptions())
            return run(agent, state).final_output

        return resume
