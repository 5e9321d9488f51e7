"""Which rules had a part in a decision, which of them asked a person, and what came of it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision, Event, Status
from signoff.schemas.evaluation import Cause
from signoff.schemas.llm import CacheUse
from signoff.schemas.values import decode
from signoff.store.decisions import Unreadable

RuleName = str | None
"""None is the default tier, which no rule's name can be mistaken for."""

Answer = Literal[
    "approved",
    "edited",
    "denied",
    "expired",
    "approved_on_timeout",
    "cancelled",
    "open",
    "denied_on_recheck",
    "approved_together",
    "approved_by_grant",
    "denied_as_twin",
]
BY_PEOPLE: tuple[Answer, ...] = ("approved", "denied", "edited")
"""What counts as evidence. A denial in bulk does, or leaving it out would flatter a rule."""
_UNREAD: dict[str, Answer] = {"together": "approved_together", "grant": "approved_by_grant"}
"""By the detail of their event, the approvals that nobody gave to that decision alone."""


class Round(NamedTuple):
    rules: tuple[RuleName, ...]
    """Those that matched or could not be evaluated."""
    broken: tuple[RuleName, ...]
    tier: int | None
    causes: tuple[str, ...]
    asked_by: tuple[RuleName, ...] | None = None
    """Those that set the tier or drew a sample. None if nobody was asked; empty if, say, a limit
    asked."""
    timed: bool = False
    """Whether people settled it or edited it."""

    def named_by(self, cause: Cause) -> list[str]:
        return sorted(name for name in self.rules if name and cause.of(name) in self.causes)


class Shadow(NamedTuple):
    broken: bool
    would: str
    as_proposed: bool
    """Whether it judged the action before any edit, as people's first answer did."""


class Story(NamedTuple):
    """What happened, in names and codes alone, so that many decisions have the same story.

    The archive stores it. To change it, or how it is told, raise `stories.VERSION`.
    """

    policy: str
    fingerprint: str | None
    action: str | None
    """As it was first proposed."""
    ending: str
    rounds: tuple[Round, ...]
    answer: Answer | None
    """What became of that action, if people were asked."""
    shadows: dict[str, Shadow]
    blocked: tuple[str, ...]
    """The options that were ruled out before one was chosen."""
    several_people: bool
    """Whether the last round needed more than one."""
    sensitive: bool
    """By the agent's or the model's own account."""
    rechecked: bool
    denied_on_recheck: bool
    """In any round, so `answer` may be an earlier edit."""
    revoked: bool

    @property
    def asking(self) -> list[Round]:
        return [round for round in self.rounds if round.asked_by is not None]


class Telling(NamedTuple):
    """A story, and what sets one decision apart from the others that have it."""

    story: Story
    action: Action | None
    seconds: list[float]
    """How long people took over each timed round."""
    revocation: Event | None
    cache: CacheUse


def tell(decision: Decision, lines: Sequence[bytes]) -> Telling:
    """The record holds only the last evaluation. Events are parsed only if they add to it."""
    trail = b"".join(lines)

    def events(mark: bytes) -> list[Event]:
        found = (line for line in lines if mark in line) if mark in trail else ()
        return [Event.model_validate(decode(line)) for line in found]

    def of_kind(kind: str) -> list[Event]:
        return [event for event in events(b'"%b"' % kind.encode()) if event.kind == kind]

    def approved_with(detail: str) -> bool:
        found = events(b'"%b":' % detail.encode()) if decision.decided_by else ()
        return any(event.kind == "approved" and detail in event.details for event in found)

    try:
        rechecks = of_kind("rechecked") if decision.expires_at or decision.changes else []
        overruled = _denied_on_recheck(decision)
        asked = of_kind("asked") if decision.changes or overruled or rechecks else []
        timed = list(_rounds(decision, {event.round: event for event in asked}, rechecks))
        if unread := next((how for mark, how in _UNREAD.items() if approved_with(mark)), None):
            timed[-1] = (timed[-1][0]._replace(timed=False), None)
        revoked = of_kind("revoked") if decision.revoked or decision.stale else []
        shadows: dict[str, Shadow] = {}
        # Not from the record, since a released client that claims it drops them.
        for event in events(b'"shadows":'):
            for one in event.details.get("shadows", ()):
                found = Shadow(one["outcome"] == "broken", str(one["would"]), event.round == 1)
                shadows.setdefault(str(one["name"]), found)
        cache = CacheUse.of(events(b'"cache":'))
    except (ValueError, KeyError, TypeError):
        raise Unreadable(f"the audit trail of decision {decision.id} is damaged") from None
    rounds = tuple(round for round, _ in timed)
    action = decision.changes[0].before if decision.changes else decision.action
    needs = decision.requirements.needs if decision.requirements else ()
    risk = decision.rationale.risk if decision.rationale else None
    story = Story(
        decision.policy,
        decision.fingerprint,
        action.name if action else None,
        decision.status.value if decision.ended else "open",
        rounds,
        _answer(decision, unread) if rounds and rounds[0].asked_by is not None else None,
        shadows,
        tuple(blocked.name for blocked in decision.blocked),
        several_people=sum(need.quorum for need in needs) > 1,
        sensitive=bool(risk and risk.sensitivity != "none"),
        rechecked=bool(rechecks),
        denied_on_recheck=overruled,
        revoked=bool(revoked),
    )
    waits = [seconds for _, seconds in timed if seconds is not None]
    return Telling(story, action, waits, revoked[0] if revoked else None, cache)


def _denied_on_recheck(decision: Decision) -> bool:
    waited = decision.expires_at is not None
    by_people = decision.decided_by or decision.repeats
    return waited and decision.status is Status.DENIED and not by_people


def _rounds(
    decision: Decision, asked: dict[int, Event], rechecks: list[Event]
) -> Iterator[tuple[Round, float | None]]:
    """Each with the seconds that people took, if it is timed."""

    def as_asked(number: int) -> Round:
        event = asked[number]
        added = (name for later in rechecks if later.round == number for name in later.rules)
        causes = tuple(map(str, event.details.get("causes", ())))
        return _round((*event.rules, *added), event.tier, causes)

    for change in decision.changes:
        took = change.at - asked[change.round].at
        yield as_asked(change.round)._replace(timed=True), took.total_seconds()
    if _denied_on_recheck(decision):
        yield as_asked(decision.round), None
    if (evaluation := decision.evaluation) is None:
        return
    causes = evaluation.causes
    if rechecks and evaluation.requirements and decision.round in asked:
        causes += as_asked(decision.round).causes  # A higher tier replaces them.
    last = _round(tuple(rule.name for rule in evaluation.rules), evaluation.tier, causes)
    if not (decision.expires_at and evaluation.requirements):
        yield last._replace(asked_by=None), None
    elif decision.decided_by and decision.ended_at:
        asked_at = decision.expires_at - evaluation.requirements.timeout
        yield last._replace(timed=True), (decision.ended_at - asked_at).total_seconds()
    else:
        yield last, None


@lru_cache(maxsize=1024)
def _round(fired: tuple[str, ...], tier: int | None, causes: tuple[str, ...]) -> Round:
    broken = {name for name in fired if Cause.BROKEN.of(name) in causes}
    by_default = Cause.DEFAULT in causes
    rules: set[RuleName] = {*fired, *([None] if by_default or broken == set(fired) else [])}
    asked_by: set[RuleName] = {
        name for name in fired if Cause.RULE.of(name) in causes or Cause.SAMPLE.of(name) in causes
    }
    asked_by |= {*broken, *([None] if by_default else [])}
    return Round(_in_order(rules), _in_order(broken), tier, causes, _in_order(asked_by))


def _in_order(names: Iterable[RuleName]) -> tuple[RuleName, ...]:
    return tuple(sorted(names, key=lambda name: name or ""))


def _answer(decision: Decision, unread: Answer | None) -> Answer:
    if decision.changes:
        return "edited"
    match decision.status:
        case Status.APPROVED:
            return unread or ("approved" if decision.decided_by else "approved_on_timeout")
        case Status.DENIED if decision.repeats:
            return "denied_as_twin"
        case Status.DENIED:
            return "denied" if decision.decided_by else "denied_on_recheck"
        case Status.EXPIRED:
            return "expired"
    return "cancelled" if decision.ended else "open"
