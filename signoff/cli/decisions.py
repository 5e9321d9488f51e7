"""Looking at decisions, and cancelling one."""

import getpass
from functools import partial
from itertools import islice
from typing import Annotated

import typer

from signoff.cli import views
from signoff.cli.connect import DecisionId, open_store
from signoff.cli.output import AsJson, complain, emit, err, out
from signoff.policies import steps
from signoff.schemas.decision import Status
from signoff.store import keys


def show(decision_id: DecisionId, json: AsJson = False) -> None:
    """Show a decision and its timeline."""
    store = open_store()
    decision = store.get(decision_id)
    if json:
        emit(decision)
    else:
        out.print(views.detail(decision), "", views.timeline(store.events(decision_id)))


def list_(
    status: Annotated[Status | None, typer.Option(case_sensitive=False, help="Only these.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="At most this many.")] = 50,
    json: AsJson = False,
) -> None:
    """List decisions, open and ended, newest first."""
    found = open_store().newest(keys.status(status) if status else keys.ALL)
    if json:
        for decision in islice(found, limit):
            emit(decision)
    elif decisions := list(islice(found, limit)):
        out.print(views.summary(decisions))
    else:
        err.print(f"No {status} decisions." if status else "No decisions yet.")
    if next(found, None):
        err.print(f"These are the newest {limit}; --limit shows more.", style="dim")


def cancel(
    decision_id: DecisionId,
    name: Annotated[
        str | None, typer.Option("--as", metavar="NAME", help="For the audit; your login if unset.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Cancel an open decision."""
    step = partial(steps.cancel, by=name or getpass.getuser())
    decision = open_store().apply(decision_id, step).decision
    if json:
        emit(decision)
    if decision.status is not Status.CANCELLED:
        complain(f"{decision.id} has already ended: it is {decision.status}")
        raise typer.Exit(1)
    if not json:
        out.print(views.detail(decision))
