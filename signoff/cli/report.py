"""`signoff report`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from signoff.channels.words import label, prose
from signoff.cli.connect import open_store
from signoff.cli.history import OfAgent, OfPolicy, Since, Until, WithStatus, walk
from signoff.cli.output import AsJson, emit, err, out, table
from signoff.report import advice, words
from signoff.report.findings import MIN_COUNT, Finding, find, thresholds
from signoff.report.suggestions import TARGET, Suggestion, suggest
from signoff.report.totals import ENDINGS, Report, Tally
from signoff.report.versions import Versions
from signoff.settings import load_settings
from signoff.store.decisions import Store
from signoff.store.history import Filter, archive_of

T = TypeVar("T")
Rows = list[tuple[str, list[str]]]


def _in_a_folder(path: Path | None) -> Path | None:
    """Said now, and not after a long read."""
    if path and path.is_dir():
        raise typer.BadParameter("name a file, such as report.html")
    if path and not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {prose(str(path.parent))}")
    return path


def _share(text: str | float) -> float:
    """A bare 1 or 5 is refused, since it may mean either a share or a percentage."""
    with suppress(ValueError):
        number = str(text).strip()
        share = float(number[:-1]) / 100 if number.endswith("%") else float(number)
        if 0.0001 <= share <= 0.5:
            return share
    raise typer.BadParameter("write a share from 0.01% to 50%, such as 1% or 0.01")


def report(
    since: Since = None,
    until: Until = None,
    policy: OfPolicy = None,
    agent: OfAgent = None,
    status: WithStatus = None,
    min_count: Annotated[
        int, typer.Option(min=1, metavar="N", help="Judge a rule on no fewer decisions.")
    ] = MIN_COUNT,
    target: Annotated[
        float,
        typer.Option(
            parser=_share,
            metavar="SHARE",
            help="Suggest a rule only if people would object to at most this share: 1%, or 0.01.",
        ),
    ] = TARGET,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", callback=_in_a_folder, help="Write a page with charts."),
    ] = None,
    json: AsJson = False,
) -> None:
    """Show what each policy and rule has been doing."""
    wanted = Filter(since=since, until=until, policy=policy, agent=agent, status=status)
    with closing(open_store()) as store:
        found = _read(store, wanted, Versions(store, load_settings().config))
        # Among approved decisions alone, every rule would seem to be always approved.
        findings = [] if status else find(found, min_count)
        partial = bool(agent or until)
        suggestions = [] if status else suggest(found, target, min_count, partial=partial)
        if html:
            from signoff.report.page import page  # Jinja would slow every command's start.

            now = datetime.now(UTC).astimezone()
            html.write_text(
                page(found, wanted, findings, suggestions, min_count, now), encoding="utf-8"
            )
        if json:
            for line in _lines(found, wanted, findings, suggestions, min_count, target):
                emit(line)
        if json or html:
            wrote = f"Wrote {prose(str(html))}. " if html else ""
            if html or not found.days:
                (err if json else out).print(wrote + words.headline(found, wanted), soft_wrap=True)
        else:
            out.print(words.headline(found, wanted), style="bold")
            if found.days:
                for part in (*_tables(found), *_findings(findings, wanted, min_count)):
                    out.print(part)
                if not status:
                    _advise(found, suggestions, min_count)
    if found.unreadable:
        warning = Text(prose(words.unreadable(found)))
        err.print(Text("warning: ", "bold yellow") + warning, soft_wrap=True)


def _read(store: Store, wanted: Filter, versions: Versions) -> Report:
    if (archive := archive_of(store)) is None:
        return Report(walk(store, wanted, "Reading", events=True), versions)
    from signoff.report.archived import fill  # SQLAlchemy is slow to import.

    found = Report(versions=versions)
    with err.status("Reading") as status:
        for count in fill(found, store, archive, wanted):
            status.update(f"Reading: {count:,}")
    return found


def _lines(
    found: Report,
    wanted: Filter,
    findings: list[Finding],
    suggestions: list[Suggestion],
    min_count: int,
    target: float,
) -> Iterator[dict[str, object]]:
    yield {
        "kind": "summary",
        **found.total.figures(),
        "unreadable": found.unreadable,
        "min_count": min_count,
        "target": target,
    }
    for name, policy in found.policies:
        others = {"asked_by_no_rule": policy.asked_by_no_rule}
        others["without_text"] = policy.matches.without_text
        yield {"kind": "policy", "policy": name, **policy.total.figures(), **others}
        for rule, tally in policy.rules:
            yield {"kind": "rule", "policy": name, "rule": rule, **tally.figures()}
        for action, tally in policy.by_action.ranked():
            figures = tally.figures() | {"approximate": not policy.by_action.exact}
            yield {"kind": "action", "policy": name, "action": action, **figures}
        for kind, trials in (("shadow", policy.shadows), ("sample", policy.samples)):
            for rule in sorted(trials):
                yield {"kind": kind, "policy": name, "rule": rule, **trials[rule].figures()}
    for finding in findings:
        yield {"kind": "finding", **finding._asdict()}
    for name, policy in [] if wanted.status else found.policies:
        for unmatched in policy.matches.unmatched():
            yield {"kind": "never_matched", "policy": name, **unmatched._asdict()}
    yield from map(_suggestion, suggestions)
    for agent in found.agents.top():
        figures = asdict(agent) | {"approximate": not found.agents.exact}
        yield {"kind": "agent", "agent": figures.pop("name"), **figures}
    for day, counts in sorted(found.days.items()):
        endings = {name: counts[name] for name in ENDINGS}
        yield {"kind": "day", "day": str(day), "decisions": counts.total(), "endings": endings}


def _suggestion(one: Suggestion) -> dict[str, object]:
    return {
        "kind": "suggestion",
        **one.subject._asdict(),
        "verdict": one.verdict,
        **one.newer._asdict(),
        "bound": one.bound,
        "older": one.older._asdict(),
        "candidates": one.tested,
        "more_needed": one.more,
        "left_out": one.left_out,
        "paste": "".join(f"{line}\n" for line in one.draft.lines) if one.draft else None,
        "replaces": one.draft.replaces if one.draft else None,
        "message": advice.message(one),
    }


def _tables(found: Report) -> Iterator[RenderableType]:
    volume = _figures("Endings", "Total", "Approved", "Denied", "Expired", "Other", "Tokens")
    answers = _figures("Asking", *(name.replace(" ", "\n") for name in words.ANSWER_COLUMNS))
    notes = []
    for name, policy in found.policies:
        volume.add_row(label(name), *_volume(policy.total), style="bold")
        if policy.total.asked:
            answers.add_row(label(name), *words.answers(policy.total), style="bold")
        if others := words.other_asking(policy):
            notes.append(f"{label(name)}: {others}.")
        for rule, tally in policy.rules:
            indented = Padding.indent(words.rule(rule), 2)
            volume.add_row(indented, *_volume(tally))
            if tally.asked:
                answers.add_row(indented, *words.answers(tally))
    yield ""
    yield volume
    yield f"In all: {words.endings(found.total.endings)}."
    if rechecks := words.rechecks(found.total):
        yield rechecks
    if cached := found.total.cache_read_tokens:
        yield f"Of the tokens, {words.tokens(cached)} were read from the prompt cache."
    yield Text(words.OVERLAP, "dim")
    if found.total.asked:
        yield ""
        yield answers
        yield from notes
        yield Text(words.ASKING, "dim")

    policies = found.policies
    actions = {name: words.actions(policy) for name, policy in policies}
    yield from _by_policy("Actions", words.ACTION_COLUMNS, actions, words.ACTIONS)
    for name, policy in policies:
        if others := words.other_actions(policy):
            yield Text(f"{label(name)}: {others}.", "dim")
    shadows = {name: _rows(policy.shadows, words.shadow) for name, policy in policies}
    yield from _by_policy("Shadow rules", words.SHADOW_COLUMNS, shadows, words.SHADOWS)
    samples = {name: _rows(policy.samples, words.sample) for name, policy in policies}
    yield from _by_policy("Samples", words.SAMPLE_COLUMNS, samples, words.SAMPLES)

    agents = _figures("Busiest agents", "Total", "Asked", "Denied", "Tokens")
    for agent in found.agents.top():
        counts = (f"{count:,}" for count in (agent.decisions, agent.asked, agent.denied))
        agents.add_row(prose(agent.name), *counts, words.tokens(agent.tokens))
    yield ""
    yield agents
    if not found.agents.exact:
        yield Text(words.MANY_AGENTS, "dim")


def _rows(trials: Mapping[str, T], cells: Callable[[T], list[str]]) -> Rows:
    return [(label(rule), cells(trials[rule])) for rule in sorted(trials)]


def _by_policy(
    title: str, columns: Sequence[str], policies: dict[str, Rows], note: str
) -> Iterator[RenderableType]:
    figures = _figures(title, *(name.replace(" ", "\n") for name in columns))
    for policy, rows in policies.items():
        if rows:
            figures.add_row(label(policy), style="bold")
        for name, cells in rows:
            figures.add_row(Padding.indent(name, 2), *cells)
    if figures.rows:
        yield from ("", figures, Text(note, "dim"))


def _figures(first: str, *numbers: str) -> Table:
    rows = table(first, *numbers, keep=numbers)
    rows.collapse_padding = True
    for column in rows.columns[1:]:
        column.justify = "right"
    return rows


def _volume(tally: Tally) -> list[str]:
    usual = [tally.endings[name] for name in ("approved", "denied", "expired")]
    counts = (tally.decisions, *usual, tally.decisions - sum(usual))
    return [*(f"{count:,}" for count in counts), words.tokens(tally.tokens)]


def _findings(findings: list[Finding], wanted: Filter, min_count: int) -> Iterator[RenderableType]:
    yield ""
    if wanted.status:
        yield words.NOT_JUDGED
        return
    for found in findings:
        rule = f"{label(found.policy)} / {words.rule(found.rule)}"
        yield Text(f"{words.FINDINGS[found.finding]}: {rule}", "bold yellow")
        yield Padding.indent(found.message, 2)
    if not findings:
        yield words.NO_FINDINGS
    if not findings or any(
        found.finding in ("always_approved", "mostly_expires") for found in findings
    ):
        yield Text(thresholds(min_count), "dim")


def _advise(found: Report, suggestions: list[Suggestion], min_count: int) -> None:
    if unmatched := list(advice.unmatched(found)):
        out.print("\nRules that never matched", style="bold")
        for line in unmatched:
            out.print(Padding.indent(line, 2))
    if not found.total.asked:
        return
    out.print("\nAsking less", style="bold")
    for one in advice.shown(suggestions):
        out.print(advice.title(one), style="bold green" if one.draft else "bold")
        out.print(Padding.indent(advice.message(one), 2))
        for line in one.draft.lines if one.draft else ():
            out.print(f"      {line}", soft_wrap=True)  # Wrapped, it could not be pasted.
    out.print(advice.closing(suggestions, min_count), style="dim")
