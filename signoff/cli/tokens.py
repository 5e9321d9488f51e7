"""`signoff token`."""

from typing import Annotated

import typer

from signoff.channels.words import prose
from signoff.cli.connect import note_unknown, open_store, valid_name
from signoff.cli.output import AsJson, emit, err, local, out, table
from signoff.errors import InvalidRequest
from signoff.store import tokens
from signoff.store.tokens import Token

app = typer.Typer(no_args_is_help=True, help="Manage the tokens of the HTTP API.")


def _row(token: Token) -> dict[str, object]:
    return {**token.model_dump(), token.kind: token.name}


@app.command()
def create(
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="For an agent.", callback=valid_name)
    ] = None,
    approver: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For a person, as the roles name them.", callback=valid_name
        ),
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="A policy that it is good for. May be repeated.")
    ] = None,
    json: AsJson = False,
) -> None:
    """Create a token. It is shown only this once."""
    if (name := agent or approver) is None or (agent and approver):
        raise InvalidRequest("give either --agent NAME or --approver NAME")
    if agent and not policy:
        raise InvalidRequest("an agent's token needs at least one --policy")
    store = open_store()
    for named in policy or ():
        note_unknown(store, named)
    token, secret = tokens.create(store, "agent" if agent else "approver", name, policy or ())
    if json:
        emit({**_row(token), "token": secret})
    else:
        print(secret)
        err.print(f"Keep it now: only its digest is stored. Its id is {token.id}.", style="dim")


@app.command("list")
def list_(json: AsJson = False) -> None:
    """List the tokens, without their secrets."""
    rows = table("Id", "Kind", "Name", "Policies", "Created", keep=("Id", "Created"))
    for token in tokens.every(open_store()).values():
        policies = prose(", ".join(token.policies)) or "all"
        rows.add_row(token.id, token.kind, prose(token.name), policies, local(token.created_at))
        if json:
            emit(_row(token))
    if not json:
        out.print(rows if rows.row_count else "No tokens yet.")


@app.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the token itself.")],
    json: AsJson = False,
) -> None:
    """Revoke a token, with effect from its next request."""
    token = tokens.revoke(open_store(), token_id.strip())
    if json:
        emit({**_row(token), "revoked": True})
    else:
        out.print(f"Revoked {token.id}, of the {token.kind} {prose(token.name)}.")
