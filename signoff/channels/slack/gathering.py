"""How similar requests find each other on their way to Slack, and become a burst.

signoff:gathering:DIGEST  string  the latest requests of one kind, and their burst; expires
"""

from collections.abc import Sequence
from datetime import datetime, timedelta

from pydantic import Field

from signoff.channels.slack import burst_card, bursts
from signoff.channels.slack.bursts import MOST, Burst, Member
from signoff.schemas.base import Model
from signoff.schemas.decision import Decision
from signoff.schemas.values import decode
from signoff.store.connection import Command, Guard, clock
from signoff.store.decisions import Store

LEAST = 4
HOLD = timedelta(seconds=1)
"""How long a request that has company waits for more. A post waits as long for the one before."""
_GAP_SECONDS = 10
_OPEN_FOR = timedelta(minutes=1)
"""An update notifies nobody, so later requests begin another card."""
_KEPT_AFTER_DEADLINE = timedelta(days=1)


class _Gathering(Model):
    loose: dict[str, datetime] = Field(default_factory=dict)
    """Those that are too few for a burst, oldest first, each with the time for its own card."""
    burst: str = ""


def gather(store: Store, decision: Decision) -> Burst | datetime | None:
    """The burst that it is now in, or else when its own card is due. Asking again is harmless."""
    if (kind := bursts.kind_of(decision)) is None:
        return None
    key, lines = f"signoff:gathering:{kind}", None
    while True:
        raw, time = store.batch(("GET", key), ("TIME",))
        now, found = clock(time), _Gathering.model_validate(decode(raw) if raw else {})
        if decision.id in found.loose:
            return found.loose[decision.id]
        if burst_id := bursts.joined(store, decision.id):  # Another founded one with it just now.
            return bursts.find(store, burst_id)
        if lines is None and (lines := burst_card.arguments_of(decision)) is None:
            return None

        latest, unchanged = bursts.read(store, found.burst)
        if latest and (burst := _joining(latest, decision, lines, now)):
            if _enrol(store, burst, [decision], [unchanged], ("EXPIRE", key, _GAP_SECONDS)):
                return burst
            continue

        same: list[Guard] = [(raw.decode() if raw else "", ("GET", key))]
        earlier = store.readable(list(found.loose), archived=False) if found.loose else ()
        alike = (one for one in earlier if bursts.kind_of(one) == kind)
        company = [one for one in alike if not bursts.joined(store, one.id)]
        if burst := _founding(kind, [*company, decision], now):
            after = _storing(key, _Gathering(burst=burst.id))
            if _enrol(store, burst, [*company, decision], same, after):
                bursts.wake(store, [one.id for one in company])
                return burst
            continue

        due = now + HOLD if company or (latest and not latest.over) else now
        loose = {one.id: found.loose[one.id] for one in company[2 - LEAST :]} | {decision.id: due}
        if store.commit(same, [_storing(key, _Gathering(loose=loose, burst=found.burst))]):
            return due


def _storing(key: str, gathering: _Gathering) -> Command:
    return ("SET", key, gathering.to_json(), "EX", _GAP_SECONDS)


def _joining(burst: Burst, decision: Decision, lines: list[str], now: datetime) -> Burst | None:
    count = len(burst.members)
    if count >= MOST or now - burst.formed_at > _OPEN_FOR or (count and burst.over):
        return None
    if (size := burst_card.with_room_for(burst.size, count, lines)) is None:
        return None
    assert decision.expires_at is not None
    kept_until = max(burst.kept_until, decision.expires_at + _KEPT_AFTER_DEADLINE)
    members = (*burst.members, Member(id=decision.id))
    return burst.but(members=members, size=size, kept_until=kept_until)


def _founding(kind: str, decisions: Sequence[Decision], now: datetime) -> Burst | None:
    if len(decisions) < LEAST:
        return None
    burst = Burst.new(kind, now, _OPEN_FOR)
    for decision in decisions:
        lines = burst_card.arguments_of(decision)
        if lines is None or (larger := _joining(burst, decision, lines, now)) is None:
            return None
        burst = larger
    return burst


def _enrol(
    store: Store, burst: Burst, decisions: Sequence[Decision], guards: list[Guard], also: Command
) -> bool:
    enrolled = [bursts.enrolling(burst, decision.id) for decision in decisions]
    return store.commit(
        [*guards, *(guard for theirs, _ in enrolled for guard in theirs)],
        [burst.storing(), also, *(command for _, command in enrolled)],
    )
