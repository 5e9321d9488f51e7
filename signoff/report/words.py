"""The report's wording, the same in the terminal and on the page."""

from collections import Counter

from signoff.channels.words import label
from signoff.report.bounds import percent
from signoff.report.rounds import BY_PEOPLE, RuleName
from signoff.report.totals import ENDINGS, PolicyTally, Report, Tally
from signoff.report.trials import WOULD, SampleTrial, ShadowTrial, Trial
from signoff.store.history import Filter

FINDINGS = {
    "always_approved": "Always approved",
    "mostly_expires": "Mostly expires",
    "broken": "Broken",
    "sample_denied": "Sample denied",
}
NO_FINDINGS = "No rule stands out."
NOT_JUDGED = "Rules are not judged under --status, since it leaves out the other endings."
OVERLAP = "A decision counts under every rule that it matched in any round, so rules overlap."
ASKING = (
    "A rule is counted only where it set the tier that asked, or drew a sample. Approved means "
    "by people, unchanged. Times to answer are approximate, within 1%, and leave out "
    "time-outs."
)
MANY_AGENTS = "There were too many agents to keep track of, so these counts may be too low."
ANSWER_COLUMNS = ("Asked", "Approved", "Edited", "Denied", "Timed out", "Median", "90th")
ACTION_COLUMNS = ("Total", "Approved", "Denied", "Asked", "People approved", "People objected")
SHADOW_COLUMNS = (
    *("Matched", "Broken", "Would approve", "Would ask", "Would deny"),
    *("Agreed", "Differed", "Bound"),
)
SAMPLE_COLUMNS = ("Asked", "Approved", "Denied", "Edited", "Distinct", "Bound")
ACTIONS = "An action counts as it was first proposed. To object is to deny or edit."
SHADOWS = (
    "Agreed and Differed compare people's own answers with what the rule would have approved or "
    "denied. The bound is on how often they differ, at 95% confidence, with near copies as one."
)
SAMPLES = (
    "The bound is on how often people would deny or edit what the rule approves, at 95% "
    "confidence, from the distinct answers."
)
_ACTIONS_SHOWN = 20


def rule(name: RuleName) -> str:
    """Unusual names are quoted, so none can pose as the default."""
    return "(default tier)" if name is None else label(name)


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def decisions(count: int) -> str:
    return many(count, "decision")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    if seconds < 3599.5:
        parts = zip(divmod(round(seconds), 60), "ms", strict=True)
    elif seconds < 86_370:
        parts = zip(divmod(round(seconds / 60), 60), "hm", strict=True)
    else:
        parts = zip(divmod(round(seconds / 3600), 24), "dh", strict=True)
    return " ".join(f"{count}{unit}" for count, unit in parts if count)


def tokens(count: int) -> str:
    for size, suffix in ((10**9, "B"), (10**6, "M"), (10**3, "k")):
        if count >= size * 0.99995:
            return f"{count / size:.1f}{suffix}"
    return str(count)


def share(part: int, whole: int) -> str:
    """Only none is 0%, and only all is 100%."""
    rounded = round(100 * part / whole)
    if rounded in (0, 100) and 0 < part < whole:
        return "over 99%" if rounded else "under 1%"
    return f"{rounded}%"


def endings(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[name]:,} {name}" for name in ENDINGS if counts[name])


def answers(tally: Tally) -> list[str]:
    """The cells under ANSWER_COLUMNS."""
    people = (tally.answers["approved"], tally.answers["edited"], tally.answers["denied"])
    counts = [f"{count:,}" for count in (tally.asked, *people, tally.timed_out)]
    return [*counts, *(duration(tally.waits.percentile(rank)) for rank in (50, 90))]


def actions(policy: PolicyTally) -> list[tuple[str, list[str]]]:
    """The busiest, each with its cells under ACTION_COLUMNS."""
    rows = []
    for name, one in policy.by_action.ranked()[:_ACTIONS_SHOWN]:
        counts = (one.decisions, one.endings["approved"], one.endings["denied"], one.asked)
        people = (one.answers["approved"], one.answers["denied"] + one.answers["edited"])
        rows.append(("(no action)" if name is None else label(name), _cells(*counts, *people)))
    return rows


def other_actions(policy: PolicyTally) -> str:
    if not policy.by_action.exact:
        return "there were too many actions to keep track of, so these counts may be too low"
    hidden = len(policy.by_action.members) - _ACTIONS_SHOWN
    return f"--json lists {many(hidden, 'more action')}" if hidden > 0 else ""


def shadow(trial: ShadowTrial) -> list[str]:
    """The cells under SHADOW_COLUMNS."""
    would = (trial.would[name] for name in WOULD)
    counts = _cells(trial.matched, trial.broken, *would, trial.agreed, trial.disagreed)
    return [*counts, _bound(trial)]


def sample(trial: SampleTrial) -> list[str]:
    """The cells under SAMPLE_COLUMNS."""
    people = (trial.answers[name] for name in BY_PEOPLE)
    return [*_cells(trial.answers.total(), *people, len(trial.evidence)), _bound(trial)]


def _cells(*counts: int) -> list[str]:
    return [f"{count:,}" for count in counts]


def _bound(trial: Trial) -> str:
    return "-" if (bound := trial.bound) is None else percent(bound)


def rechecks(tally: Tally) -> str:
    parts = (
        (tally.denied_on_recheck, "denied while waiting"),
        (tally.rechecked, "tightened"),
        (tally.revoked, "revoked after approval"),
    )
    said = ", ".join(f"{count:,} {what}" for count, what in parts if count)
    return said and f"On a recheck: {said}."


def other_asking(policy: PolicyTally) -> str:
    """What the columns of a policy's answers leave unexplained."""
    answered = policy.total.answers
    no_rule = "asked by a check, a lookup, a limit, a pause or a claimed risk alone"
    parts = (
        (policy.asked_by_no_rule, no_rule),
        (answered["denied_on_recheck"], "denied by a recheck"),
        (answered["denied_as_twin"], "denied along with a twin"),
        (answered["approved_together"], "approved in bulk"),
        (answered["approved_by_grant"], "approved by a grant while waiting"),
        (answered["approved_on_timeout"], "approved by a time-out"),
        (answered["cancelled"], "cancelled while waiting"),
        (answered["open"], "still waiting"),
    )
    return "; ".join(f"{count:,} {what}" for count, what in parts if count)


def scope(wanted: Filter) -> str:
    names = {"policy": wanted.policy, "agent": wanted.agent, "status": wanted.status}
    times = {"since": wanted.since, "before": wanted.until}
    parts = [f"{key} {label(name)}" for key, name in names.items() if name]
    parts += [f"{key} {at.astimezone():%Y-%m-%d %H:%M}" for key, at in times.items() if at]
    return ", ".join(parts)


def headline(report: Report, wanted: Filter) -> str:
    only = scope(wanted)
    if report.days:
        first, last = min(report.days), max(report.days)
        span = f"on {first}" if first == last else f"from {first} to {last}"
        return f"{decisions(report.total.decisions)} {span}" + (f" ({only})" if only else "")
    if only:
        return f"No decisions match: {only}."
    if report.unreadable:
        return "No decisions could be read."
    return "No decisions yet, so there is nothing to report."


def unreadable(report: Report) -> str:
    more = "; and more" if report.unreadable > len(report.problems) else ""
    problems = "; ".join(report.problems)
    return f"Left out {decisions(report.unreadable)} that could not be read: {problems}{more}."
