"""Which key seals a chain, and when."""

from collections.abc import Sequence
from typing import Any

from signoff.schemas.record import Chain, Record
from signoff.store import chain, keys
from signoff.store.connection import Connection


class Sealer:
    def __init__(self, audit_key: str | None, old_keys: Sequence[str], *, worker: bool) -> None:
        self._audit_key, self._old_keys, self._worker = audit_key, old_keys, worker
        self._key_id = chain.seal(audit_key, "", ["key id"])[:8] if audit_key else ""

    def sealed(self, redis: Connection, record: Record, hashes: list[str]) -> Chain:
        """The chain with these hashes added and, given the key, with all of it sealed."""
        old = record.chain
        length = old.length + len(hashes)
        updates: dict[str, Any] = {"length": length, "head": hashes[-1] if hashes else old.head}
        # Workers say which key a chain has, so that an operator's wrong one cannot spoil it.
        ours = old.key_id == self._key_id if old.key_id else self._worker
        if self._audit_key and ours:
            pending = [old.head] if old.sealed < old.length else []
            if old.length - old.sealed > 1:
                span = (keys.audit(record.decision.id), old.sealed, old.length - 1)
                pending = [chain.hash_in(line) for line in redis.call("LRANGE", *span)]
            updates["seal"] = chain.seal(self._audit_key, old.seal, pending + hashes)
            updates |= {"sealed": length, "key_id": self._key_id, "wants_seal": True}
        elif self._worker and not old.seal:
            # A released client tells workers of every write only if it thinks a seal is wanted.
            updates["wants_seal"] = bool(record.outlets)
        return old.model_copy(update=updates)
