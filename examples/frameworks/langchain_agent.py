"""Needs signoff[langchain], langchain-anthropic and ANTHROPIC_API_KEY."""

from langchain.agents import create_agent

from signoff import Client
from signoff.integrations.langchain import SignoffMiddleware


def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount} on {order}."


def main(model="anthropic:claude-sonnet-5-6"):
    with Client() as client:
        guard = client.guard("refunds", agent="support-bot")
        agent = create_agent(model, [refund], middleware=[SignoffMiddleware(guard)])
        state = agent.invoke({"messages": ["Refund 500 on order A-1017."]})
        print(state["messages"][-1].text)


if __name__ == "__main__":
    main()
