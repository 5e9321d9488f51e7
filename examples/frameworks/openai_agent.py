"""Needs signoff[openai-agents] and OPENAI_API_KEY."""

import asyncio

from agents import Agent, Runner, function_tool

from signoff import Client
from signoff.integrations.openai_agents import guard_agent


@function_tool
def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount} on {order}."


async def main(model=None):
    with Client() as client:
        guard = client.guard("refunds", agent="support-bot")
        agent = guard_agent(Agent("Support", model=model, tools=[refund]), guard)
        result = await Runner.run(agent, "Refund 500 on order A-1017.")
        print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main())
