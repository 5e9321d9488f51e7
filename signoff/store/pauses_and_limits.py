"""Pauses and limits.

Each is read before a step and guarded in that step's own write. So a limit is charged together with
the approval or not at all, and nothing is approved on a reading that has gone stale.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from functools import reduce

from signoff.errors import Unavailable
from signoff.policies.limits import EXACT, Charge, SharedState
from signoff.schemas.base import Model
from signoff.schemas.decision import Decision
from signoff.schemas.values import decode
from signoff.store import history, keys, operations
from signoff.store.connection import Command, Connection, Guard

_MILLISECOND = timedelta(milliseconds=1)


class Pause(Model):
    agent: str | None = None
    policy: str | None = None
    by: str = ""
    reason: str = ""
    at: datetime | None = None

    @property
    def scope(self) -> str:
        """In words, which also name its field in Redis."""
        if self.agent:
            return f"the agent {self.agent}"
        return f"the policy {self.policy}" if self.policy else "everything"


def pauses(redis: Connection) -> list[Pause]:
    return [Pause.model_validate(decode(raw)) for raw in redis.call("HVALS", keys.PAUSES)]


def pause(redis: Connection, what: Pause) -> None:
    # A full Redis refuses HSET, but never HDEL, and lets a script that has written finish.
    entry = (keys.PAUSES, what.scope)
    changes = [("HDEL", *entry), ("HSET", *entry, what.to_json())]
    operations.commit(redis, [], [*changes, _entered("paused", what)])


def resume(redis: Connection, what: Pause) -> bool:
    entry = (keys.PAUSES, what.scope)
    changes = [("HDEL", *entry), _entered("resumed", what)]
    return operations.commit(redis, [("1", ("HEXISTS", *entry))], changes)


def never_asked(redis: Connection, agent: str) -> bool:
    """A pause on a misspelt name would leave the real agent running."""
    with suppress(Unavailable):  # As when the archive is down.
        return not history.newest_ids(redis, keys.agent(agent), None, 1)
    return False


def _entered(kind: str, what: Pause) -> Command:
    said = what.model_dump(include={"agent", "policy", "reason"}, exclude_defaults=True)
    return operations.entry(kind, what.by, scope=what.scope, **said)


@dataclass
class Reading:
    shared: SharedState
    guards: list[Guard] = field(default_factory=list)
    """These hold for as long as the reading is true."""
    charge: list[Command] = field(default_factory=list)
    """These charge the limits."""


def assume_clear() -> Reading:
    """Usually nothing is paused, and the write's own guard can confirm that."""
    return Reading(SharedState(), [("0", ("EXISTS", keys.PAUSES))])


def read_shared(
    redis: Connection, decision: Decision, now: datetime, charges: tuple[Charge, ...] = ()
) -> Reading:
    scopes = ["everything", f"the policy {decision.policy}", f"the agent {decision.agent}"]
    ledgers = {_ledger(decision, charge): charge for charge in charges if not charge.problem}
    reads: list[Command] = [("HMGET", keys.PAUSES, *scopes)]
    for ledger, charge in ledgers.items():
        reads += [("GET", f"{ledger}:total"), ("ZRANGEBYSCORE", ledger, *_lapsed(charge, now))]
    paused, *books = redis.batch(*reads, atomic=bool(ledgers))

    used: dict[str, Decimal] = {}
    first = next((Pause.model_validate(decode(raw)) for raw in paused if raw), None)
    words = f"{first.scope} is paused: {first.reason}".removesuffix(": ") if first else None
    reading = Reading(SharedState(words, charges=charges, used=used))
    if not first:
        reading.guards += [("", ("HGET", keys.PAUSES, scope)) for scope in scopes]
    for (ledger, charge), total, lapsed in zip(
        ledgers.items(), books[::2], books[1::2], strict=True
    ):
        # A total may expire a moment before its ledger, and must not start again below zero.
        left = reduce(EXACT.subtract, map(_amount, lapsed), _amount(total)) if total else Decimal(0)
        used[charge.limit.name] = left
        life = charge.limit.window // _MILLISECOND
        # The total names its last writer, so that two totals that are equal by chance still differ.
        reading.guards.append(((total or b"").decode(), ("GET", f"{ledger}:total")))
        reading.charge += [
            ("ZREMRANGEBYSCORE", ledger, *_lapsed(charge, now)),
            ("ZADD", ledger, now.timestamp(), f"{charge.amount} {decision.id}"),
            (
                "SET",
                f"{ledger}:total",
                f"{EXACT.add(left, charge.amount)} {decision.id}",
                "PX",
                life,
            ),
            ("PEXPIRE", ledger, life),
        ]
    return reading


def _lapsed(charge: Charge, now: datetime) -> tuple[str, float]:
    return "-inf", (now - charge.limit.window).timestamp()


def _amount(entry: bytes) -> Decimal:
    return Decimal(entry.split()[0].decode())


def _ledger(decision: Decision, charge: Charge) -> str:
    limit = charge.limit
    owner = [limit.per, charge.owner] if limit.per_expression else charge.owner
    return keys.limit(decision.policy, limit.name, limit.sum, owner)
