"""People's denials and edits, remembered under the action that they were about."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from signoff.policies.limits import Denial
from signoff.policies.precedents import Precedents
from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision, Status
from signoff.schemas.defaults import as_run
from signoff.schemas.values import canonical, decode
from signoff.store import keys
from signoff.store.connection import Command, Connection, Guard

_MOST = 100
_EDITS_AT_LEAST = timedelta(hours=1)


def subjects(decision: Decision, *actions: Action | None) -> list[str]:
    """Each action as it was written, and as it would run, so that neither spelling escapes."""
    space = decision.request.space
    forms = (form for one in actions if one for form in (one, as_run(space, one)))
    about = ([form.name, canonical(form.arguments)] for form in forms)
    return list(dict.fromkeys(keys.digest(decision.policy, decision.agent, one) for one in about))


def _denied_subjects(decision: Decision) -> list[str]:
    """What the agent first asked for is remembered too."""
    return subjects(decision, decision.action, *(edit.before for edit in decision.changes[:1]))


def _denial(decision: Decision) -> str:
    return Denial(decision=decision.id, reason=decision.reason, instead=decision.instead).to_json()


def remember(old: Decision | None, new: Decision) -> Iterator[Command]:
    """The commands that a change to a decision calls for."""
    keep = new.terms.remember_denials
    ends = None if old is not None and old.ended else new.ended_at
    if ends and keep and new.status is Status.DENIED and new.decided_by and not new.repeats:
        for subject in _denied_subjects(new):
            yield from _add(keys.precedents(subject)[0], _denial(new), ends, keep)
    if new.changes and (ends or len(new.changes) > len(() if old is None else old.changes)):
        keep = max(keep or _EDITS_AT_LEAST, _EDITS_AT_LEAST)
        for subject in subjects(new, new.changes[0].before):
            yield from _add(keys.precedents(subject)[1], new.id, ends or new.changes[-1].at, keep)


def _add(key: str, member: str, now: datetime, keep: timedelta) -> Iterator[Command]:
    yield ("ZREMRANGEBYSCORE", key, "-inf", now.timestamp())
    yield ("ZADD", key, (now + keep).timestamp(), member)
    for longer_only in ("NX", "GT"):
        yield ("PEXPIRE", key, keep // timedelta(milliseconds=1), longer_only)


def assume_none(decision: Decision) -> tuple[Precedents, list[Guard]]:
    """Usually there are none, and the write's own guard can confirm that."""
    names = (
        key for subject in subjects(decision, decision.action) for key in keys.precedents(subject)
    )
    return Precedents(), [("0", ("EXISTS", *names))]


def read_precedents(
    redis: Connection, decision: Decision, now: datetime, find: Callable[[str], Decision | None]
) -> tuple[Precedents, list[Guard]]:
    """With the guards that hold for as long as no denial or edit is added."""
    guards: list[Guard] = []
    denials: list[bytes] = []
    edits: list[bytes] = []
    for subject in subjects(decision, decision.action):
        denied, edited, single = keys.precedents(subject)
        watched: list[Command] = [("ZCARD", denied), ("ZCARD", edited), ("EXISTS", single)]
        span = ("+inf", now.timestamp(), "LIMIT", 0, _MOST)
        *counts, several, ids, one = redis.batch(
            *watched,
            ("ZREVRANGEBYSCORE", denied, *span),
            ("ZREVRANGEBYSCORE", edited, *span),
            ("GET", single),
            atomic=True,
        )
        guards += zip(map(str, counts), watched, strict=True)
        denials += filter(None, [*several, one])
        edits += ids[:1]
    remembered = (Denial.model_validate(decode(raw)) for raw in dict.fromkeys(denials))
    return Precedents(
        [(denial, find(denial.decision)) for denial in remembered],
        [case for name in edits if (case := find(name.decode())) is not None],
    ), guards


def any_precedent(redis: Connection, decision: Decision, now: datetime) -> tuple[bool, list[Guard]]:
    """Whether there is one, which takes no reading of the decisions, and so no archive."""
    found, guards = read_precedents(redis, decision, now, lambda _: decision)
    return bool(found.denials or found.edited), guards


def forget(redis: Connection, decision: Decision, now: datetime) -> list[Command]:
    """The commands that lift a decision's denial. None are needed if it is not in force."""
    commands: list[Command] = []
    for subject in _denied_subjects(decision):
        denied, _, single = keys.precedents(subject)
        until, one = redis.batch(("ZSCORE", denied, _denial(decision)), ("GET", single))
        if until and until > now.timestamp():
            commands.append(("ZREM", denied, _denial(decision)))
        if one and decode(one)["decision"] == decision.id:
            commands.append(("DEL", single))
    return commands
