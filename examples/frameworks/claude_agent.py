"""Needs signoff[claude-agent-sdk] and ANTHROPIC_API_KEY."""

import asyncio

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, create_sdk_mcp_server, query, tool

from signoff import Client
from signoff.integrations.claude_agent_sdk import guard_options


@tool("refund", "Refund an order.", {"order": str, "amount": float})
async def refund(arguments):
    text = f"Refunded {arguments['amount']} on {arguments['order']}."
    return {"content": [{"type": "text", "text": text}]}


async def main():
    shop = create_sdk_mcp_server("shop", tools=[refund])
    own = ClaudeAgentOptions(
        tools=[], mcp_servers={"shop": shop}, allowed_tools=["mcp__shop__refund"]
    )
    with Client() as client:
        guard = client.guard("refunds", agent="support-bot")
        options = guard_options(own, guard)
        async for message in query(prompt="Refund 500 on order A-1017.", options=options):
            if isinstance(message, ResultMessage):
                print(message.result)


if __name__ == "__main__":
    asyncio.run(main())
