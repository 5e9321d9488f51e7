"""A support agent whose every step is governed by the workers.

    signoff init && signoff up          # in one terminal
    python examples/support_agent.py    # in another, in the same folder

It needs ANTHROPIC_API_KEY. Answer its questions in Slack, or with `signoff approve` and `deny`.
"""

from decimal import Decimal

from signoff import Agent, AnthropicClient, Client

TICKET = "Ticket 881: the lamp in order A-1017 came with a cracked shade. Make it right."
ORDERS = {"A-1017": {"item": "floor lamp", "total": Decimal("480.00"), "email": "kim@example.com"}}


def look_up_order(order: str) -> dict:
    """Fetch an order's item, total and customer."""
    return ORDERS[order]


def ship_replacement(order: str, express: bool = False) -> str:
    """Send the same item again."""
    print(f"shipped a replacement for {order}")
    return "shipped by air" if express else "shipped by road"


def refund(order: str, amount: Decimal) -> dict:
    """Pay money back to the customer.

    Args:
        order: The order's id.
        amount: In dollars, at most the order's total.
    """
    if amount > ORDERS[order]["total"]:
        raise ValueError("that is more than the customer paid")
    print(f"refunded {amount} on {order}")
    return {"refunded": amount}


def main() -> None:
    with Client() as client:
        agent = Agent(
            planner=AnthropicClient(),
            policy=client.policy("refunds"),
            tools=[look_up_order, ship_replacement, refund],
            name="support-bot",
            max_iterations=10,
        )
        result = agent.run(TICKET)
    for step in result.steps:
        print(f"{step.status:9} {step.action.name if step.action else ''} {step.reason}".strip())
    print(result.output if result.done else f"It stopped: {result.stop_reason}")
    raise SystemExit(0 if result.done else 1)


if __name__ == "__main__":
    main()
