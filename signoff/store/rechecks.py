"""How a process with no configuration knows that a decision's judgment still holds.

Beside each record stands what it was last judged by. An answer or a claim is guarded on that being
current. If it is not, its taker asks a worker and waits. The request itself need not last: whoever
waits repeats it, and without an answer nothing is written.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import TypeVar

from signoff.errors import Unavailable
from signoff.schemas.base import Model
from signoff.schemas.decision import Decision, Status
from signoff.schemas.values import decode, encode
from signoff.store import keys, runs
from signoff.store.connection import Command, Connection, Guard

T = TypeVar("T")

EVERYTHING = "*"
PATIENCE = 10.0
"""Seconds, which is less than an HTTP client waits for its reply."""
_ASK_EVERY = 2.0
_FIRST_PAUSE = 0.002
"""Most rechecks take a few milliseconds."""
_TURN_MS = 250
_KEEP_FOR = 3600
_LATER = 1e10
"""Added to the rank of a request that nobody is waiting for."""
_SHARED: ContextVar[tuple[float, float] | None] = ContextVar("shared_patience", default=None)


class NotRechecked(Unavailable):
    """Nothing was written. Redis itself is well."""


class Pending(Exception):
    """A worker has been asked. Try again after a pause."""


class Judged(Model):
    round: int
    fingerprint: str | None
    moves: int | None = None
    """Of its run, if the policy reads that."""
    sees_claims: bool = False
    """Whether its rules read `execution`, which is all that a claim changes in a run."""
    at: float = 0
    """When the recheck began, before it fetched anything."""
    problem: str = ""
    """Why that recheck could not tell. The rest is then as it was before."""

    def stamp(self, decision_id: str) -> Command:
        return ("HSET", keys.decision(decision_id), "judged", encode(dict(self)))


@dataclass(frozen=True)
class Standing:
    judged: Judged
    in_force: str | None
    moved: bool
    guards: list[Guard]
    """These hold for as long as the rest is true. The first is on the policy alone."""

    @property
    def same_policy(self) -> bool:
        return self.in_force in (None, self.judged.fingerprint)


def standing(redis: Connection, decision: Decision) -> Standing:
    policy: Command = ("HGET", keys.FINGERPRINTS, decision.policy)
    in_force, (raw, own), version = redis.batch(
        policy,
        ("HMGET", keys.decision(decision.id), "judged", "run_writes"),
        ("HGET", runs.key_of(decision), "version"),
        atomic=True,
    )
    judged = Judged.model_validate(decode(raw)) if raw else None
    if judged is None or judged.round != decision.round:
        judged = Judged(round=decision.round, fingerprint=decision.fingerprint)
    in_force = in_force and in_force.decode()  # The first release's workers publish none.
    moved, guards = in_force not in (None, judged.fingerprint), [(in_force or "", policy)]
    if judged.moves is not None:
        moved |= judged.moves != runs.moves(version, own)
        guards.append(runs.unmoved(decision, version))
    return Standing(judged, in_force, moved, guards)


def assume_unmoved(decision: Decision) -> list[Guard] | None:
    """Usually it has not, and the write's own guard can confirm that."""
    if decision.request.run or decision.lookups or decision.grant or decision.fingerprint is None:
        return None
    return [
        (decision.fingerprint, ("HGET", keys.FINGERPRINTS, decision.policy)),
        ("0", ("HEXISTS", keys.decision(decision.id), "judged")),
    ]


def request(policy: str, ids: Sequence[str], rank: float) -> list[Command]:
    key = keys.rechecks(policy)
    members = (word for one in ids for word in (rank, one))
    return [("ZADD", key, "LT", *members), ("EXPIRE", key, _KEEP_FOR)]


def unhurried(policy: str, ids: Sequence[str]) -> list[Command]:
    return request(policy, ids, _LATER)


def of_all(policy: str) -> list[Command]:
    return request(policy, [EVERYTHING], 0)


def ask_ahead(redis: Connection, decisions: Sequence[Decision]) -> None:
    """For those that are about to be answered, so that their rechecks run side by side."""
    waiting = [one for one in decisions if one.status is Status.WAITING]
    if moved := [one for one in waiting if standing(redis, one).moved]:
        rank = redis.now().timestamp()
        redis.batch(*(command for one in moved for command in request(one.policy, [one.id], rank)))


@contextmanager
def sharing_patience(seconds: float) -> Iterator[None]:
    """Every wait within it counts from now, and none lasts beyond that long."""
    token = _SHARED.set((time.monotonic(), seconds))
    try:
        yield
    finally:
        _SHARED.reset(token)


class Wait:
    """One answer's, or one claim's, wait for a judgment that holds."""

    def __init__(self, redis: Connection) -> None:
        self._redis = redis
        self._began, self._longest = _SHARED.get() or (time.monotonic(), math.inf)
        self._asked: tuple[float, Judged] | None = None
        self._since: float | None = None
        self._hopeful = True
        self._pause = _FIRST_PAUSE

    def cleared(
        self, decision: Decision, now: datetime, *, claim: bool = False, patience: float = PATIENCE
    ) -> tuple[list[Guard], str | None]:
        """The guards for the write, and why a worker could not tell, if so. Raises Pending."""
        hopeful, self._hopeful = self._hopeful, False
        if hopeful and (guards := assume_unmoved(decision)):
            return guards, None
        since = self._since = self._since or now.timestamp()
        found = standing(self._redis, decision)
        recent = found.judged.at >= since
        if recent and found.judged.problem:
            return [], found.judged.problem
        if claim and recent and found.same_policy and not found.judged.sees_claims:
            # No rule can tell this claim from one made as the recheck read the run. Were it guarded
            # on the run, then in a busy one it might never get through.
            return found.guards[:1], None
        critical = claim and any(one.critical for one in decision.lookups.values())
        critical |= claim and decision.grant is not None and decision.grant.looked_up
        if not found.moved and (recent or not critical):
            # A recheck that changes the record fails the write's own guard, on its version.
            return found.guards, None
        patience = min(patience, self._longest)
        if (at := time.monotonic()) - self._began > patience:
            why = (
                f"no worker has done so within {patience:g} s; see that one is on the approve "
                "queue and that its lookups are quicker than that"
            )
            if recent:
                why = f"its run has kept moving for {patience:g} s; send fewer at once"
            raise NotRechecked(
                f"decision {decision.id} must be judged again first, and {why}, and try again"
            )
        due = not self._asked or self._asked[1] != found.judged or at - self._asked[0] > _ASK_EVERY
        if due and (not (claim and found.judged.sees_claims) or self._has_turn(decision, found)):
            self._redis.batch(*request(decision.policy, [decision.id], now.timestamp()))
            self._asked, self._pause = (at, found.judged), _FIRST_PAUSE
        raise Pending

    def _has_turn(self, decision: Decision, found: Standing) -> bool:
        """Each such claim spoils the others' rechecks, so one asks for each version of the run."""
        turn = keys.turn_in(runs.key_of(decision), found.guards[-1][0])
        return bool(self._redis.call("SET", turn, 1, "NX", "PX", _TURN_MS))

    def pause(self) -> float:
        """Seconds until the next try."""
        pause, self._pause = self._pause, min(self._pause * 1.5, 0.1)
        return pause

    def until_done(self, attempt: Callable[[], T]) -> T:
        while True:
            try:
                return attempt()
            except Pending:
                time.sleep(self.pause())
