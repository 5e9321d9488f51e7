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
from contextlib import suppress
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
    for link in hashes:
        previous = hmac.new(key.encode(), (previous + link).encode(), "sha256").hexdigest()
    return previous


def hash_in(line: bytes) -> str:
    """A damaged line must not stop its decision from ending. Verifying will name it."""
    with suppress(ValueError, KeyError, TypeError):
        return str(decode(line)["hash"])
    return ""


def extend(
    chain: Chain, decision: Decision, events: Sequence[Event]
) -> tuple[list[bytes], list[str]]:
    """The lines to append for these events, and their hashes."""
    head = chain.head or first_hash(decision.id, decision.policy, decision.agent)
    lines: list[bytes] = []
    hashes: list[str] = []
    for event in events:
        if event.kind != "refused" or chain.length < MOST_REFUSALS_AFTER:
            body = {"seq": chain.length + len(lines) + 1, **event.model_dump(exclude_defaults=True)}
            hashes.append(head := next_hash(head, body))
            lines.append(encode({**body, "hash": head}))
    return lines, hashes
