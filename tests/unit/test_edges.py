"""A status changes along the table of edges, and in no other way."""

import ast

import pytest

from signoff import Policy, Status
from signoff.machine.edges import Edge, move, note
from tests.support.deciding import NOW, decide
from tests.support.stack import ROOT

WAITING = decide(Policy(), action={"name": "go"})


@pytest.mark.parametrize("status", Status)
def test_an_edge_can_be_taken_only_from_the_statuses_that_it_leaves(status):
    decision = WAITING.model_copy(update={"status": status})
    for edge in Edge:
        if status in edge.leaves:
            done = move(decision, NOW, edge, "why")
            assert (done.decision.status, done.events[0].kind) == (edge.reaches, edge.kind)
            assert (done.decision.ended_at is not None) == edge.reaches.final
        else:
            with pytest.raises(AssertionError, match=f"is {status}, so it cannot"):
                move(decision, NOW, edge, "why")


def test_no_edge_leaves_an_ending_and_only_review_or_a_wait_ends_in_approval():
    assert not any(status.final for edge in Edge for status in edge.leaves)
    before = {status for edge in Edge if edge.reaches == "approved" for status in edge.leaves}
    assert before == {"reviewing", "waiting"}


def test_a_status_cannot_be_slipped_in_beside_an_edge_or_without_one():
    with pytest.raises(AssertionError, match="only along an edge"):
        note(WAITING, NOW, "voted", "why", status=Status.APPROVED)
    with pytest.raises(AssertionError, match="only along an edge"):
        move(WAITING, NOW, Edge.DENY, "why", status=Status.APPROVED)


def sets_a_status(node):
    """Makes a Decision, or gives a `status` key or keyword one of the statuses by name."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "Decision":
        return True
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        values = [value for key, value in pairs if getattr(key, "value", None) == "status"]
    else:
        values = [node.value] if isinstance(node, ast.keyword) and node.arg == "status" else []
    return any("Status." in ast.unparse(value) for value in values)


def test_no_other_module_sets_a_status():
    setters = {
        path.relative_to(ROOT).as_posix()
        for path in (ROOT / "signoff").rglob("*.py")
        if any(map(sets_a_status, ast.walk(ast.parse(path.read_bytes()))))
    }
    assert setters == {"signoff/machine/edges.py"}
