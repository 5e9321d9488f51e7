"""Runs stored proposals through another configuration, and says what would have gone otherwise."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from typing import Any

from pydantic import Field

from signoff.machine import steps
from signoff.policies.governance import blocked_options
from signoff.policies.limits import EXACT, SharedState, charges, takes_room
from signoff.policies.masking import Mask
from signoff.policies.policy import Policy
from signoff.schemas.actions import Action
from signoff.schemas.base import Model
from signoff.schemas.config import Limit
from signoff.schemas.decision import Decision, Event, Status
from signoff.schemas.evaluation import Cause
from signoff.simulate.past_proposals import (
    PastProposal,
    Verdict,
    denied_edit,
    first_proposal,
    people_denied,
)
from signoff.store.decisions import Unreadable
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


@dataclass
class Tally:
    replayed: int = 0
    changed: int = 0
    without_proposal: int = 0
    unreadable: int = 0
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
            "changes": {kind: self.kinds[kind] for kind in KINDS},
            "policies_gone": dict(self.gone),
            "asked": sides(self.asked),
            "load": {role: sides(self.load[role]) for role in sorted(self.load)},
        }


class _Ledger:
    """One limit's sliding window, which workers keep in Redis."""

    def __init__(self, limit: Limit) -> None:
        self.limit = limit
        self._entries: deque[tuple[datetime, str, Decimal]] = deque()
        self._totals: dict[str, Decimal] = {}

    def used(self, agent: str, now: datetime) -> Decimal:
        while self._entries and self._entries[0][0] <= now - self.limit.window:
            _, lapsed, amount = self._entries.popleft()
            self._add(lapsed, amount.copy_negate())
        return self._totals.get(self._owner(agent), Decimal(0))

    def charge(self, agent: str, amount: Decimal, now: datetime) -> None:
        self._entries.append((now, self._owner(agent), amount))
        self._add(self._owner(agent), amount)

    def _owner(self, agent: str) -> str:
        return agent if self.limit.per == "agent" else ""

    def _add(self, owner: str, amount: Decimal) -> None:
        if total := EXACT.add(self._totals.pop(owner, Decimal(0)), amount):
            self._totals[owner] = total


class Replay:
    """Give `run` the decisions that `span` admits. `tally` is complete once it is exhausted."""

    def __init__(
        self,
        policies: Mapping[str, Policy],
        wanted: Filter,
        events: Callable[[str], Iterable[Event]],
    ) -> None:
        self._policies, self._wanted, self._events = policies, wanted, events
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
        held_back: list[tuple[datetime, str, PastProposal, Decision]] = []
        for stored in history:
            try:
                if isinstance(stored.record, Unreadable):
                    raise stored.record
                decision = stored.record.decision
                policy = self._policies.get(decision.policy)
                if not (self._reported(decision) or (policy and policy.limits)):
                    continue
                past = first_proposal(decision, policy, self._trail)
            except Unreadable as error:
                self.tally.unreadable += 1
                yield error
                continue
            if past and policy and policy.limits:
                heapq.heappush(held_back, (past.at, decision.id, past, decision))
            else:
                yield from self._compare(past, decision)
            while held_back and (
                held_back[0][0] <= decision.created_at or len(held_back) > _MOST_HELD_BACK
            ):
                yield from self._compare(*heapq.heappop(held_back)[2:])
        while held_back:
            yield from self._compare(*heapq.heappop(held_back)[2:])

    def _trail(self, decision_id: str) -> Iterable[Event]:
        try:
            return self._events(decision_id)
        except ValueError:
            raise Unreadable(f"the audit trail of decision {decision_id} is damaged") from None

    def _reported(self, decision: Decision) -> bool:
        wanted = self._wanted
        return (
            wanted.agent in (None, decision.agent)
            and wanted.status in (None, decision.status)
            and (wanted.since is None or decision.created_at >= wanted.since)
        )

    def _compare(self, past: PastProposal | None, real: Decision) -> list[Difference]:
        policy = self._policies.get(real.policy)
        tried = self._try(past, policy, past.at, charge=True) if past and policy else None
        if not self._reported(real):
            return []
        if past is None:
            found = self._without_proposal(real, policy)
        elif policy is None or tried is None:
            after = Verdict(outcome="fail")
            self.tally.count(past.verdict, after)
            self.tally.gone[real.policy] += 1
            why = f"there is no policy {real.policy!r}"
            found = [_difference("policy_gone", real, past, past.decision, after, why)]
        else:
            found = self._with_proposal(past, real, tried, policy)
        self.tally.changed += bool(found)
        self.tally.kinds.update(difference.kind for difference in found)
        return found

    def _with_proposal(
        self, past: PastProposal, real: Decision, tried: Decision, policy: Policy
    ) -> list[Difference]:
        after = Verdict.of(tried)
        if real.changes and _could_be_the_same(past.verdict, after):
            past = replace(past, verdict=after)
        self.tally.count(past.verdict, after)
        kind = _kind(real, past.verdict, after)
        found = [_difference(kind, real, past, tried, after)] if kind else []
        if kind != "denied_now_approved" and (edit := denied_edit(real)):
            tried = self._try(edit, policy, past.at, charge=False)
            if tried.approved:
                kind, after = "denied_now_approved", Verdict.of(tried)
                found.append(_difference(kind, real, edit, tried, after))
        return found

    def _without_proposal(self, real: Decision, policy: Policy | None) -> list[Difference]:
        if policy and real.status is Status.ABSTAINED and real.blocked and not real.space.options:
            now = real.model_copy(update={"blocked": blocked_options(policy, real.request)})
            if options := now.space.options:
                before, after = Verdict(outcome="abstain"), Verdict(outcome="select")
                self.tally.count(before, after)
                past = PastProposal(real, 1, real.created_at, before)
                why = f"{options[0].name!r} is no longer blocked"
                return [_difference("unblocked", real, past, real, after, why)]
        self.tally.without_proposal += 1
        return []

    def _try(
        self, past: PastProposal, policy: Policy, booked: datetime, *, charge: bool
    ) -> Decision:
        """The approve step, with the limits as they stand at `booked`."""
        decision, agent = past.decision, past.decision.agent
        charged = charges(policy, decision)
        ledgers = {c.limit.name: self._ledgers[policy.name, c.limit.name] for c in charged}
        used = {name: ledger.used(agent, booked) for name, ledger in ledgers.items()}
        standing = past.standing
        if charged and not standing and decision.fingerprint == policy.fingerprint:
            # This very policy found its limit full. What filled it may have left history since,
            # or have been stamped a moment later by a worker that won the race.
            full = (name for name in ledgers if Cause.LIMIT.of(name) in past.causes)
            standing = next((f"the limit {name!r} was full at the time" for name in full), None)
        shared = SharedState(standing, past.denial, charged, used)
        tried = steps.approve(decision, policy, past.at, shared).decision
        if charge and takes_room(tried):
            for one in charged:
                ledgers[one.limit.name].charge(agent, one.amount, booked)
        return tried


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
    kind: str, real: Decision, past: PastProposal, tried: Decision, after: Verdict, why: str = ""
) -> Difference:
    """`why` is for when no rule was tried."""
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
        reason=mask.notice(reason),
        grounds=mask.notice(grounds),
    )
