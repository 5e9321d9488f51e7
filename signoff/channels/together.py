"""Several answers at once. Each goes through the desk alone, and is audited as its own."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from signoff.channels.desk import Desk
from signoff.errors import InvalidRequest, NotFound, Unavailable
from signoff.logs import log
from signoff.machine import answers
from signoff.machine.answers import Act
from signoff.machine.edges import Transition
from signoff.policies.people import Person
from signoff.schemas.decision import Decision, Status
from signoff.store import answering, rechecks, twins
from signoff.store.batches import batches
from signoff.store.decisions import Unreadable
from signoff.store.rechecks import NotRechecked

MOST = 200
_PATIENCE = 5.0
"""Seconds that all of them together wait for rechecks."""
_NOT_YOURS = "No such request is waiting for you."
_NOT_RECHECKED = "This request must be judged again first, and no worker has yet. Try again."
_IN_DOUBT = "Redis failed during this answer, so look at the request before you answer again."
_NOT_TRIED = "Redis failed before this request's turn. Try again."
_REASONS_TOLD = 3

Shown = Mapping[str, int | None]
"""Each id, and the round that was shown. None is for a round that nobody else has modified."""


@dataclass(frozen=True)
class Answered:
    id: str
    decision: Decision | None
    """None if there is none that this person may see."""
    refusal: str = ""
    """Empty if the answer was taken."""
    twins: int = 0
    """How many waiting twins, which were not shown, its denial took with it."""

    @property
    def status(self) -> Status | None:
        return None if self.decision is None else self.decision.status


def approve(
    desk: Desk,
    shown: Shown,
    *,
    name: str,
    via: str,
    vouched: frozenset[str] = frozenset(),
    reason: str = "",
    covers: Callable[[str], bool] | None = None,
) -> list[Answered]:
    """Approve those that `machine.routine` allows. `covers` says which policies are in reach."""

    def act(decision: Decision, person: Person, now: datetime) -> Transition:
        if shown[decision.id] is None:
            how = f"{decision.id}:{{}}"
            if (stale := answers.unseen(decision, person, now, doing="approve", how=how)).refusal:
                return stale
        return answers.approve(decision, person, now, reason=reason, together=len(shown))

    return _answer(desk, shown, act, name, via, vouched, covers)


def deny(
    desk: Desk,
    shown: Shown,
    *,
    name: str,
    via: str,
    vouched: frozenset[str] = frozenset(),
    reason: str = "",
    instead: str = "",
    covers: Callable[[str], bool] | None = None,
) -> list[Answered]:
    """Deny all that this person may deny."""
    unshown: dict[str, int] = {}

    def act(decision: Decision, person: Person, now: datetime) -> Transition:
        if decision.repeats in unshown:  # It has gone with one of the others.
            return Transition(decision)
        done = answers.deny(
            decision, person, now, reason=reason, instead=instead, together=len(shown)
        )
        if not done.refusal:
            unshown[decision.id] = len(twins.waiting(desk.store, done.decision) - shown.keys())
        return done

    answered = _answer(desk, shown, act, name, via, vouched, covers)
    answering.deny_twins(desk.store)
    return [one if one.refusal else replace(one, twins=unshown.get(one.id, 0)) for one in answered]


def twins_of(done: Transition) -> str:
    """What to tell whoever gave one answer, if it was a denial that took twins with it."""
    return _twins_denied(done.events[-1].details.get("twins", 0) if done.events else 0)


def _twins_denied(count: int) -> str:
    if count == 1:
        return "1 identical request that was waiting is denied too."
    return f"{count:,} identical requests that were waiting are denied too." if count else ""


def summary(answered: Sequence[Answered]) -> str:
    """What became of them, for whoever answered. It may quote users' text, such as a pause's."""
    taken = [one.decision for one in answered if one.decision is not None and not one.refusal]
    refusals = Counter(one.refusal for one in answered if one.refusal)
    total = f"{len(answered)} request{'' if len(answered) == 1 else 's'}"
    said = ["Nothing was answered."]
    if taken:
        verb = "Approved" if taken[0].approved else "Denied"
        said = [f"{verb} {len(taken)} of {total}." if refusals else f"{verb} {total}."]
    if count := sum(one.twins for one in answered):
        said.append(_twins_denied(count))
    told = refusals.most_common(_REASONS_TOLD)
    said += (f"{count} not answered: {why}" for why, count in told)
    if others := refusals.total() - sum(count for _, count in told):
        said.append(f"{others} more not answered, for other reasons.")
    return " ".join(said)


def _answer(
    desk: Desk,
    shown: Shown,
    act: Act,
    name: str,
    via: str,
    vouched: frozenset[str],
    covers: Callable[[str], bool] | None,
) -> list[Answered]:
    if len(shown) > MOST:
        why = f"answer at most {MOST} requests at once, not {len(shown)}"
        raise InvalidRequest(why, field="decisions")
    store, within_reach = desk.store, set()
    # What is archived has ended, and fetching it might wait for a worker or a database.
    for batch in batches(store, list(shown), archived=False):
        found = store.readable(batch, archived=False)
        decisions = [one for one in found if covers is None or covers(one.policy)]
        rechecks.ask_ahead(store, decisions)
        within_reach |= {one.id for one in decisions}

    def one(decision_id: str) -> Answered:
        hidden = Answered(decision_id, None, _NOT_YOURS)
        if decision_id not in within_reach:
            return hidden
        round = shown[decision_id]
        try:
            done = desk.answer(decision_id, act, name=name, via=via, round=round, vouched=vouched)
        except (NotFound, Unreadable):
            return hidden
        except NotRechecked as error:  # Only an answer that is permitted gets this far.
            log.warning("not answered", decision=decision_id, error=str(error))
            return Answered(decision_id, store.find(decision_id), _NOT_RECHECKED)
        if (done.refusal or not done.events) and not desk.involves(done.decision, name, vouched):
            return hidden  # The attempt is audited, and its reason would tell too much.
        return Answered(decision_id, done.decision, done.refusal or "")

    answered = {decision_id: Answered(decision_id, None, _NOT_TRIED) for decision_id in shown}
    with rechecks.sharing_patience(_PATIENCE):
        for decision_id in shown:
            try:
                answered[decision_id] = one(decision_id)
            except Unavailable as error:  # Each of the rest would wait as long to fail.
                log.warning("not answered", decision=decision_id, error=str(error))
                answered[decision_id] = replace(answered[decision_id], refusal=_IN_DOUBT)
                break
    return list(answered.values())
