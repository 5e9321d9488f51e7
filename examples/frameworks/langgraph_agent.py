"""Needs signoff[langchain], langchain-anthropic and ANTHROPIC_API_KEY."""

from langchain.chat_models import init_chat_model
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from signoff import Client
from signoff.integrations.langchain import SignoffToolNode


def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return f"Refunded {amount} on {order}."


def main(model=None):
    model = (model or init_chat_model("anthropic:claude-sonnet-5-6")).bind_tools([refund])
    with Client() as client:
        guard = client.guard("refunds", agent="support-bot")
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", SignoffToolNode([refund], guard))
        graph.add_edge(START, "model").add_edge("tools", "model")
        graph.add_conditional_edges("model", tools_condition)
        state = graph.compile().invoke({"messages": ["Refund 500 on order A-1017."]})
        print(state["messages"][-1].text)


if __name__ == "__main__":
    main()
