"""LangChain's agent and a plain LangGraph, around a model that repeats its tool's result."""

import asyncio
import threading
from typing import Annotated

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolRuntime, tools_condition

from signoff.integrations.langchain import SignoffMiddleware, SignoffToolNode

THREAD = {"configurable": {"thread_id": "ticket-881"}}
# LangChain hides a warning while it builds a tool, in a way that is not safe among threads.
_BUILDING = threading.Lock()


class Model(BaseChatModel):
    arguments: dict
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        if isinstance(messages[-1], ToolMessage):
            reply = AIMessage(messages[-1].content)
        else:
            call = {"name": "refund", "args": self.arguments, "id": "call_1"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def model(arguments):
    return Model(arguments=arguments)


class Driver:
    def __init__(self, shop, guard, *, graph=False, sync=True, **choice):
        def refund(
            order: str,
            amount: float,
            state: Annotated[dict, InjectedState],
            runtime: ToolRuntime,
            method: str = "card",
        ) -> str:
            """Refund an order."""
            assert state["messages"]
            assert runtime.tool_call_id == "call_1"
            return shop.refund(order, amount, method)

        self.tools, self.guard, self.choice = [refund], guard, choice
        self.graph, self.sync, self.saver = graph, sync, InMemorySaver()

    def _build(self, arguments, **options):
        options["checkpointer"] = self.saver
        if not self.graph:
            middleware = [SignoffMiddleware(self.guard, **self.choice)]
            return create_agent(model(arguments), self.tools, middleware=middleware, **options)
        graph = StateGraph(MessagesState)
        graph.add_node("model", lambda s: {"messages": [model(arguments).invoke(s["messages"])]})
        node = SignoffToolNode(self.tools, self.guard, handle_tool_errors=True, **self.choice)
        graph.add_node("tools", node).add_edge(START, "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile(**options)

    def invoke(self, agent, *given):
        state = agent.invoke(*given) if self.sync else asyncio.run(agent.ainvoke(*given))
        return state["messages"][-1].text

    def run(self, **arguments):
        return self.invoke(self._build(arguments), {"messages": ["Go."]}, THREAD)

    def pause(self, **arguments):
        agent = self._build(arguments, interrupt_before=["tools"])
        self.invoke(agent, {"messages": ["Go."]}, THREAD)
        checkpoint = agent.get_state(THREAD).config

        def resume():
            with _BUILDING:
                again = self._build(arguments)
            return self.invoke(again, None, checkpoint)

        return resume
