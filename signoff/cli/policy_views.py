"""What `signoff policy` finds, drawn for a terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from signoff.channels import words
from signoff.channels.words import label, literal, prose
from signoff.cli.output import out, sheet, table
from signoff.policies.config import Finding
from signoff.report.words import many
from signoff.schemas.base import format_duration
from signoff.schemas.evaluation import Requirements
from signoff.simulate.cases import Result
from signoff.simulate.dry_run import DryRun, TriedLimit, TriedRule
from signoff.simulate.past_proposals import Verdict
from signoff.simulate.replay import KINDS, Difference, Tally

_OUTCOMES = {"approve": "green", "ask": "yellow", "deny": "red", "fail": "red"}
_LONGEST_VALUE = 200
_WORST = "denied_now_approved"
_ALARMING = ("edited_now_approved", "forbidden_now_approved")
_NAME_AN_ACTION = (
    """To try one, add --action NAME, and --arguments '{"amount": 50}' if it has any."""
)


def _cut(text: str, most: int = _LONGEST_VALUE) -> str:
    return text if len(text) <= most else f"{text[:most]}…"


def _grid(*rows: tuple[Text | str, Text | str]) -> Table:
    grid = Table.grid(Column(no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for row in rows:
        grid.add_row(*row)
    return grid


def show_findings(path: Path, findings: Sequence[Finding]) -> None:
    for finding in findings:
        style = "bold red" if finding.level == "error" else "yellow"
        where = f"{finding.file}, line {finding.line}" if finding.line else finding.file
        heading = Text.assemble((f"{finding.level}: ", style), (prose(where), "bold"))
        out.print(heading + Text(f": {prose(finding.key)}" if finding.key else ""), soft_wrap=True)
        out.print(Padding(prose(finding.message), (0, 0, 0, 2), expand=False))
    errors = sum(finding.level == "error" for finding in findings)
    if findings:
        out.print(f"\n{many(errors, 'error')}, {many(len(findings) - errors, 'warning')}")
    else:
        out.print(f"{prose(str(path))} has no errors and no warnings", style="green")


def show_dry_run(dry_run: DryRun, *, heading: str | None, first: bool) -> None:
    if not first:
        out.print()
    if heading:
        out.rule(Text(prose(heading)), align="left", style="dim")
    action = dry_run.action
    outcome = "the model would choose" if dry_run.outcome == "select" else dry_run.outcome
    checks = [
        Text(f"{prose(check.name)} passed")
        if check.passed
        else Text(f"{prose(check.name)} failed: {prose(check.detail)}", "bold yellow")
        for check in dry_run.checks
    ]
    rows: dict[str, Text | str | list[str]] = {
        "Outcome": Text(outcome, f"bold {_OUTCOMES.get(dry_run.outcome, '')}"),
        "Why": "" if dry_run.outcome == "select" else prose(dry_run.reason),
        "Policy": prose(dry_run.policy),
        "Options": ", ".join(map(label, dry_run.options)),
        "Blocked": [f"{label(b.name)}: {prose(b.reason)}" for b in dry_run.blocked],
        "Action": Text(words.title(action), "bold") if action else "",
        "Arguments": [
            f"{label(name)}: {_cut(literal(value))}"
            for name, value in (action.arguments if action else {}).items()
        ],
        "Lookups": [
            prose(one.problem) or f"{label(name)}: {_cut(literal(one.value))}"
            for name, one in dry_run.lookups.items()
        ],
        "Checks": Text("\n").join(checks),
        "Limits": list(map(_limit, dry_run.limits)),
        "Sampled": [
            f"{prose(rule.name)}: {rule.sample * 100:g}% go to a person; no lot is drawn here"
            for rule in dry_run.rules
            if dry_run.outcome == "approve" and rule.outcome == "matched"
            if rule.sample and not rule.shadow
        ],
        "Notice": f"in {prose(dry_run.notice_channel)}" if dry_run.notice_channel else "",
        "Asks": _asks(dry_run.requirements) if dry_run.requirements else "",
    }
    out.print(sheet(rows))
    if dry_run.rules:
        rules = table("Rule", "Result", "When, and what it read", keep=("Result",))
        for rule in dry_run.rules:
            dim = "dim" if rule.outcome == "unmatched" else ""
            rules.add_row(prose(rule.name), _result(rule), _reading(rule), style=dim)
        out.print("", rules)
    if dry_run.outcome == "select":
        out.print(f"\nNo model is called here. {_NAME_AN_ACTION}")


def _limit(limit: TriedLimit) -> str:
    whose = f" for {_cut(literal(limit.owner))}" if limit.owner else ""
    adds = f"adds {limit.adds} of {limit.max} in {limit.window}{whose}, taken as unused"
    return f"{prose(limit.name)}: {prose(limit.problem) or adds}"


def _asks(requirements: Requirements) -> list[str]:
    lines = [
        f"{need.quorum} from {need.role.name}: {', '.join(need.role.members) or 'nobody'}"
        for need in requirements.needs
    ]
    where = f"in {requirements.channel}" if requirements.channel else "at the command line"
    silence = "approves" if requirements.on_timeout == "approve" else "expires"
    lines.append(f"{where}; {silence} after {format_duration(requirements.timeout)}")
    return list(map(prose, lines))


def _result(rule: TriedRule) -> Text:
    if rule.outcome == "unmatched":
        result = Text("no match")
    elif rule.outcome == "broken":
        result = Text(f"broken: tier {rule.tier}", "bold yellow")
    elif rule.tier:
        result = Text(f"match: tier {rule.tier}", "bold")
    else:
        result = Text("match: deny", "bold red")
    lines = [result]
    if rule.shadow:
        lines.append(Text(f"shadow: would {rule.would}" if rule.would else "shadow", "magenta"))
    if rule.sample:
        lines.append(Text(f"samples {rule.sample * 100:g}%"))
    return Text("\n").join(lines)


def _reading(rule: TriedRule) -> Text:
    lines = [Text(prose(rule.description), "italic")] if rule.description else []
    lines.append(Text(prose(rule.when)))
    lines += [Text(f"  {prose(p)} is {_cut(literal(v))}", "cyan") for p, v in rule.values.items()]
    lines += [Text(f"  {prose(path)} is absent", "cyan") for path in rule.absent]
    lines += [Text(f"  {prose(path)} is unknown", "cyan") for path in rule.unknown]
    if rule.outcome == "broken":
        lines.append(Text(f"  {prose(rule.detail)}", "yellow"))
    return Text("\n").join(lines)


def show_results(results: Sequence[Result]) -> None:
    for result in results:
        mark = Text("pass  ", "green") if result.passed else Text("FAIL  ", "bold red")
        out.print(mark + Text(prose(result.name)), soft_wrap=True)
        if not result.passed:
            rows = [
                (key, f"expected {_value(wanted)}, found {_value(result.found[key])}")
                for key, wanted in result.expected.items()
                if wanted != result.found[key]
            ]
            details = _grid(*rows, ("why", prose(result.reason)))
            out.print(Padding(details, (0, 0, 0, 6), expand=False))
    failed = sum(not result.passed for result in results)
    totals = f"\n{len(results) - failed:,} passed, {failed:,} failed"
    out.print(totals, style="bold red" if failed else "green")


def _value(value: object) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(label, value))}]"
    return "none" if value is None else str(value)


def room_for(kind: str) -> int:
    """How many examples are shown. The rest must not push the first kind off the screen."""
    return 5 if kind == _WORST else 2


def show_replay(path: Path, tally: Tally, examples: Mapping[str, Sequence[Difference]]) -> None:
    changed = f"{tally.changed:,} would change" if tally.changed else "nothing would change"
    if not tally.replayed:  # A misspelt filter must not read as an all-clear.
        changed = "there was nothing to compare"
    replayed = f"Replayed {many(tally.replayed, 'decision')} under {prose(str(path))}"
    out.print(f"{replayed}: {changed}.", style="bold")
    if tally.without_proposal:
        left_out = many(tally.without_proposal, "decision")
        out.print(f"Left out: {left_out} in which no action reached the rules.", style="dim")
    if tally.unreadable:
        out.print(f"Could not read {many(tally.unreadable, 'decision')}.", style="red")
    for count, what in (
        (tally.never_fetched, "would ask here for want of a lookup that was never fetched"),
        (tally.masked, "would ask here for want of a value that is kept masked"),
        (tally.undrawn, "might be sampled, but no worker has made the key that draws them yet"),
    ):
        if count:
            out.print(f"Not known: {many(count, 'decision')} {what}.", style="yellow")
    for kind, title in KINDS.items():
        if count := tally.kinds[kind]:
            alarming = "bold yellow" if kind in _ALARMING else "bold"
            style = "bold red reverse" if kind == _WORST else alarming
            out.print(Text.assemble("\n", (f"{title}: {count:,}", style)))
            rows = [(found.id, _example(found)) for found in examples[kind]]
            if count > len(rows):
                rows.append(("", Text(f"and {count - len(rows):,} more; --json lists all", "dim")))
            if kind == "policy_gone":
                gone = ", ".join(f"{label(name)} ({n:,})" for name, n in tally.gone.items())
                rows.insert(0, ("Policies", Text(gone)))
            out.print(Padding(_grid(*rows), (0, 0, 0, 2), expand=False))
        elif kind == _WORST and tally.changed:
            out.print(
                "\nNothing that people denied would be approved automatically.", style="green"
            )
    if tally.asked:
        out.print("", _load(tally))
    if worst := tally.kinds[_WORST]:  # Again, since the end of a long report is what stays in view.
        out.print(
            f"\nBefore you deploy: it approves {worst:,} that people denied.", style="bold red"
        )


def _example(found: Difference) -> Text:
    action = found.action
    what = f"{words.title(action)} {literal(action.arguments)}" if action else ""
    what = _cut(f"{what} (as edited)" if found.round > 1 else what, 100)
    why = prose(found.grounds)
    change = Text(f"{_verdict(found.before)} → {_verdict(found.after)}: {why}", "dim")
    return Text("\n").join([Text(what), change]) if what else change


def _verdict(verdict: Verdict) -> str:
    roles = " and ".join(
        prose(role if quorum == 1 else f"{quorum} of {role}")
        for role, quorum in verdict.roles.items()
    )
    asks = f" ({roles})" if roles else ""
    return f"tier {verdict.tier}{asks}" if verdict.tier else verdict.outcome


def _load(tally: Tally) -> Table:
    rows = table("Decisions that ask", "Before", "After", "Change")
    for column in rows.columns[1:]:
        column.justify = "right"
    for role, counts in [*sorted(tally.load.items()), ("anyone", tally.asked)]:
        before, after = counts["before"], counts["after"]
        change = f"{after - before:+,}" if after != before else ""
        style = "bold" if counts is tally.asked else ""
        rows.add_row(prose(role), f"{before:,}", f"{after:,}", change, style=style)
    return rows
