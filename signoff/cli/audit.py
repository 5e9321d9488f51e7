"""`signoff audit`."""

import typer

from signoff.cli import views
from signoff.cli.connect import DecisionId, open_store
from signoff.cli.output import AsJson, emit, out

app = typer.Typer(no_args_is_help=True, help="Read the audit trail.")


@app.command()
def show(decision_id: DecisionId, json: AsJson = False) -> None:
    """Show every event of a decision: who, when and why."""
    store = open_store()
    store.get(decision_id)
    events = store.events(decision_id)
    if not json:
        out.print(views.timeline(events))
        return
    for event in events:
        emit({"decision": decision_id, **event.model_dump()})
