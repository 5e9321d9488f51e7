"""The rules that deserve a second look, and the thresholds that say so."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from signoff.report.rounds import RuleName
from signoff.report.totals import Report, Tally

MIN_COUNT = 20
_APPROVED_PERCENT = 90

Kind = Literal["always_approved", "mostly_expires", "broken"]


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
    return [
        Finding(kind, name, rule, count, out_of, message)
        for name, policy in report.policies
        for rule, tally in policy.rules
        for kind, count, out_of, message in _judge(tally, min_count)
    ]


def _judge(tally: Tally, min_count: int) -> Iterator[tuple[Kind, int, int, str]]:
    approved = tally.answers["approved"]
    objected = tally.answers["denied"] + tally.answers["edited"]
    settled = approved + objected + tally.timed_out
    # A broken rule asks about actions that it was never meant for, so those prove nothing.
    enough = approved - tally.broken >= min_count
    if enough and not objected and approved * 100 >= settled * _APPROVED_PERCENT:
        message = (
            f"People approved {approved:,} of {settled:,} unchanged, and denied or edited none. "
            "Consider tier 2, which approves and notifies."
        )
        yield "always_approved", approved, settled, message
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
