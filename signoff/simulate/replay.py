"""Runs stored proposals through another configuration, and says what would have gone otherwise."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple

from pydantic import Field

from signoff.machine import steps
from signoff.machine.recheck import recheck
from signoff.policies.governance import blocked_options
from signoff.policies.known import Path
from signoff.policies.limits import EXACT, SharedState, charges, takes_room
from signoff.policies.masking import Mask
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action
from signoff.schemas.base import Model
from signoff.schemas.config import Limit
from signoff.schemas.decision import Decision, Status
from signoff.schemas.evaluation import Cause
from signoff.schemas.record import Record
from signoff.simulate.hindsight import KEPT_MASKED, Hindsight, knows_more
from signoff.simulate.judgments import Judgment
from signoff.simulate.past_proposals import (
    PastProposal,
    Verdict,
    denied_edit,
    first_proposal,
    people_denied,
    record_tells_all,
)
from signoff.store.decisions import Store, Unreadable
from signoff.store.history import Filter, Stored

KINDS = {
    "denied_now_approved": "Denied by people, and would now be approved automatically",
    "edited_now_approved": "Modified by people, and would now be approved as first proposed",
    "forbidden_now_approved": "Denied by a rule, and would now be approved automatically",
    "no_longer_asked": "Asked a person, and would now be approved automatically",
    "now_denied": "Would now be denied",
    "now_asked": "Would now ask a person",
    "other_approvers": "Would ask at another tier, or need other roles or quorums",
    "other_notice": "Would still be approved, but move between tiers 1 and 2",
    "unblocked": "Had every option blocked, and would now have one open",
    "policy_gone": "Would fail, since their policy is gone",
}
"""Most alarming first."""

NOT_RECORDED = "(not recorded)"
_MOST_HELD_BACK = 1000


class Difference(Model):
    kind: str
    id: str
    policy: str
    agent: str
    status: Status
    """How the decision really stands."""
    round: int
    action: Action | None
    before: Verdict
    after: Verdict
    reason: str
    """Why the new configuration does what it does."""
    grounds: str = Field(exclude=True)
    """The same without the tier, to be shown beside `after`."""
    unknown: tuple[str, ...]
    """What history could not tell the new configuration, which therefore asks."""


class _Past(NamedTuple):
    first: PastProposal
    denied_edit: PastProposal | None


class _Tried(NamedTuple):
    decision: Decision
    gaps: Mapping[Path, str]
    """Those in history that made it ask."""


@dataclass
class Tally:
    replayed: int = 0
    changed: int = 0
    without_proposal: int = 0
    unreadable: int = 0
    never_fetched: int = 0
    """How many ask for want of a lookup that history does not hold."""
    masked: int = 0
    """How many ask for want of a value that it holds only masked."""
    undrawn: int = 0
    """How many approvals might have been sampled, had there been a key to draw with."""
    kinds: Counter[str] = field(default_factory=Counter)
    gone: Counter[str] = field(default_factory=Counter)
    asked: Counter[str] = field(default_factory=Counter)
    """How many decisions ask anyone, `before` and `after`."""
    load: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """The same for each role."""

    def count(self, before: Verdict, after: Verdict) -> None:
        self.replayed += 1
        for side, verdict in (("before", before), ("after", after)):
            if verdict.outcome == "ask":
                self.asked[side] += 1
                for role in verdict.roles or [NOT_RECORDED]:
                    self.load[role][side] += 1

    def summary(self) -> dict[str, Any]:
        def sides(counts: Counter[str]) -> dict[str, int]:
            return {"before": counts["before"], "after": counts["after"]}

        return {
            "kind": "summary",
            "replayed": self.replayed,
            "changed": self.changed,
            "without_proposal": self.without_proposal,
            "unreadable": self.unreadable,
            "never_fetched": self.never_fetched,
            "masked": self.masked,
            "undrawn": self.undrawn,
            "changes": {kind: self.kinds[kind] for kind in KINDS},
            "policies_gone": dict(self.gone),
            "asked": sides(self.asked),
            "load": {role: sides(self.load[role]) for role in sorted(self.load)},
        }


class _Ledger:
    """One limit's sliding window, which workers keep in Redis."""

    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self._entries: deque[tuple[datetime, str | None, Decimal]] = deque()
        self._totals: dict[str | None, Decimal] = {}

    def used(self, owner: str | None, now: datetime) -> Decimal:
        while self._entries and self._entries[0][0] <= now - self.limit.window:
            _, lapsed, amount = self._entries.popleft()
            self._add(lapsed, amount.copy_negate())
        return self._totals.get(owner, Decimal(0))

    def charge(self, owner: str | None, amount: Decimal, now: datetime) -> None:
        self._entries.append((now, owner, amount))
        self._add(owner, amount)

    def _add(self, owner: str | None, amount: Decimal) -> None:
        if total := EXACT.add(self._totals.pop(owner, Decimal(0)), amount):
            self._totals[owner] = total


class Replay:
    """Give `run` the decisions that `span` admits. `tally` is complete once it is exhausted."""

    def __init__(self, policies: Mapping[str, Policy], wanted: Filter, store: Store) -> None:
        self._policies, self._wanted, self._store = policies, wanted, store
        self._hindsight = Hindsight(store, policies)
        self._ledgers = {
            (name, limit.name): _Ledger(limit)
            for name, policy in policies.items()
            for limit in policy.limits
            if wanted.policy in (None, name)
        }
        self.tally = Tally()

    @property
    def span(self) -> Filter:
        """Wider than what is reported, since other decisions use up the same limits."""
        wanted = self._wanted
        if not self._ledgers:
            return wanted
        window = max(ledger.limit.window for ledger in self._ledgers.values())
        since = wanted.since if wanted.since and wanted.since.year >= 1970 else None
        return replace(wanted, since=since and since - window, agent=None, status=None)

    def run(self, history: Iterable[Stored]) -> Iterator[Difference | Unreadable]:
        # History is in the order of submission, but limits fill in the order of review: a pick of
        # the model's comes late. So each waits here until nothing unread can precede it.
        held_back: list[tuple[datetime, str, _Past, Decision]] = []
        for stored in history:
            try:
                if isinstance(stored.record, Unreadable):
                    raise stored.record
                decision = stored.record.decision
                policy = self._policies.get(decision.policy)
                if not (self._reported(decision) or (policy and policy.limits)):
                    continue
                past = self._past(stored.record, policy)
            except Unreadable as error:
                self.tally.unreadable += 1
                yield error
                continue
            if past and policy and policy.limits:
                heapq.heappush(held_back, (past.first.at, decision.id, past, decision))
            else:
                yield from self._compare(past, decision)
            while held_back and (
                held_back[0][0] <= decision.created_at or len(held_back) > _MOST_HELD_BACK
            ):
                yield from self._compare(*heapq.heappop(held_back)[2:])
        while held_back:
            yield from self._compare(*heapq.heappop(held_back)[2:])

    def _past(self, record: Record, policy: Policy | None) -> _Past | None:
        decision = record.decision
        enough = record_tells_all(record) and not (policy and knows_more(policy))
        events = [] if enough else self._store.events(decision.id)
        first = first_proposal(decision, policy, events)
        return _Past(first, denied_edit(decision, events)) if first else None

    def _reported(self, decision: Decision) -> bool:
        wanted = self._wanted
        return (
            wanted.agent in (None, decision.agent)
            and wanted.status in (None, decision.status)
            and (wanted.since is None or decision.created_at >= wanted.since)
        )

    def _compare(self, past: _Past | None, real: Decision) -> list[Difference]:
        policy = self._policies.get(real.policy)
        tried = (
            self._try(past.first, policy, past.first.at, charge=True) if past and policy else None
        )
        if not self._reported(real):
            return []
        if past is None:
            found = self._without_proposal(real, policy)
        elif policy is None or tried is None:
            after = Verdict(outcome="fail")
            self.tally.count(past.first.verdict, after)
            self.tally.gone[real.policy] += 1
            why = f"there is no policy {real.policy!r}"
            untried = _Tried(past.first.decision, {})
            found = [_difference("policy_gone", real, past.first, untried, after, why)]
        else:
            found = self._with_proposal(past, real, tried, policy)
        self.tally.changed += bool(found)
        self.tally.kinds.update(difference.kind for difference in found)
        return found

    def _with_proposal(
        self, both: _Past, real: Decision, tried: _Tried, policy: Policy
    ) -> list[Difference]:
        (past, edit), after = both, Verdict.of(tried.decision)
        self.tally.masked += KEPT_MASKED in tried.gaps.values()
        self.tally.never_fetched += bool(set(tried.gaps.values()) - {KEPT_MASKED})
        self.tally.undrawn += _may_be_sampled(policy, tried.decision) and not self._hindsight.key
        if real.changes and _could_be_the_same(past.verdict, after):
            past = replace(past, verdict=after)
        self.tally.count(past.verdict, after)
        kind = _kind(real, past.verdict, after)
        found = [_difference(kind, real, past, tried, after)] if kind else []
        if kind != "denied_now_approved" and edit:
            tried = self._try(edit, policy, past.at, charge=False)
            if tried.decision.approved:
                kind, after = "denied_now_approved", Verdict.of(tried.decision)
                found.append(_difference(kind, real, edit, tried, after))
        return found

    def _without_proposal(self, real: Decision, policy: Policy | None) -> list[Difference]:
        if policy and real.status is Status.ABSTAINED and real.blocked and not real.space.options:
            at = real.ended_at or real.created_at
            now = real.model_copy(update={"blocked": blocked_options(policy, real.request, at)})
            if options := now.space.options:
                before, after = Verdict(outcome="abstain"), Verdict(outcome="select")
                self.tally.count(before, after)
                past = PastProposal(real, 1, (Judgment(at, real.fingerprint),), before)
                why = f"{options[0].name!r} is no longer blocked"
                return [_difference("unblocked", real, past, _Tried(real, {}), after, why)]
        self.tally.without_proposal += 1
        return []

    def _try(self, past: PastProposal, policy: Policy, booked: datetime, *, charge: bool) -> _Tried:
        """The approve step, with the limits as they stand at `booked`, and then the rechecks."""
        decision, (first, *rechecks) = past.decision, past.judgments
        recalled = self._hindsight.recall(decision, first)
        charged = charges(recalled.policy, decision, first.at, recalled.known)
        ledgers = [self._ledgers[policy.name, one.limit.name] for one in charged]
        booking = list(zip(charged, ledgers, strict=True))
        used = {one.limit.name: ledger.used(one.owner, booked) for one, ledger in booking}
        settled = list(recalled.uncounted)
        if first.fingerprint == policy.fingerprint:
            # This very policy found its limit full. What filled it may have left history since,
            # or have been stamped a moment later by a worker that won the race.
            settled += [one.limit for one in charged if not one.problem]
        shared = SharedState(past.standing or _held_by(settled, first), past.denial, charged, used)
        tried = steps.approve(decision, recalled.policy, first.at, shared, recalled.known).decision
        if charge and takes_room(tried):
            for one, ledger in booking:
                ledger.charge(one.owner, one.amount, booked)
        gaps = recalled.felt_in(tried.evaluation)
        for later in rechecks:
            if tried.status is Status.WAITING:
                again = self._hindsight.recall(decision, later)
                done = recheck(tried, again.policy, later.at, again.known, new_policy=False)
                tried = done.decision
                gaps |= again.felt_in(tried.evaluation)
        return _Tried(tried, gaps if tried.status is Status.WAITING else {})


def _held_by(limits: list[Limit], judgment: Judgment) -> str | None:
    for name in (limit.name for limit in limits):
        if Cause.LIMIT.of(name) in judgment.causes:
            return f"the limit {name!r} was full at the time"
        if Cause.UNMEASURED.of(name) in judgment.causes:
            return f"the limit {name!r} could not be applied at the time"
    return None


def _may_be_sampled(policy: Policy, tried: Decision) -> bool:
    if not (policy._needs_key and tried.approved and tried.evaluation is not None):
        return False
    matched = {rule.name for rule in tried.evaluation.rules}
    return any(rule.sample and rule.name in matched for rule in policy._rules)


def _could_be_the_same(before: Verdict, after: Verdict) -> bool:
    """For an edited decision, the record gives only the most that round 1 can have asked."""
    return (after.outcome, after.tier) == (before.outcome, before.tier) and (
        not before.roles or all(n <= before.roles.get(role, 0) for role, n in after.roles.items())
    )


def _kind(real: Decision, before: Verdict, after: Verdict) -> str | None:
    if before == after:
        return None
    if after.outcome == "ask":
        return "other_approvers" if before.outcome == "ask" else "now_asked"
    if after.outcome != "approve":
        return "now_denied"
    if people_denied(real):
        return "denied_now_approved"
    if real.changes:
        return "edited_now_approved"
    kinds = {"deny": "forbidden_now_approved", "ask": "no_longer_asked"}
    return kinds.get(before.outcome, "other_notice")


def _difference(
    kind: str, real: Decision, past: PastProposal, trial: _Tried, after: Verdict, why: str = ""
) -> Difference:
    """`why` is for when no rule was tried."""
    tried, unknown = trial.decision, tuple(dict.fromkeys(trial.gaps.values()))
    # What either policy hides stays hidden: `tried` has the `mask` of both.
    shown = tuple(set(real.unmasked) & set(tried.unmasked))
    mask = Mask.of(tried.model_copy(update={"action": real.action, "unmasked": shown}))
    reason = grounds = why or tried.reason
    if after.tier and tried.evaluation is not None:
        grounds = mask.text(tried.evaluation.reason)
    return Difference(
        kind=kind,
        id=real.id,
        policy=real.policy,
        agent=real.agent,
        status=real.status,
        round=past.round,
        action=tried.action and mask.action(tried.action),
        before=past.verdict,
        after=after,
        reason="; ".join([mask.notice(reason), *unknown]),
        grounds="; ".join([mask.notice(grounds), *unknown]),
        unknown=unknown,
    )
