"""`signoff grant`."""

from typing import Annotated

import typer

from signoff.channels import granting
from signoff.channels.words import prose
from signoff.cli.connect import login, open_desk, open_store
from signoff.cli.decisions import Operator
from signoff.cli.output import AsJson, emit, local, out, table
from signoff.store import grants

app = typer.Typer(no_args_is_help=True, help="List and revoke timed grants.")


@app.command("list")
def list_(json: AsJson = False) -> None:
    """List the grants that are in force, the soonest to end first."""
    rows = table("Id", "By", "Policy", "Covers", "Uses left", "Ends", keep=("Id",))
    for held in granting.in_force(open_desk(open_store())):
        grant = held.grant
        said = map(prose, (grant.by, grant.policy, grant.covers))
        rows.add_row(grant.id, *said, f"{grant.uses_left} of {grant.uses}", local(grant.ends_at))
        if json:
            emit(grant)
    if not json:
        none = "No grant is in force. Give one with `signoff approve ID --as NAME --grant 30m`."
        out.print(rows if rows.row_count else none)


@app.command()
def revoke(
    grant_id: Annotated[str, typer.Argument(metavar="ID", help="From `signoff grant list`.")],
    operator: Operator = None,
    json: AsJson = False,
) -> None:
    """End a grant now. What it has already approved stays approved."""
    store = open_store()
    held = grants.get(store, grant_id)
    grants.end(store, held, operator or login())
    if json:
        emit({**held.grant.model_dump(), "revoked": True})
    else:
        out.print(prose(f"Revoked {held.grant.id}, which {held.grant.by} gave."))
