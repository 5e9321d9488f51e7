"""Timed grants.

    signoff:grant:ID         hash  `held`, opaque, and how often it was `used`; expires with it
    signoff:grants:DIGEST    zset  "SUBJECT ID" of one policy's grants, all with score 0; expires
    signoff:grants:backlogs  zset  ids whose waiting requests are yet to be gone through, by when
                                   a worker was last asked to, or last at it

A grant is in force only while it is in the first two. So Redis's own clock ends it, and a change of
policy ends all of that policy's, for good, by deleting one key in the same write.
"""

import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from signoff.errors import NotFound
from signoff.policies.names import provider_group
from signoff.policies.people import Person, provider_groups_in
from signoff.schemas.grants import Held
from signoff.schemas.values import decode
from signoff.store import keys, operations, rechecks
from signoff.store.connection import Command, Connection, Guard

BACKLOGS = "signoff:grants:backlogs"
_ID = re.compile(r"g[0-9a-f]{12}")


def new_id() -> str:
    return "g" + secrets.token_hex(6)


def is_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def _key(grant_id: str) -> str:
    return f"signoff:grant:{grant_id}"


def _index(policy: str) -> str:
    return f"signoff:grants:{keys.digest(policy)}"


def _member(held: Held) -> str:
    return f"{held.subject} {held.grant.id}"


def _in_force(held: Held) -> list[Guard]:
    return [
        ("1", ("EXISTS", _key(held.grant.id))),
        ("0", ("ZSCORE", _index(held.grant.policy), _member(held))),
    ]


def _same_policy(held: Held) -> Guard:
    return held.fingerprint, ("HGET", keys.FINGERPRINTS, held.grant.policy)


def giving(redis: Connection, held: Held) -> tuple[list[Guard], list[Command]]:
    """For the write of the approval that it comes with."""
    grant, index = held.grant, _index(held.grant.policy)
    ends = int(grant.ends_at.timestamp() * 1000)
    said = grant.model_dump(include={"decision", "policy", "agent", "covers", "ends_at", "uses"})
    members = redis.call("ZRANGE", index, 0, -1)
    there = redis.batch(*(("EXISTS", _key(name)) for name in _ids(members)))
    commands: list[Command] = [
        *(("ZREM", index, one) for one, alive in zip(members, there, strict=True) if not alive),
        ("HSET", _key(grant.id), "held", held.to_json(), "used", 0),
        ("PEXPIREAT", _key(grant.id), ends),
        ("ZADD", index, 0, _member(held)),
        *(("PEXPIREAT", index, ends, longer_only) for longer_only in ("NX", "GT")),
        operations.entry("granted", grant.by, grant=grant.id, **said),
        ("ZADD", BACKLOGS, grant.given_at.timestamp(), grant.id),
        *rechecks.unhurried(grant.policy, [grant.id]),
    ]
    return [_same_policy(held)], commands


def using(held: Held) -> tuple[list[Guard], list[Command]]:
    """For the write of an approval. Racing uses fail each other only at the cap."""
    key = _key(held.grant.id)
    room = (f"<{held.grant.uses}", ("HGET", key, "used"))
    return [*_in_force(held), _same_policy(held), room], [("HINCRBY", key, "used", 1)]


def covering(redis: Connection, policy: str, subject: str) -> tuple[list[Held], Guard]:
    """Those with uses left, and a guard that fails once another is given."""
    span = (_index(policy), f"[{subject} ", f"({subject}!")
    members = redis.call("ZRANGEBYLEX", *span)
    found = _usable(redis, _ids(members))
    return found, (str(len(members)), ("ZLEXCOUNT", *span))


def live(redis: Connection) -> list[Held]:
    """All that can still be used, the soonest to end first."""
    names = redis.call("HKEYS", keys.FINGERPRINTS)
    lists = redis.batch(*(("ZRANGE", _index(name.decode()), 0, -1) for name in names))
    return _usable(redis, [name for members in lists for name in _ids(members)])


def _ids(members: Sequence[bytes]) -> list[str]:
    return [member.decode().partition(" ")[2] for member in members]


def _usable(redis: Connection, ids: Sequence[str]) -> list[Held]:
    """By the very guards of a use, so that a step that has failed them does not try again."""
    # Used-up ones stay until they end, and each check is a round trip that may wait for replicas.
    unspent = (held for held in _read(redis, ids) if held.grant.uses_left > 0)
    found = (held for held in unspent if redis.commit(using(held)[0], []))
    return sorted(found, key=lambda held: held.grant.ends_at)


def _read(redis: Connection, ids: Sequence[str]) -> Iterator[Held]:
    for raw, used in redis.batch(*(("HMGET", _key(name), "held", "used") for name in ids)):
        if raw:
            held = Held.model_validate(decode(raw))
            grant = held.grant.model_copy(update={"uses_left": held.grant.uses - int(used)})
            yield held.model_copy(update={"grant": grant})


def find(redis: Connection, grant_id: str) -> Held | None:
    """One that has not ended, though it may be used up."""
    held = next(_read(redis, [grant_id]), None) if is_id(grant_id) else None
    return held if held and redis.commit(_in_force(held), []) else None


def usable(redis: Connection, grant_id: str) -> Held | None:
    return next(iter(_usable(redis, [grant_id])), None)


def get(redis: Connection, grant_id: str) -> Held:
    if (held := find(redis, grant_id.strip().lower())) is None:
        raise not_found(grant_id)
    return held


def not_found(grant_id: str) -> NotFound:
    return NotFound(f"no grant {grant_id[:80]!r} is in force; it may have ended already")


def end(redis: Connection, held: Held, by: str, reason: str = "") -> None:
    """No use follows this. If it has ended meanwhile, nothing is entered."""
    grant, why = held.grant, {"reason": reason} if reason else {}
    entry = operations.entry("grant_revoked", by, grant=grant.id, policy=grant.policy, **why)
    gone: list[Command] = [("DEL", _key(grant.id)), ("ZREM", _index(grant.policy), _member(held))]
    operations.commit(redis, _in_force(held), [*gone, entry])


def end_unvouched(
    redis: Connection, theirs: Callable[[Person], bool], still: Sequence[str], *, by: str
) -> int:
    """End a person's grants that rest on a group of the identity provider, but for those `still`
    vouched for. Returns how many.

    The provider names groups only at sign-in, so no use can look them up.
    """
    ended, kept = 0, set(map(provider_group, still))
    for held in live(redis):
        grant, requirements = held.grant, held.requirements
        role = requirements.needs[0].role
        lost = provider_groups_in([role]).intersection(map(provider_group, held.vouched)) - kept
        giver = Person(grant.by, "", vouched=frozenset(held.vouched))
        rest = frozenset(one for one in held.vouched if provider_group(one) in {None, *kept})
        if lost and theirs(giver) and not replace(giver, vouched=rest).holds(role, requirements):
            end(redis, held, by, f"{grant.by} is no longer known to be in the role {grant.role}")
            ended += 1
    return ended


def ending_all(policy: str) -> Command:
    """For the write that replaces or withdraws a policy."""
    return ("DEL", _index(policy))


def still_clearing(redis: Connection, grant_id: str, now: datetime) -> None:
    redis.call("ZADD", BACKLOGS, "XX", now.timestamp(), grant_id)


def ask_again(redis: Connection, grant_id: str) -> None:
    """For a backlog whose worker has gone quiet. Raises NotFound once the grant has ended."""
    redis.batch(*rechecks.unhurried(get(redis, grant_id).grant.policy, [grant_id]))


def cleared(redis: Connection, grant_id: str) -> None:
    redis.call("ZREM", BACKLOGS, grant_id)


def progress(redis: Connection, grant_id: str) -> tuple[int, bool]:
    """How often it was used, and whether no more of what was waiting is to follow."""
    due, used = redis.batch(("ZSCORE", BACKLOGS, grant_id), ("HGET", _key(grant_id), "used"))
    return int(used or 0), due is None
