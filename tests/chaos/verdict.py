"""What must hold afterwards. Who may approve what is worked out here, from the cases' ledgers."""

import json
from collections import Counter
from itertools import pairwise

from signoff.errors import Conflict
from signoff.schemas.request import Request
from signoff.store import grants, operations
from tests.chaos.cases import APPROVERS, AUTOMATIC_UP_TO, GRANT_USES, ONE_APPROVER_UP_TO

_OPEN = ("proposing", "selecting", "reviewing", "waiting")


def faults_in(case, decision, events):
    if case.trouble:
        yield case.trouble
    if len(case.ids) > 1:
        yield f"one key gave {len(case.ids)} decisions"
    status = decision.status.value
    changes = [b["status"] for a, b in pairwise(events) if a["status"] != b["status"]]
    endings = [event["kind"] for event in events if event["kind"] == event["status"]]
    if status in _OPEN or endings != [status] or changes[-1:] != [status]:
        yield f"it is {status}, and its audit trail has the endings {endings}"
    if case.endings_heard - {status}:
        yield f"it is {status}, but callers were told {sorted(case.endings_heard)}"
    if why := _unearned(case, decision):
        yield f"it is {status}, but {why}"
    won = [decision.action.arguments["amount"]] if decision.approved else []
    if case.claims_won != won and not case.trouble:
        yield f"claims were granted for {case.claims_won}, and should have been for {won}"
    if case.claims_won and not decision.execution:
        yield "a claim was granted and then forgotten, so it can be granted again"
    if case.outcome_sent and not case.trouble and decision.execution != "succeeded":
        yield f"its outcome was reported, and it is {decision.execution}"


def _unearned(case, decision):
    if decision.approved:
        return _wrongly_approved(case, decision)
    earned = {
        "denied": case.denial_sent or case.amount < 0,
        "cancelled": case.cancel_sent,
        "expired": case.policy == "brief",
        "abstained": case.story == "abstained",
        "failed": case.story == "unoffered" or "was lost 5 times" in decision.reason,
    }
    return None if earned.get(decision.status) else f"nothing called for that: {decision.reason}"


def _wrongly_approved(case, decision):
    edited = case.edited_to is not None  # No story lets round 1 be approved before its edit.
    round, amount = (2, case.edited_to) if edited else (1, case.amount)
    action = {"name": decision.action.name, "arguments": decision.action.arguments}
    if case.story in ("unoffered", "abstained") or action != case.action(amount):
        return f"nobody proposed {json.dumps(action)}"
    if amount < 0:
        return "a rule forbids it"
    if decision.grant:  # `grant_faults` sees that it was given.
        return None if case.story == "granted" else "no grant was given for its like"
    most = max(amount, case.amount)
    quorum = 0 if most <= AUTOMATIC_UP_TO else 1 if most <= ONE_APPROVER_UP_TO else 2
    people = {
        sent.by
        for sent in case.approvals
        if sent.by in APPROVERS
        and (sent.round, sent.amount) == (round, amount)
        and (case.deadline is None or sent.sent_at < case.deadline)
    }
    if len(people) < quorum or not people.issuperset(decision.decided_by):
        return f"it needs {quorum}, credits {decision.decided_by}, and had {sorted(people)} in time"
    return None


def grant_faults(trails, store):
    """`trails` has each case with its events."""
    given, used = set(), Counter()
    for case, events in trails:
        for details in (event.get("details", {}) for event in events):
            if "granted" in details and case.grant_sent:
                given.add(details["granted"])
            if "grant" in details:
                used[details["grant"]] += 1
    entered = [
        one["details"]["grant"] for one in operations.entries(store) if one["kind"] == "granted"
    ]
    if sorted(entered) != sorted(given):
        yield f"approvals gave the grants {sorted(given)}, and operations list {sorted(entered)}"
    for grant in used.keys() - given:
        yield f"the grant {grant} was used, and nobody gave it"
    for grant in given:
        counted = grants.progress(store, grant)[0]
        if not used[grant] == counted <= GRANT_USES:
            yield f"the grant {grant} of {GRANT_USES} approved {used[grant]}, and counted {counted}"


def copies_in(database):
    """How often each table has each id, asked of PostgreSQL itself."""
    tables = ("decisions", "search", "summaries")
    return {table: Counter(database.column(f"SELECT id FROM {table}")) for table in tables}


def archive_faults(case, decision, copies, *, in_redis):
    leaves = case.may_be_archived(decision)
    if leaves and in_redis:
        yield "it may be archived, and is still in Redis"
    if not leaves and not in_redis:
        yield "it left Redis while it could be claimed, or had no outcome"
    for table, counts in copies.items():
        if counts[case.id] != leaves:
            yield f"the table {table} has it {counts[case.id]} times, and should {leaves:d}"


def history_faults(case, store):
    if store.events(case.id)[: len(case.trail_seen)] != case.trail_seen:
        yield "its trail does not begin as it did when it had ended"
    try:
        other = store.submit(Request(**{**case.request, "goal": f"Reopen {case.name}"}))
        yield f"its key is free again, and gave {other.id}"
    except Conflict as conflict:
        if case.id not in str(conflict):
            yield f"its key has passed to another: {conflict}"


def card_faults(decision, cards):
    for card in cards:
        if card.buttons:
            yield "a card still has its buttons"
        elif card.fallback != "Modified" and decision.status not in card.fallback.lower():
            yield f"it is {decision.status}, but a card says {card.fallback!r}"
