"""The rules that deserve a second look, and the thresholds that say so."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from signoff.report.bounds import percent, upper_bound
from signoff.report.rounds import RuleName
from signoff.report.totals import Report, Tally
from signoff.report.trials import SampleTrial
from signoff.report.versions import rule_in

MIN_COUNT = 20
_APPROVED_PERCENT = 90

Kind = Literal["always_approved", "mostly_expires", "broken", "sample_denied"]


class Finding(NamedTuple):
    finding: Kind
    policy: str
    rule: RuleName
    decisions: int
    out_of: int
    message: str


def thresholds(min_count: int) -> str:
    return (
        f"Always approved: people approved at least {min_count:,} unchanged, which is at least "
        f"{_APPROVED_PERCENT}% of those answered or timed out, and denied or edited none. Mostly "
        f"expires: at least {min_count:,} were answered or timed out, and over half timed out."
    )


def find(report: Report, min_count: int) -> list[Finding]:
    found = [
        Finding(kind, name, rule, count, out_of, message)
        for name, policy in report.policies
        for rule, tally in policy.rules
        for kind, count, out_of, message in _judge(tally, min_count, policy.samples.get(rule or ""))
    ]
    return [*_denied_samples(report), *found]


def _denied_samples(report: Report) -> Iterator[Finding]:
    for name, policy in report.policies:
        now = report.versions.now(name)
        for rule, trial in sorted(policy.samples.items()):
            current = rule_in(now, rule)
            stands = now is None or (current and current.floor < 3 and not current.shadow)
            if trial.objections and stands:
                answered = trial.objections + trial.answers["approved"]
                message = (
                    f"People denied or edited {trial.objections:,} of the {answered:,} samples "
                    "that they answered, and the rule approves others like them unseen. "
                    "Withdraw it: remove it, or give it tier 3 and no sample."
                )
                yield Finding("sample_denied", name, rule, trial.objections, answered, message)


def _judge(
    tally: Tally, min_count: int, samples: SampleTrial | None
) -> Iterator[tuple[Kind, int, int, str]]:
    approved = tally.answers["approved"]
    objected = tally.answers["denied"] + tally.answers["edited"]
    settled = approved + objected + tally.timed_out
    # A broken rule asks about actions that it was never meant for, so those prove nothing.
    # Nor do samples, whose rule approves already.
    telling = approved - tally.broken - (samples.answers["approved"] if samples else 0)
    if telling >= min_count and not objected and approved * 100 >= settled * _APPROVED_PERCENT:
        message = (
            f"People approved {approved:,} of {settled:,} unchanged, and denied or edited none. "
            "Even if no two were alike, they might object to as many as "
            f"{percent(upper_bound(telling, 0))}. This is a hint: change the rule only as "
            "Asking less suggests."
        )
        yield "always_approved", approved, settled, message
    settled += tally.answers["approved_together"] + tally.answers["approved_by_grant"]
    if settled >= min_count and tally.timed_out * 2 > settled:
        lapsed = tally.answers["approved_on_timeout"]
        message = (
            f"{tally.timed_out:,} of {settled:,} ({tally.timed_out / settled:.0%}) timed out"
            + (f", and the time-out approved {lapsed:,} of them" if lapsed else "")
            + ". Check its channel, its role and its timeout."
        )
        yield "mostly_expires", tally.timed_out, settled, message
    if tally.broken:
        message = (
            f"It could not be evaluated in {tally.broken:,} of its {tally.decisions:,} decisions. "
            "To see why, give such a request to signoff policy eval."
        )
        yield "broken", tally.broken, tally.decisions, message
