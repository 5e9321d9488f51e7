"""Says where a sampled rule could take people's place, and elsewhere why not.

Older answers pick the candidates, and newer ones, which had no part in that, must prove them.
"""

import math
from typing import Literal, NamedTuple

from signoff.report.bounds import DOUBT, needed, upper_bound
from signoff.report.candidates import Candidate, Subject
from signoff.report.drafts import Draft, draft, name_for
from signoff.report.evidence import Counts
from signoff.report.totals import Report
from signoff.report.versions import by_name_alone, rule_in
from signoff.schemas.config import PolicySpec

TARGET = 0.05

Verdict = Literal[
    "offered", "several_rules", "own_role", "no_text", "filtered", "too_few", "objections", "never"
]
_PROVED = ("offered", "several_rules", "own_role", "no_text", "filtered")


class Suggestion(NamedTuple):
    subject: Subject
    verdict: Verdict
    older: Counts
    newer: Counts
    bound: float
    target: float
    tested: int
    """How many candidates share the doubt."""
    more: int
    """About how many more approvals it needs, if nobody objects again."""
    left_out: dict[str, int]
    draft: Draft | None = None


def suggest(report: Report, target: float, min_count: int, *, partial: bool) -> list[Suggestion]:
    """Offers first, then the most answered. A `partial` history earns no rule."""
    now = report.versions.now
    ranked = [one for _, one in report.candidates.ranked()]
    sides = [(one, *_sides(one)) for one in ranked if _stands(one.subject, now(one.subject.policy))]
    # One with too few answers cannot pass whatever they say, so it takes none of the doubt.
    least = needed(0, target)
    tested = {one.subject for one, old, new in sides if old.k <= old.n * target and new.n >= least}
    found = []
    for one, older, newer in sides:
        subject = one.subject
        shares = len(tested) + (subject not in tested)
        bound = upper_bound(*newer, DOUBT / shares)
        verdict: Verdict
        more = 0
        if not len(one.evidence) and one.left_out.keys() - {"outdated", "no_answer"}:
            verdict = "never"
        elif subject in tested and bound <= target:
            verdict = "filtered" if partial else _way(subject, now(subject.policy))
        else:
            objects = any(side.k > side.n * target for side in (older, newer))
            verdict = "objections" if objects else "too_few"
            more = _more(older, newer, target, DOUBT / shares)
        if verdict in _PROVED or one.answered >= min_count:
            others = {"near_copies": one.evidence.copies, "forgotten": one.evidence.forgotten}
            left_out = {str(why): count for why, count in one.left_out.items()} | others
            left_out = {why: count for why, count in left_out.items() if count}
            found.append(
                Suggestion(subject, verdict, older, newer, bound, target, shares, more, left_out)
            )
    offers = [one.subject for one in found if one.verdict == "offered"]

    def drafted(one: Suggestion) -> Suggestion:
        if one.verdict != "offered":
            return one
        policy, asked_by = one.subject.policy, one.subject.asked_by
        beside = [other for other in offers if (other.policy, other.asked_by) == (policy, asked_by)]
        return one._replace(draft=draft(one.subject, now(policy), beside))

    return sorted(map(drafted, found), key=lambda one: one.verdict not in _PROVED)


def _sides(one: Candidate) -> tuple[Counts, Counts]:
    """A person wrote a shadow rule before any of its answers, so all of them are newer."""
    return (Counts(0, 0), one.evidence.counts()) if one.subject.shadow else one.evidence.split()


def _more(older: Counts, newer: Counts, target: float, doubt: float) -> int:
    least = needed(newer.k, target, doubt)
    if not older.n:
        return max(1, least - newer.n)
    whole = max((3 * least - 1) // 2, 3 * math.ceil(older.k / target))  # A third will be older.
    return max(1, least - newer.n, whole - older.n - newer.n)


def _stands(subject: Subject, now: PolicySpec | None) -> bool:
    """Whether the policy still asks in this way. History with no kept text cannot tell."""
    if now is None:
        return True
    shadow, adopted = rule_in(now, subject.shadow), rule_in(now, name_for(subject))
    if (subject.shadow and not (shadow and shadow.shadow)) or (adopted and adopted.sample):
        return False
    askers = [rule_in(now, name) for name in subject.asked_by]
    if not all(rule and rule.floor > 2 and not (rule.shadow or rule.deny) for rule in askers):
        return False
    others = (r for r in now.rules if not r.shadow and r.name not in subject.asked_by)
    floor = max((rule.floor for rule in askers if rule), default=1)
    telling = (rule for rule in others if rule.floor >= floor)
    return not (subject.action and any(by_name_alone(rule, subject.action) for rule in telling))


def _way(subject: Subject, now: PolicySpec | None) -> Verdict:
    if len(subject.asked_by) > 1:
        return "several_rules"
    asker = rule_in(now, next(iter(subject.asked_by), None))
    if now and asker and asker.role and (asker.role != now.approval.role or now.escalation):
        return "own_role"  # It would drop out of the samples, and of what other rules ask about.
    return "no_text" if now is None and (subject.asked_by or subject.shadow) else "offered"
