"""`signoff token`."""

from datetime import datetime, timedelta
from typing import Annotated

import typer
from rich.text import Text

from signoff.channels.words import prose
from signoff.cli.connect import login, note_unknown, open_store, valid_name
from signoff.cli.decisions import Operator
from signoff.cli.output import AsJson, emit, err, local, out, table
from signoff.errors import InvalidRequest
from signoff.schemas.base import parse_duration
from signoff.store import tokens
from signoff.store.tokens import Kind, Token

app = typer.Typer(no_args_is_help=True, help="Manage the tokens of the HTTP API.")


def _row(token: Token) -> dict[str, object]:
    return {**token.model_dump(), "expires_at": token.expires_at, token.kind: token.name}


def _lifetime(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _expiry(token: Token, now: datetime) -> Text:
    if token.expires_at is None:
        return Text("never")
    when = local(token.expires_at)
    return Text(f"{when}, expired", "red") if token.expired(now) else Text(when)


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
    auditor: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For one who only reads all history, masked.", callback=valid_name
        ),
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="A policy that it is good for. May be repeated.")
    ] = None,
    expires: Annotated[
        timedelta | None,
        typer.Option(parser=_lifetime, metavar="DURATION", help="How long it lasts, such as 30d."),
    ] = None,
    operator: Operator = None,
    json: AsJson = False,
) -> None:
    """Create a token. It is shown only this once."""
    kinds: dict[Kind, str | None] = {"agent": agent, "approver": approver, "auditor": auditor}
    if len(given := [(kind, name) for kind, name in kinds.items() if name]) != 1:
        raise InvalidRequest("give either --agent NAME or --approver NAME or --auditor NAME")
    if agent and not policy:
        raise InvalidRequest("an agent's token needs at least one --policy")
    store = open_store()
    for named in policy or ():
        note_unknown(store, named)
    token, secret = tokens.create(
        store, *given[0], policy or (), expires=expires, by=operator or login()
    )
    if json:
        emit({**_row(token), "token": secret})
    else:
        print(secret)
        lasts = f", and it expires at {local(token.expires_at)}" if token.expires_at else ""
        err.print(
            f"Keep it now: only its digest is stored. Its id is {token.id}{lasts}.", style="dim"
        )


@app.command("list")
def list_(json: AsJson = False) -> None:
    """List the tokens, without their secrets."""
    store = open_store()
    rows = table("Id", "Kind", "Name", "Policies", "Created", "Expires", keep=("Id", "Kind"))
    now = store.now()
    for token in tokens.every(store).values():
        policies = prose(", ".join(token.policies)) or "all"
        times = local(token.created_at), _expiry(token, now)
        rows.add_row(token.id, token.kind, prose(token.name), policies, *times)
        if json:
            emit({**_row(token), "expired": token.expired(now)})
    if not json:
        out.print(rows if rows.row_count else "No tokens yet.")


@app.command()
def revoke(
    token_id: Annotated[str, typer.Argument(metavar="ID", help="Its id, or the token itself.")],
    operator: Operator = None,
    json: AsJson = False,
) -> None:
    """Revoke a token, with effect from its next request."""
    token = tokens.revoke(open_store(), token_id.strip(), by=operator or login())
    if json:
        emit({**_row(token), "revoked": True})
    else:
        out.print(f"Revoked {token.id}, of the {token.kind} {prose(token.name)}.")
