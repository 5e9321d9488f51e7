"""How long a claim has gone without an outcome."""

from contextlib import suppress
from datetime import datetime

from signoff.machine.edges import id_prefix
from signoff.store import keys
from signoff.store.connection import Connection
from signoff.store.decisions import Unreadable, parse_record

_READ_AT_MOST = 100


def oldest_unknown(redis: Connection, now: datetime) -> float:
    """In seconds. The index goes by when decisions began, and none is claimed before that."""
    earliest = now
    for name in redis.call("ZRANGE", keys.UNKNOWN, 0, _READ_AT_MOST - 1):
        if (decision_id := name.decode()) >= id_prefix(earliest):
            break
        raw = redis.call("HGET", keys.decision(decision_id), "record")
        with suppress(Unreadable):
            if raw and (claim := parse_record(decision_id, raw).decision.claim):
                earliest = min(earliest, claim.at)
    return round((now - earliest).total_seconds(), 3)
