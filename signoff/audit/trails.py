"""Whether one decision's trail is as it was written. Each check returns its first fault."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import count
from typing import Any

from signoff.audit import first_release
from signoff.policies.masking import Mask
from signoff.schemas.decision import Decision, Outcome, Status
from signoff.schemas.record import Chain
from signoff.schemas.values import same
from signoff.store.chain import event_in, first_hash, next_hash
from signoff.store.history import Stored
from signoff.store.sealing import Keyring

Entry = dict[str, Any]
"""An event as it is stored, with its `seq` and `hash`. Nothing in it can be taken on trust."""

GRACE = timedelta(minutes=5)
"""How long an event may wait for a worker to seal it."""
_CLOCK_SLIP = timedelta(seconds=5)  # Redis's clock may have been set back a little.

# What can be written without the key: by an agent, and by taking an answer, which may also be the
# first to notice what the clock has done. Everything else is sealed as it is written.
_BY_AGENTS = ("submitted", "cancelled", "claimed", "outcome", "refused")
_WITH_ANSWERS = ("expired", "escalated", "reminded")
_ENDINGS = tuple(status for status in Status if status.final)


def inspect(stored: Stored) -> tuple[list[Entry], str | None]:
    """The events that can be read, and the first fault that shows without the key."""
    parsed = [event_in(line) for line in stored.events]
    events = [event for event in parsed if event]
    if isinstance(stored.record, Exception):
        return events, str(stored.record)
    if not parsed:
        return events, "its trail is missing"
    if None in parsed:
        return events, f"event {parsed.index(None) + 1} is damaged"
    decision = stored.record.decision
    fault = chain_fault(stored.id, decision.policy, decision.agent, events, stored.record.chain)
    return events, fault or _record_fault(stored.id, decision, events)


def chain_fault(
    decision_id: str, policy: str, agent: str, events: Sequence[Entry], chain: Chain
) -> str | None:
    if fault := _order_fault([event.get("seq") for event in events], chain.length):
        return fault
    head = first_hash(decision_id, policy, agent)
    for number, event in enumerate(events, 1):
        body = dict(event)
        if body.pop("hash", None) != (head := next_hash(head, body)):
            also = ", or the decision's id, policy or agent was" if number == 1 and policy else ""
            return f"event {number} was changed{also}"
    if head != chain.head:
        return "its events were rewritten: the last hash is not the one on record"
    return None


def _order_fault(numbers: list[Any], length: int) -> str | None:
    if len(numbers) == length and numbers == list(range(1, length + 1)):
        return None
    for place, number in enumerate(numbers, 1):
        if not isinstance(number, int) or number < 1:
            return f"event {place} was changed"
    seen = Counter(numbers)
    if twice := [number for number, times in seen.items() if times > 1]:
        return f"event {twice[0]} is duplicated"
    if (top := max(seen, default=0)) > length:
        return f"event {top} was added: there should be only {length}"
    if (absent := next(number for number in count(1) if number not in seen)) > length:
        place = next(place for place, number in enumerate(numbers, 1) if number != place)
        return f"its events were reordered: event {numbers[place - 1]} is in place {place}"
    if absent > top:
        return f"its trail is cut off after event {top} of {length}"
    return f"event {absent} was removed"


def _record_fault(decision_id: str, decision: Decision, events: Sequence[Entry]) -> str | None:
    """Agents act on the record, so a sound trail is no use if the record says otherwise."""
    if decision.id != decision_id:
        return "its record is that of another decision"
    if (status := events[-1].get("status")) != decision.status:
        return f"its record's status is {decision.status}, but its trail says {status}"
    if decision.status in (Status.APPROVED, Status.WAITING):
        shown = next((event for event in reversed(events) if "action" in event), None)
        if shown is None or not _shows_action(shown, decision):
            which = "approved" if decision.approved else "shown"
            return f"its record's action is not the one that its trail says was {which}"
    if list(decision.decided_by) != [event.get("actor") for event in deciding(events)]:
        return "its record and its trail disagree on who decided it"
    used = [_details(event).get("grant") for event in events if _uses_grant(event)]
    if decision.grant and used != [decision.grant.id]:  # A released client drops it.
        return "its record and its trail disagree on the grant that approved it"
    kinds = [event.get("kind") for event in events]
    if bool(decision.claim) != ("claimed" in kinds):
        return "its record and its trail disagree on whether it was claimed"
    if "revoked" in kinds and not (decision.revoked or decision.stale):
        return "its trail says that the approval was revoked, and its record does not"
    if decision.revoked and "revoked" not in kinds:
        return "its record says that the approval was revoked, and its trail does not"
    if not _holds_lookups(events, decision):
        return "its record and its trail disagree on what was looked up"
    reports = [event for event in events if event.get("kind") == "outcome"]
    if len(reports) != bool(decision.outcome) or (
        decision.outcome and not _reports(reports[0], decision.outcome, decision)
    ):
        return "its record and its trail disagree on its outcome"
    return None


def _details(event: Entry) -> dict[str, Any]:
    return details if isinstance(details := event.get("details"), dict) else {}


def _shows_action(event: Entry, decision: Decision) -> bool:
    """Whether the event holds the record's action, as it was masked when the event was written."""
    shown, action = event["action"], decision.action
    if action is None or not isinstance(shown, dict):
        return False
    real = action.model_dump(exclude_defaults=True)
    if same(shown, real):
        return True
    if not same({**shown, "arguments": None}, {**real, "arguments": None}):
        return False
    # From the event, since older clients drop this from the record when they save it.
    names = _details(event).get("unmasked")
    unmasked = tuple(map(str, names)) if isinstance(names, list) else decision.unmasked
    mask = Mask.of(decision.model_copy(update={"unmasked": unmasked}))
    arguments = shown.get("arguments")
    todays = same(arguments, mask.action(action).arguments)
    return todays or first_release.shows(action.arguments, arguments, decision)


def judges(event: Entry) -> bool:
    """Whether Signoff judged an action there, as against a person answering."""
    if _uses_grant(event):  # Unless it had been waiting, and so was judged when it was asked.
        return "causes" in _details(event)
    return event.get("kind") in ("asked", "approved", "denied") and "via" not in event


def _uses_grant(event: Entry) -> bool:
    return event.get("kind") == "approved" and event.get("via") == "grant"


def looked_up(event: Entry) -> dict[str, dict[str, Any]]:
    """Each lookup's `value` or `problem`, by its name."""
    found = _details(event).get("lookups")
    found = found if isinstance(found, dict) else {}
    return {name: one for name, one in found.items() if isinstance(one, dict)}


def _holds_lookups(events: Sequence[Entry], decision: Decision) -> bool:
    """The latest judgment's, and what rechecks added: they replace no value that was shown."""
    if decision.repeats or decision.status is Status.FAILED:
        return True  # It may have ended after the fetch but before a judgment, which is what tells.
    told: dict[str, dict[str, Any]] = {}
    for event in events:
        if judges(event):
            told = looked_up(event)
        elif event.get("kind") == "rechecked":
            told = looked_up(event) | {name: one for name, one in told.items() if "value" in one}
    held = {
        name: {"problem": one.problem} if one.problem else {"value": one.value}
        for name, one in decision.lookups.items()
    }
    return same(told, held)


def _reports(event: Entry, outcome: Outcome, decision: Decision) -> bool:
    if "success" in (details := _details(event)):
        return details["success"] is outcome.success
    return first_release.reports(str(event.get("reason")), outcome, decision)


def deciding(events: Sequence[Entry]) -> list[Entry]:
    """The answers that settled it. Empty if rules, the clock or a failure did."""
    ending = next((event for event in events if event.get("status") in _ENDINGS), None)
    if ending is None or "via" not in ending:
        return []
    if ending.get("kind") != "approved":
        return [ending]
    votes: list[Entry] = []
    for event in (one for one in events if one.get("round") == ending.get("round")):
        if event.get("kind") == "voted":
            votes.append(event)
        elif dropped := dropped_by(event):
            votes = [vote for vote in votes if vote.get("actor") not in dropped]
    return [*votes, ending]


def dropped_by(event: Entry) -> list[Any]:
    """Whose votes stopped counting. Only a recheck drops any, and an agent cannot write one."""
    dropped = _details(event).get("dropped")
    return dropped if event.get("kind") == "rechecked" and isinstance(dropped, list) else []


def seal_fault(events: Sequence[Entry], chain: Chain, keyring: Keyring) -> str | None:
    """For a chain whose hashes hold."""
    if keyring.confirms(chain, [event["hash"] for event in events]):
        return None
    if not chain.seal:
        return "its seal was removed"
    if missing := keyring.missing(chain):
        return (
            f"a key is missing: it names another key ({', '.join(missing)}), so its seal cannot be "
            "checked; add that key to SIGNOFF_OLD_AUDIT_KEYS"
        )
    return "its seal does not match: it was rewritten, or sealed with another key than it names"


def unsealed_fault(
    events: Sequence[Entry], chain: Chain, read_at: datetime, *, vouched: bool = True
) -> str | None:
    """For what follows a seal that holds. `vouched` says that nobody can have forged `read_at`."""
    for event in events[chain.sealed :]:
        number, kind = event["seq"], event.get("kind")
        unsealed = f"event {number} is not sealed"
        if kind not in _BY_AGENTS:
            if ("via" not in event and kind not in _WITH_ANSWERS) or _uses_grant(event):
                return f"{unsealed}: its seal was removed, or a worker had no SIGNOFF_AUDIT_KEY"
            if not vouched:
                return f"{unsealed}, and the export is not signed; export with SIGNOFF_AUDIT_KEY"
        before = events[number - 2].get("status") if number > 1 else "proposing"
        if not _could_follow(before, event):
            return f"{unsealed}, and changes what it could not have: it was forged"
        if fault := age_fault(event, read_at, for_ever=(number, kind) == (1, "submitted")):
            return f"{unsealed}, and {fault}"
    return None


def age_fault(event: Entry, read_at: datetime, *, for_ever: bool = False) -> str | None:
    """Why an event cannot still be waiting for its seal."""
    try:
        age = read_at - datetime.fromisoformat(event["at"])
    except (KeyError, TypeError, ValueError):
        return "has no valid time"
    if age < -_CLOCK_SLIP:
        return "is dated in the future"
    if age > GRACE and not for_ever:
        return "is old: it was forged, or no worker with the key has run since"
    return None


def _could_follow(status: object, event: Entry) -> bool:
    """An ending is final, and all that an agent can change is to cancel."""
    if status not in _ENDINGS and event.get("kind") not in _BY_AGENTS:
        return True
    cancels = status not in _ENDINGS and event.get("kind") == "cancelled"
    return "action" not in event and event.get("status") == ("cancelled" if cancels else status)
