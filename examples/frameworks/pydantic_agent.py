"""Needs signoff[pydantic-ai] and ANTHROPIC_API_KEY."""

import asyncio

from pydantic_ai import Agent

from signoff import Client
from signoff.integrations.pydantic_ai import SignoffCapability


def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount} on {order}."


async def main(model="anthropic:claude-sonnet-5-6"):
    with Client() as client:
        guard = client.guard("refunds", agent="support-bot")
        agent = Agent(model, tools=[refund], capabilities=[SignoffCapability(guard)])
        result = await agent.run("Refund 500 on order A-1017.")
        print(result.output)


if __name__ == "__main__":
    asyncio.run(main())
