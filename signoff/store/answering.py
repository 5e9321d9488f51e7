"""Saving a person's answer, and the denials of twins that follow from one."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from signoff.errors import Unavailable
from signoff.machine.answers import paused
from signoff.machine.edges import Transition
from signoff.schemas.decision import Decision, Status
from signoff.schemas.record import Record
from signoff.store import keys, twins
from signoff.store.connection import Command, Guard
from signoff.store.decisions import Store, Unreadable, Write
from signoff.store.jobs import answers, follow
from signoff.store.pauses_and_limits import read_shared
from signoff.store.rechecks import NotRechecked, Wait

_DENIAL_WAITS = 1.0
_TWINS_AT_ONCE = 20

Along = Callable[[Transition, datetime], tuple[list[Guard], list[Command]]]
"""Gives what else must hold, and be written, if an answer is."""


def answer(
    store: Store,
    decision_id: str,
    step: Callable[[Decision, datetime], Transition],
    along: Along | None = None,
) -> Transition:
    """`Store.apply` for a person's answer, which counts only on a judgment that still holds.

    A denial takes its waiting twins with it, and its event's details count them as `twins`.
    """
    wait = Wait(store)

    def attempt() -> Transition:
        while True:
            record, now = store.load(decision_id)
            done = step(record.decision, now)
            if not done.events:
                return done
            guards: list[Guard] = []
            if done.decision.approved and {"together", "granted"} & {*done.events[-1].details}:
                reading = read_shared(store, record.decision, now)
                guards += reading.guards
                if pause := reading.shared.pause:
                    done = paused(record.decision, done.events[-1], pause)
            guards += _guards_for_answer(wait, record.decision, done, now)
            more, commands = along(done, now) if along else ([], [])
            if denies := done.decision.status is Status.DENIED and not record.decision.ended:
                done, dooming = _with_twins(store, record, done, now)
                commands += dooming
            changed = follow(record, done.decision, now)
            if store.save(record, Write(changed, done.events, guards + more, commands)):
                if denies and "together" not in done.events[-1].details:
                    deny_twins(store)
                return done

    return wait.until_done(attempt)


def _with_twins(
    store: Store, record: Record, done: Transition, now: datetime
) -> tuple[Transition, list[Command]]:
    asked = record.decision
    if twins.is_doomed(store, asked) and (first := twins.denial_of(store, asked)):
        # Only the first is remembered, so that one `lift` is enough.
        repeat = done.decision.model_copy(update={"repeats": first.decision})
        return _noting(replace(done, decision=repeat), repeats=first.decision), []
    if store.call("ZCARD", keys.open_for(asked.agent)) < 2:
        return done, []  # Its agent has nothing else open, so nothing is kept for twins.
    count = len(twins.waiting(store, done.decision))
    return _noting(done, twins=count) if count else done, [*twins.doom(done.decision, now)]


def deny_twins(store: Store) -> None:
    """End a few of those that denials have doomed, and leave the rest to the sweepers."""
    with suppress(Unavailable):  # The denial is stored, and the sweepers will see to them all.
        for decision_id in twins.hurry(store, _TWINS_AT_ONCE):
            with suppress(Unreadable):
                deny_doomed(store, decision_id)


def deny_doomed(store: Store, decision_id: str) -> bool:
    """False if another write came between."""
    if (loaded := store.live(decision_id)) and twins.is_doomed(store, loaded[0].decision):
        return store.deny_twin(loaded[0], loaded[0].decision)
    store.call("ZREM", twins.DOOMED, decision_id)
    return True


def _guards_for_answer(
    wait: Wait, before: Decision, done: Transition, now: datetime
) -> list[Guard]:
    if before.status is not Status.WAITING or answers(before) == answers(done.decision):
        return []
    if done.decision.status is Status.DENIED:
        with suppress(NotRechecked):  # No outage may keep a person from saying no.
            return wait.cleared(before, now, patience=_DENIAL_WAITS)[0]
        return []
    guards, problem = wait.cleared(before, now)
    if problem:
        raise NotRechecked(f"decision {before.id} cannot be judged again just now: {problem}")
    return guards


def _noting(done: Transition, **details: object) -> Transition:
    *earlier, last = done.events
    noted = last.model_copy(update={"details": last.details | details})
    return replace(done, events=(*earlier, noted))
