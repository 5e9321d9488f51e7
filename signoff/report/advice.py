"""The wording of suggestions, and of the rules that never matched."""

from collections.abc import Iterator
from itertools import groupby

from signoff.channels.words import label
from signoff.report.bounds import percent
from signoff.report.drafts import SAMPLE
from signoff.report.suggestions import Suggestion
from signoff.report.totals import Report
from signoff.report.words import decisions, many

SHOWN = 10
"""Of the suggestions that offer nothing. The JSON has them all."""
METHOD = (
    "A bound is the share of like actions that people might object to, at 95% confidence. It "
    "measures agreement with approvers, not whether they were right."
)
_LEFT_OUT = {
    "tier_4": "at tier 4",
    "several_people": "that needed several people or roles",
    "sensitive": "with sensitive data",
    "trouble": "also asked by a check, a broken rule, a lookup, a limit, a pause, an earlier "
    "denial or a claimed risk",
    "no_answer": "that no person answered",
    "revoked": "revoked",
    "outdated": "from before a change of rules or a denied sample",
    "near_copies": "that nearly repeat another",
    "forgotten": "too old to keep",
}


def shown(suggestions: list[Suggestion]) -> list[Suggestion]:
    return suggestions[: SHOWN + sum(one.draft is not None for one in suggestions)]


def closing(suggestions: list[Suggestion], min_count: int) -> str:
    if not suggestions:
        return (
            "No rule to paste: under today's rules, people have answered no action "
            f"{many(min_count, 'time')}."
        )
    hidden = len(suggestions) - len(shown(suggestions))
    return f"{hidden:,} more earned no rule; --json lists them. {METHOD}" if hidden else METHOD


def title(one: Suggestion) -> str:
    policy, action, shadow, asked_by = one.subject
    what = f"shadow rule {label(shadow)}" if shadow else label(action or "")
    where = f", asked by {_listed(asked_by)}" if asked_by else ""
    return f"{'Ready' if one.draft else 'No rule'}: {label(policy)} / {what}{where}"


def message(one: Suggestion) -> str:
    left_out = ", ".join(f"{count:,} {_LEFT_OUT[why]}" for why, count in one.left_out.items())
    parts = (_counts(one), left_out and f"Left out: {left_out}.", _verdict(one))
    return " ".join(filter(None, parts))


def _counts(one: Suggestion) -> str:
    (n, k), older = one.newer, one.older
    if not n:
        return f"All {many(older.n, 'answer')} count as one run." if older.n > 1 else ""
    counts = f"People denied or edited k = {k:,} of n = {n:,}"
    counts += f" newer answers, and {older.k:,} of {older.n:,} older." if older.n else "."
    shared = f", allowing for {one.tested:,} candidates" if one.tested > 1 else ""
    return (
        f"{counts} The bound is {percent(one.bound)}{shared}; the target is {one.target * 100:g}%."
    )


def _verdict(one: Suggestion) -> str:
    askers, more = _listed(one.subject.asked_by), many(one.more, "more approval")
    sampled = f"{SAMPLE:.0%} will still be asked about"
    match one.verdict:
        case "never":
            return "No rule is suggested on such answers, however many there are."
        case "too_few":
            return f"That is too few: it needs about {more}, with no objection."
        case "objections":
            return (
                "People object too often, so keep asking. "
                f"It would take about {more}, with no objection."
            )
        case "filtered":
            return "A rule applies to every agent from now on, so leave out --agent and --until."
        case "several_rules":
            return (
                f"The highest tier wins, so {askers} would each have to change. Make them stop "
                "overlapping, and the report can write the change."
            )
        case "own_role":
            return (
                f"The rule to change is {askers}, but it names a role, which a sampled rule "
                "cannot. That role would no longer be asked, so no change is suggested."
            )
        case "no_text":
            return (
                f"The rule to change is {askers or label(one.subject.shadow or '')}, but its text "
                "was not kept, and may forbid that. Set SIGNOFF_CONFIG to the policy's file."
            )
    if askers:
        return (
            f"The highest tier wins, so a new rule alone would do nothing. Replace the rule "
            f"{askers} with what follows, and {sampled}:"
        )
    if one.subject.shadow:
        return f"Replace the shadow rule with this one, and {sampled}:"
    return f"Add this to the policy's rules, and {sampled}:"


def _listed(names: tuple[str, ...]) -> str:
    return " and ".join(map(label, names))


def unmatched(report: Report) -> Iterator[str]:
    for name, policy in report.policies:
        for count, rules in groupby(policy.matches.unmatched(), lambda rule: rule.decisions):
            names = []
            for one in rules:
                notes = {"shadow": one.shadow, "since removed": not one.in_force}
                notes["from the file"] = one.from_file
                said = ", ".join(note for note, applies in notes.items() if applies)
                names.append(label(one.rule) + (f" ({said})" if said else ""))
            yield f"{label(name)}, in {decisions(count)}: {', '.join(names)}."
        if count := policy.matches.without_text:
            yield (
                f"{label(name)}: the rules behind {decisions(count)} are unknown, since no text "
                "was kept. Set SIGNOFF_CONFIG to the policy's file."
            )
