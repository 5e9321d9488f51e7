"""`signoff audit search`."""

from contextlib import closing
from itertools import islice
from typing import Annotated

import typer
from rich.console import RenderableType
from rich.text import Text

from signoff.audit import search as searches
from signoff.audit.verify import DECISION_ID
from signoff.channels.view import masked_copy
from signoff.channels.words import label, literal, prose, withdrawal
from signoff.cli import output
from signoff.cli.connect import open_store, valid_name
from signoff.cli.history import OfAgent, OfPolicy, Since, Until, WithStatus
from signoff.cli.output import AsJson, emit, err, local, out, table
from signoff.schemas.decision import Decision

_LONGEST = 200


def _cursor(text: str | None) -> str | None:
    if text is not None and not DECISION_ID.fullmatch(text := text.strip().lower()):
        raise typer.BadParameter("must be the id of the last decision on the page before")
    return text


def search(
    text: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TEXT]", help="Words that must all be in the arguments or goal."),
    ] = None,
    action: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this action.", callback=valid_name)
    ] = None,
    approver: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Only what this person approved or denied.", callback=valid_name
        ),
    ] = None,
    since: Since = None,
    until: Until = None,
    policy: OfPolicy = None,
    agent: OfAgent = None,
    status: WithStatus = None,
    limit: Annotated[int, typer.Option(min=1, max=10**18, help="At most this many.")] = 50,
    cursor: Annotated[
        str | None,
        typer.Option(
            "--cursor", "--after", metavar="ID", help="Go on after this one.", callback=_cursor
        ),
    ] = None,
    json: AsJson = False,
) -> None:
    """Find decisions by their masked arguments and goal, newest first."""
    query = searches.Query(
        text=" ".join(text) if text else None,
        action=action,
        approver=approver,
        since=since,
        until=until,
        policy=policy,
        agent=agent,
        status=status,
    )
    rows = table("Decision", "Status", "Decided by", "Action", keep=("Decision",))
    with closing(open_store()) as store:
        found, last = searches.search(store, query, before=cursor, page=limit + 1), None
        for decision in map(masked_copy, islice(found, limit)):
            last = decision.id
            if json:
                emit(decision)
            else:
                rows.add_row(*_cells(decision))
        if rows.row_count:
            out.print(rows)
        elif not json:
            err.print("No such decisions.")
        if next(found, None) is not None:
            err.print(f"There are more: add --cursor {last}", style="dim")


def _cells(masked: Decision) -> list[RenderableType]:
    states = filter(None, (withdrawal(masked), masked.execution))
    people = ", ".join(masked.decided_by)
    if not people and masked.votes:
        people = f"votes from {', '.join(vote.by for vote in masked.votes)}"
    what = []
    if action := masked.action:
        given = (
            f"{label(name)}: {literal(value[:_LONGEST] if isinstance(value, str) else value)}"
            for name, value in islice(action.arguments.items(), _LONGEST)
        )
        what.append(Text(_short(f"{label(action.name)}({', '.join(given)})")))
    if goal := masked.request.goal:
        what.append(Text(_short(f"Goal: {prose(goal[: _LONGEST + 1])}"), "dim"))
    what.append(Text(prose(f"By {masked.agent}, under {masked.policy}"), "dim"))
    return [
        Text.assemble(masked.id, "\n", (local(masked.created_at), "dim")),
        output.status(masked.status) + Text("".join(f", {state}" for state in states)),
        prose(people) or Text("no person" if masked.ended else "", "dim"),
        Text("\n").join(what),
    ]


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "…"
