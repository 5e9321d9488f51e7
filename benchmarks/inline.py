"""The same job in process, against LangGraph's interrupt and resume with its in-memory saver."""

from pathlib import Path
from typing import Any, TypedDict

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from benchmarks import job
from benchmarks.measuring import compare, timed
from signoff import Approved, CallbackApprovalChannel, InlinePolicy, load_policies

BATCH = 300


class State(TypedDict, total=False):
    request: dict[str, Any]
    reply: str
    answer: str


def run(folder: Path) -> None:
    (folder / "signoff.yaml").write_text(job.CONFIG)
    channel = CallbackApprovalChannel(lambda action, space: Approved(by="U01ALICE"))
    policy = InlinePolicy(load_policies(folder / "signoff.yaml")["asks"], channel)

    def ours() -> None:
        for number in range(BATCH):
            request = job.request("asks", number)
            space = {"options": request["options"]}
            assert policy.decide(space, request["snapshot"], goal=request["goal"]).approved

    steps = [
        ("propose", lambda state: {}),
        ("select", lambda state: {"reply": job.REPLY}),
        ("approve", lambda state: {"answer": interrupt(state["reply"])}),
    ]
    builder = StateGraph(State).add_sequence(steps).add_edge(START, "propose")

    def theirs() -> None:
        graph = builder.compile(checkpointer=InMemorySaver())
        for number in range(BATCH):
            thread: Any = {"configurable": {"thread_id": str(number)}}
            graph.invoke({"request": job.request("asks", number)}, thread)
            assert graph.invoke(Command(resume="approved"), thread)["answer"] == "approved"

    sides = {"Signoff": lambda: BATCH / timed(ours), "LangGraph": lambda: BATCH / timed(theirs)}
    compare("approvals a second", sides, "/s", rounds=15, digits=0)
