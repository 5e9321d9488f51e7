"""A person's denial also ends the same request wherever else it is waiting.

    signoff:twins:said       zset  ids that wait, by a digest of the action and all that was said
    signoff:twins:judged     zset  the same, by one of the action and what governance made of it
    signoff:twins:doomed     zset  ids that are yet to be denied, by when a sweeper is to do so
    signoff:twins:denied:N   hash  the latest `denial` with that digest, and `at`; expires

Twins have the same score in either index. The digest is the score so that a decision can leave
without anyone working it out again.

The denial's own write dooms its twins. `Store.save` lets no doomed decision be approved or go on
waiting: whoever next tries to save it denies it instead.
"""

from collections.abc import Iterator
from datetime import datetime

from signoff.policies.limits import Denial
from signoff.policies.precedents import circumstances
from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision, Status
from signoff.schemas.defaults import as_run
from signoff.schemas.values import canonical, decode
from signoff.store import keys
from signoff.store.connection import Command, Connection, Guard

DOOMED = "signoff:twins:doomed"
_INDEXES = ("signoff:twins:said", "signoff:twins:judged")
_KEEP_FOR = 3600
_HEAD_START = 3
"""The denier's, in seconds, so that the rest of a bulk denial is audited as theirs."""


def _places(decision: Decision, action: Action | None) -> list[tuple[str, int]]:
    """Each index, and the score there. One of 52 bits is exact."""
    assert action is not None
    action = as_run(decision.request.space, action)
    subject = (decision.policy, decision.agent, action.name, canonical(action.arguments))
    ways = zip(_INDEXES, circumstances(decision), strict=True)
    return [(index, int(keys.digest(subject, way)[:13], 16)) for index, way in ways]


def _of_denied(denied: Decision) -> list[tuple[str, int]]:
    """What the agent first asked for goes too."""
    actions = (denied.action, *(edit.before for edit in denied.changes[:1]))
    return [place for action in actions for place in _places(denied, action)]


def _denied(score: int) -> str:
    return f"signoff:twins:denied:{score}"


def _micros(moment: datetime) -> int:
    return round(moment.timestamp() * 10**6)


def _can_be_one(decision: Decision) -> bool:
    """What a person has modified is a question of its own."""
    return decision.status is Status.WAITING and decision.round == 1


def index(old: Decision | None, new: Decision) -> Iterator[Command]:
    """The commands that a change to a decision calls for."""
    before = old if old is not None and _can_be_one(old) else None
    if not _can_be_one(new):
        yield from leave(new.id) if before is not None else ()
    elif before is None or (before.evaluation, before.lookups) != (new.evaluation, new.lookups):
        yield from (("ZADD", key, score, new.id) for key, score in _places(new, new.action))


def leave(decision_id: str) -> list[Command]:
    """Also for its removal from Redis, since a released client that ends it does not do this."""
    return [("ZREM", key, decision_id) for key in (*_INDEXES, DOOMED)]


def waiting(redis: Connection, denied: Decision) -> set[str]:
    """The ids of the twins that would go with this denial, were it stored now."""
    found = redis.batch(*(("ZRANGEBYSCORE", key, at, at) for key, at in _of_denied(denied)))
    ids = list({name.decode() for names in found for name in names} - {denied.id})
    scores = redis.call("ZMSCORE", keys.status(Status.WAITING), *ids) if ids else []
    return {name for name, score in zip(ids, scores, strict=True) if score is not None}


def doom(denied: Decision, now: datetime) -> Iterator[Command]:
    """For the denial's write."""
    denial = Denial(decision=denied.id, reason=denied.reason, instead=denied.instead).to_json()
    for key, score in _of_denied(denied):
        yield ("TRANSFER", key, score, DOOMED, now.timestamp() + _HEAD_START)
        yield ("HSET", _denied(score), "denial", denial, "at", _micros(now))
        yield ("EXPIRE", _denied(score), _KEEP_FOR)


def hurry(redis: Connection, most: int) -> list[str]:
    """Let the sweepers take up every doomed twin now. Returns the first few."""
    at_once = ("ZUNIONSTORE", DOOMED, 1, DOOMED, "WEIGHTS", 0)
    return [name.decode() for name in redis.batch(at_once, ("ZRANGE", DOOMED, 0, most - 1))[1]]


def undenied(old: Decision, new: Decision) -> list[Guard]:
    """These hold unless a twin's denial must take the place of this change."""
    if _can_be_one(old):
        return [] if new.ended and not new.approved else [("", ("ZSCORE", DOOMED, old.id))]
    # It is on its way to a person or a grant. Where denials are remembered, its step saw to this.
    arrives = old.status is Status.REVIEWING and new.round == 1 and new.requirements is not None
    if not arrives or new.terms.remember_denials:
        return []
    earlier = f"<{_micros(new.created_at)}"
    return [(earlier, ("HGET", _denied(score), "at")) for _, score in _places(new, new.action)]


def is_doomed(redis: Connection, decision: Decision) -> bool:
    return _can_be_one(decision) and redis.call("ZSCORE", DOOMED, decision.id) is not None


def denial_of(redis: Connection, twin: Decision) -> Denial | None:
    """None if it has lapsed, which takes an hour without any worker."""
    reads = (("HMGET", _denied(score), "at", "denial") for _, score in _places(twin, twin.action))
    found = [(int(at), raw) for at, raw in redis.batch(*reads) if raw]
    return Denial.model_validate(decode(max(found)[1])) if found else None
