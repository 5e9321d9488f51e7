"""Which key seals a chain, and when.

A chain's `key_id` names each key that has sealed it, and after how many events the next took over:
"1a2b3c4d 3:5e6f7a8b". It is one string, since released clients drop the fields that they don't
know. A seal is computed from the one before, so a worker needs no earlier key to carry on, and
workers may differ during a deploy. The names only say which keys to try: a false one fails.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

from signoff.schemas.record import Chain, Record
from signoff.store import chain, keys
from signoff.store.connection import Connection

_NAMES = re.compile(r"[0-9a-f]{8}( [1-9][0-9]{0,11}:[0-9a-f]{8})*")


def key_id(key: str) -> str:
    return chain.seal(key, "", ["key id"])[:8]


def _periods(trail: Chain) -> list[tuple[str, int, int]]:
    """Each key's name, with the slice of the events that it sealed. Empty if that is garbled."""
    if not _NAMES.fullmatch(trail.key_id):
        return []
    named = [part.split(":") for part in f"0:{trail.key_id}".split()]
    spans = pairwise([*(int(start) for start, _ in named), trail.sealed])
    found = [(name, *span) for (_, name), span in zip(named, spans, strict=True)]
    return found if all(start < stop for _, start, stop in found) else []


class Keyring:
    """The audit key and the earlier ones."""

    def __init__(self, audit_key: str | None, old_keys: Sequence[str] = ()) -> None:
        self.current = audit_key or None
        held = filter(None, [audit_key, *old_keys]) if audit_key else ()
        self.by_id = {key_id(key): key for key in held}

    def missing(self, trail: Chain) -> list[str]:
        """The names of the keys that the chain needs and this lacks."""
        return sorted({name for name, _, _ in _periods(trail)} - self.by_id.keys())

    def confirms(self, trail: Chain, hashes: Sequence[str]) -> bool:
        """Whether the chain's seal is that of as many of these hashes as it claims to cover."""
        periods, seal = _periods(trail), ""
        if not periods or trail.sealed > len(hashes) or self.missing(trail):
            return not (trail.sealed or trail.seal)
        for name, start, stop in periods:
            seal = chain.seal(self.by_id[name], seal, hashes[start:stop])
        return seal == trail.seal


class Sealer:
    def __init__(self, audit_key: str | None, old_keys: Sequence[str], *, worker: bool) -> None:
        self._keys, self._worker = Keyring(audit_key, old_keys), worker
        # Only workers bring a key to a chain, so that an operator's wrong one cannot spoil it.
        self._own = key_id(audit_key) if audit_key and worker else ""
        self._refused: Chain | None = None

    def sealed(self, redis: Connection, record: Record, hashes: list[str]) -> Chain:
        """A decision's chain with these hashes added and, given the key, with all of it sealed."""
        new = self.extended(redis, keys.audit(record.decision.id), record.chain, hashes)
        if self._worker and not new.seal and new.wants_seal != bool(record.outlets):
            # A released client tells workers of every write only if it thinks a seal is wanted.
            return new.model_copy(update={"wants_seal": bool(record.outlets)})
        return new

    def extended(self, redis: Connection, lines: str, old: Chain, hashes: list[str]) -> Chain:
        """The same for any chain. `lines` is the Redis key of its events."""
        length = old.length + len(hashes)
        updates = {"length": length, "head": hashes[-1] if hashes else old.head}
        latest = old.key_id[-8:]
        name = self._own or latest
        if (key := self._keys.by_id.get(name)) and old.sealed < length:
            pending = [old.head] if old.sealed < old.length else []
            if old.length - old.sealed > 1:
                pending = _hashes(redis, lines, old.sealed, old.length)
            names = old.key_id if name == latest else f"{old.key_id} {old.sealed}:{name}"
            updates["key_id"] = names if old.sealed else name
            updates["seal"] = chain.seal(key, old.seal, pending + hashes)
            updates |= {"sealed": length, "wants_seal": True}
        return old.model_copy(update=updates)

    def renewed(self, redis: Connection, lines: str, old: Chain) -> Chain:
        """Sealed afresh with this worker's key alone, if it can confirm the earlier keys' seal.

        For a chain that never ends, which would otherwise need every key for ever.
        """
        if not self._own or old.key_id in ("", self._own) or self._keys.missing(old):
            return old
        if old == self._refused:
            return old
        hashes = _hashes(redis, lines, 0, old.sealed)
        if not self._keys.confirms(old, hashes):
            self._refused = old  # Reading it all again each second would not mend it.
            return old
        seal = chain.seal(self._keys.by_id[self._own], "", hashes[: old.sealed])
        return old.model_copy(update={"seal": seal, "key_id": self._own})


def _hashes(redis: Connection, lines: str, start: int, stop: int) -> list[str]:
    return [chain.hash_in(line) for line in redis.call("LRANGE", lines, start, stop - 1)]
