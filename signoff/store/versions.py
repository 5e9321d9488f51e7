"""Which version of each policy is in force, and the text of every version that has been loaded.

The one in force is the one that an approve worker loaded last, for as long as any still has it.
It stays in force when all have stopped, so that an outage alone asks for no recheck.
"""

import secrets
from collections.abc import Iterable, Mapping

from signoff.schemas.base import Model
from signoff.store import grants, keys, rechecks
from signoff.store.connection import Command, Connection, Guard
from signoff.store.status import SILENT_FOR, Worker, live_workers


class Versions(Model):
    """Of one policy, among the workers."""

    name: str
    in_force: str | None
    workers: dict[str, list[str]]
    """By the fingerprint that they have."""
    missing: list[str]
    """The workers that have no policy of this name."""

    @property
    def differs(self) -> bool:
        return len(self.workers) > 1 or bool(self.missing)


def survey(redis: Connection, workers: Iterable[Worker]) -> list[Versions]:
    """Workers that are stopping do not count, and those of the first release name no version."""
    serving, current, found = [w for w in workers if w.queues], in_force(redis), []
    for name in sorted({name for worker in serving for name in worker.policies}):
        having: dict[str, list[str]] = {}
        for worker in serving:
            if name in worker.fingerprints:
                having.setdefault(worker.fingerprints[name], []).append(worker.name)
        missing = [worker.name for worker in serving if name not in worker.policies]
        found.append(
            Versions(name=name, in_force=current.get(name), workers=having, missing=missing)
        )
    return found


def withdraw(redis: Connection, names: set[str]) -> set[str]:
    """Stop accepting requests for these policies, but for those returned, which a worker has."""
    if not names:
        return names
    held = names & {name for worker in live_workers(redis) for name in worker.policies}
    if names - held:
        redis.batch(("ZREM", keys.POLICIES, *(names - held)), *map(grants.ending_all, names - held))
    return held


def keep_texts(redis: Connection, texts: Mapping[str, str]) -> None:
    """By fingerprint. They are small, and decisions may be kept for ever, so none is removed."""
    redis.batch(*(("HSETNX", keys.TEXTS, name, text) for name, text in texts.items()))


def text_of(redis: Connection, fingerprint: str) -> str | None:
    text: bytes | None = redis.call("HGET", keys.TEXTS, fingerprint)
    return None if text is None else text.decode()


def kept(redis: Connection) -> list[str]:
    """The fingerprints that have a text."""
    return sorted(name.decode() for name in redis.call("HKEYS", keys.TEXTS))


def in_force(redis: Connection) -> dict[str, str]:
    """Each policy's fingerprint, by its name."""
    found = redis.call("HGETALL", keys.FINGERPRINTS)
    return {name.decode(): fingerprint.decode() for name, fingerprint in found.items()}


def vouch(redis: Connection, mine: Mapping[str, str], at: float, *, newest: bool) -> None:
    """Say that a worker has these versions. Each comes into force if it is the `newest`, or if
    nobody has the one that is. Then all that is waiting or unclaimed under it is rechecked."""
    *_, vouched, current = redis.batch(
        ("ZADD", keys.VOUCHED, *(word for one in mine.values() for word in (at, one))),
        ("ZREMRANGEBYSCORE", keys.VOUCHED, "-inf", at - SILENT_FOR),
        ("ZRANGE", keys.VOUCHED, 0, -1),
        ("HMGET", keys.FINGERPRINTS, *mine),
    )
    for (name, fingerprint), other in zip(mine.items(), current, strict=True):
        if other != fingerprint.encode() and (newest or other not in vouched):
            same: Guard = ((other or b"").decode(), ("HGET", keys.FINGERPRINTS, name))
            replace: Command = ("HSET", keys.FINGERPRINTS, name, fingerprint)
            changes = [replace, grants.ending_all(name), *rechecks.of_all(name)]
            redis.commit([] if newest else [same], changes)


def secret(redis: Connection) -> bytes:
    """The same for all workers, and made by the first that needs it."""
    found: bytes | None = redis.call("GET", keys.SECRET)
    if found is None:
        redis.call("SET", keys.SECRET, secrets.token_hex(32), "NX")
    return found or secret(redis)
