"""`signoff report`."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from signoff.channels.words import label, prose
from signoff.cli.connect import open_store
from signoff.cli.history import OfAgent, OfPolicy, Since, Until, WithStatus, walk
from signoff.cli.output import AsJson, emit, err, out, table
from signoff.report import words
from signoff.report.findings import MIN_COUNT, Finding, find, thresholds
from signoff.report.totals import ENDINGS, Report, Tally
from signoff.store.history import Filter


def _in_a_folder(path: Path | None) -> Path | None:
    """Said now, and not after a long read."""
    if path and path.is_dir():
        raise typer.BadParameter("name a file, such as report.html")
    if path and not path.parent.is_dir():
        raise typer.BadParameter(f"there is no folder {prose(str(path.parent))}")
    return path


def report(
    since: Since = None,
    until: Until = None,
    policy: OfPolicy = None,
    agent: OfAgent = None,
    status: WithStatus = None,
    min_count: Annotated[
        int, typer.Option(min=1, metavar="N", help="Judge a rule on no fewer decisions.")
    ] = MIN_COUNT,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", callback=_in_a_folder, help="Write a page with charts."),
    ] = None,
    json: AsJson = False,
) -> None:
    """Show what each policy and rule has been doing."""
    wanted = Filter(since=since, until=until, policy=policy, agent=agent, status=status)
    with closing(open_store()) as store:
        found = Report(walk(store, wanted, "Reading", events=True))
    # Among approved decisions alone, every rule would seem to be always approved.
    findings = [] if status else find(found, min_count)
    if html:
        from signoff.report.page import page  # Jinja would slow every command's start.

        now = datetime.now(UTC).astimezone()
        html.write_text(page(found, wanted, findings, min_count, now), encoding="utf-8")
    if json:
        for line in _lines(found, findings, min_count):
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
    if found.unreadable:
        warning = Text(prose(words.unreadable(found)))
        err.print(Text("warning: ", "bold yellow") + warning, soft_wrap=True)


def _lines(found: Report, findings: list[Finding], min_count: int) -> Iterator[dict[str, object]]:
    yield {
        "kind": "summary",
        **found.total.figures(),
        "unreadable": found.unreadable,
        "min_count": min_count,
    }
    for name, policy in found.policies:
        others = {"asked_by_no_rule": policy.asked_by_no_rule}
        yield {"kind": "policy", "policy": name, **policy.total.figures(), **others}
        for rule, tally in policy.rules:
            yield {"kind": "rule", "policy": name, "rule": rule, **tally.figures()}
    for finding in findings:
        yield {"kind": "finding", **finding._asdict()}
    for agent in found.agents.top():
        figures = asdict(agent) | {"approximate": not found.agents.exact}
        yield {"kind": "agent", "agent": figures.pop("name"), **figures}
    for day, counts in sorted(found.days.items()):
        endings = {name: counts[name] for name in ENDINGS}
        yield {"kind": "day", "day": str(day), "decisions": counts.total(), "endings": endings}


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
    if cached := found.total.cache_read_tokens:
        yield f"Of the tokens, {words.tokens(cached)} were read from the prompt cache."
    yield Text(words.OVERLAP, "dim")
    if found.total.asked:
        yield ""
        yield answers
        yield from notes
        yield Text(words.ASKING, "dim")

    agents = _figures("Busiest agents", "Total", "Asked", "Denied", "Tokens")
    for agent in found.agents.top():
        counts = (f"{count:,}" for count in (agent.decisions, agent.asked, agent.denied))
        agents.add_row(prose(agent.name), *counts, words.tokens(agent.tokens))
    yield ""
    yield agents
    if not found.agents.exact:
        yield Text(words.MANY_AGENTS, "dim")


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
    if not findings or any(found.finding != "broken" for found in findings):
        yield Text(thresholds(min_count), "dim")
