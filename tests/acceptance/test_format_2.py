"""Every later version must read what format 2 wrote, and still enforce it.

`fixtures/format-2.jsonl` was made as `test_format_1.py` describes, and is never regenerated either.
"""

import pytest

from signoff.audit.verify import verify_redis
from signoff.errors import Conflict
from tests.support.dumps import ALICE, BOB, Dump
from tests.support.waiting import until

DUMP = Dump(2)
named = DUMP.named


@pytest.fixture(scope="module")
def opened(tmp_path_factory):
    """The stack, and its decisions as they read before anything had touched them."""
    with DUMP.stack(tmp_path_factory.mktemp("format-2")) as stack:
        found = DUMP.read_whole(stack)
        yield stack.start(), found
        assert verify_redis(stack.url, DUMP.audit_key) == []


@pytest.fixture
def stack(opened):
    return opened[0]


def again(stack, key):
    return stack.client.submit(named(stack, key).request.model_copy(update={"key": None}))


def test_every_record_reads_whole_and_the_audit_verifies(opened):
    assert {record["format"] for record in DUMP.records} == {2}
    assert {key: decision["status"] for key, decision in opened[1].items()} == {
        "unmasked": "approved",
        "stale": "approved",
        "waiting-round-2": "waiting",
        "edited": "approved",
        "denied": "denied",
        "lifted": "denied",
    }


def test_what_its_policy_unmasked_is_still_shown_and_the_rest_is_not(stack):
    decision = named(stack, "unmasked")
    with pytest.raises(Conflict, match="not the action that was approved"):
        stack.client.claim(decision.id, decision.action.model_copy(update={"name": "burn"}))
    tried = stack.events(decision)[-1]["details"]["action"]
    assert '"token":"USDC","password":"[masked]"' in tried
    assert stack.client.claim(decision.id, decision.action).claim


def test_a_stale_approval_cannot_be_claimed_even_with_the_facts_that_it_was_given_on(stack):
    stale = named(stack, "stale")
    with pytest.raises(Conflict, match="changed since it was approved: version"):
        stack.client.claim(stale.id, stale.action, snapshot=stale.request.snapshot)


def test_its_editor_still_may_not_approve_round_2(stack):
    edited = named(stack, "waiting-round-2")
    DUMP.approve(stack, edited, round=2, by=ALICE)
    [refused] = until(lambda: [e for e in stack.events(edited) if e["kind"] == "refused"])
    assert "You modified this request" in refused["reason"]
    DUMP.approve(stack, edited, round=2, by=BOB)
    assert stack.ended(edited).decided_by == (BOB,)


def test_a_denial_is_still_remembered_unless_it_was_lifted(stack):
    assert stack.ended(again(stack, "denied")).repeats == DUMP.ids["denied"]
    assert stack.waiting(again(stack, "lifted")).evaluation.warnings == ()


def test_an_edit_is_still_remembered(stack):
    [warning] = stack.waiting(again(stack, "edited")).evaluation.warnings
    assert DUMP.ids["edited"] in warning
    assert "amount to 250" in warning
