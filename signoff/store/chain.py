"""Each decision's events form a hash chain, and whoever holds the audit key seals it.

    hash(0) = SHA-256([id, policy, agent])
    hash(n) = SHA-256(hash(n-1) + the event's JSON, with sorted keys and without its hash)
    seal(n) = HMAC-SHA-256(key, seal(n-1) + hash(n)), where seal(0) is empty

Anyone can extend the hashes, so an agent's client needs no key. Only the latest seal is kept, so
without the key there is no way back to the seal of a shorter chain.
"""

import hashlib
import hmac
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from signoff.schemas.decision import Decision, Event
from signoff.schemas.record import Chain
from signoff.schemas.values import decode, encode, encode_sorted

MOST_REFUSALS_AFTER = 1000
"""Once a chain is this long, refusals are no longer added: a caller in a loop could fill Redis."""
AGENTS_REFUSALS_AFTER = 100
"""The same for refused claims and outcomes, so that they leave room for what people tried."""


def first_hash(decision_id: str, policy: str, agent: str) -> str:
    return hashlib.sha256(encode([decision_id, policy, agent])).hexdigest()


def next_hash(previous: str, event: Mapping[str, Any]) -> str:
    return hashlib.sha256(previous.encode() + encode_sorted(event)).hexdigest()


def seal(key: str, previous: str, hashes: Iterable[str]) -> str:
    for one in hashes:
        previous = hmac.new(key.encode(), (previous + one).encode(), "sha256").hexdigest()
    return previous


def event_in(line: bytes) -> dict[str, Any] | None:
    """None if the line is damaged."""
    try:
        event = decode(line)
    except (ValueError, RecursionError):
        return None
    return event if isinstance(event, dict) and event else None


def hash_in(line: bytes) -> str:
    """A damaged line must not stop its decision from ending. Verifying will name it."""
    return str((event_in(line) or {}).get("hash", ""))


def extend(
    chain: Chain, decision: Decision, events: Sequence[Event]
) -> tuple[list[bytes], list[str]]:
    """The lines to append for these events, and their hashes."""
    kept = (e for e in events if e.kind != "refused" or chain.length < MOST_REFUSALS_AFTER)
    head = chain.head or first_hash(decision.id, decision.policy, decision.agent)
    return link(head, chain.length, (event.model_dump(exclude_defaults=True) for event in kept))


def link(
    head: str, length: int, events: Iterable[Mapping[str, Any]]
) -> tuple[list[bytes], list[str]]:
    """The same for any chain, given its last hash and its length."""
    lines: list[bytes] = []
    hashes: list[str] = []
    for number, event in enumerate(events, length + 1):
        body = {"seq": number, **event}
        hashes.append(head := next_hash(head, body))
        lines.append(encode({**body, "hash": head}))
    return lines, hashes
