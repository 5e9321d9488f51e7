"""Looking at decisions, and what an operator can do to one."""

from itertools import islice
from typing import Annotated, Literal

import typer

from signoff.audit.search import Query, search
from signoff.cli import views
from signoff.cli.connect import As, DecisionId, login, open_store
from signoff.cli.output import AsJson, complain, emit, err, out
from signoff.errors import Conflict, InvalidRequest
from signoff.schemas.bodies import OutcomeBody
from signoff.schemas.decision import Status
from signoff.store import keys

Operator = Annotated[
    str | None, typer.Option("--as", metavar="NAME", help="For the audit; your login if unset.")
]


def show(decision_id: DecisionId, json: AsJson = False) -> None:
    """Show a decision and its timeline."""
    store = open_store()
    decision = store.get(decision_id)
    if json:
        emit(decision)
    else:
        events = store.events(decision_id)
        out.print(views.detail(decision, events=events), "", views.timeline(events))


def list_(
    status: Annotated[Status | None, typer.Option(case_sensitive=False, help="Only these.")] = None,
    unknown: Annotated[
        bool, typer.Option("--unknown", help="Only those that are claimed and have no outcome.")
    ] = False,
    unclaimed: Annotated[
        bool, typer.Option("--unclaimed", help="Only those that were approved and never claimed.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, max=10**18, help="At most this many.")] = 50,
    json: AsJson = False,
) -> None:
    """List decisions, open and ended, newest first."""
    if unknown and unclaimed:
        raise InvalidRequest("give --unknown or --unclaimed: no decision is both")
    if unclaimed:
        found = search(open_store(), Query(status=status, unclaimed=True), page=limit + 1)
    else:
        index = keys.UNKNOWN if unknown else keys.status(status) if status else keys.ALL
        found = (d for d in open_store().newest(index) if status in (None, d.status))
    if json:
        for decision in islice(found, limit):
            emit(decision)
    elif (rows := views.summary(islice(found, limit))).row_count:
        out.print(rows)
    else:
        err.print("No such decisions." if status or unknown or unclaimed else "No decisions yet.")
    if next(found, None) is not None:
        err.print(f"These are the newest {limit}; --limit shows more.", style="dim")


def cancel(decision_id: DecisionId, name: Operator = None, json: AsJson = False) -> None:
    """Cancel an open decision."""
    decision = open_store().cancel(decision_id, name or login())
    if json:
        emit(decision)
    if decision.status is not Status.CANCELLED:
        complain(f"{decision.id} has already ended: it is {decision.status}")
        raise typer.Exit(1)
    if not json:
        out.print(views.detail(decision))


def lift(
    decision_id: DecisionId,
    name: Operator = None,
    reason: Annotated[str, typer.Option(help="Why, for the audit.")] = "",
    json: AsJson = False,
) -> None:
    """Lift a remembered denial, so that the agent can ask for the same action again."""
    try:
        decision = open_store().lift(decision_id, name or login(), reason)
    except Conflict as error:
        complain(str(error))
        raise typer.Exit(1) from None
    if json:
        emit(decision)
    else:
        out.print(f"Lifted the denial of {decision.id}. The same request is governed afresh.")


def outcome(
    decision_id: DecisionId,
    result: Annotated[Literal["succeeded", "failed"], typer.Argument(case_sensitive=False)],
    name: As,
    detail: Annotated[str, typer.Option(help="What you found.")] = "",
    json: AsJson = False,
) -> None:
    """Settle a claimed action whose outcome is unknown, once you have found out."""
    told = OutcomeBody(success=result == "succeeded", detail=detail)
    decision = open_store().outcome(decision_id, told, name)
    if json:
        emit(decision)
    else:
        out.print(views.detail(decision))
