"""What the commands connect to, and the arguments that they share."""

import getpass
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from signoff.channels.words import prose
from signoff.cli.output import err
from signoff.settings import load_settings, reveal
from signoff.store.decisions import Store, no_policy

if TYPE_CHECKING:
    from signoff.channels.desk import Desk

DecisionId = Annotated[
    str, typer.Argument(metavar="ID", help="The decision.", callback=lambda id: id.strip().lower())
]
As = Annotated[
    str, typer.Option("--as", metavar="NAME", help="Who you are, as the roles name you.")
]


def valid_name(name: str | None) -> str | None:
    """An empty name, as from an unset shell variable, must not pass for one that was left out."""
    if name is not None and not 0 < len(name.strip()) <= 200:
        raise typer.BadParameter("must have 1 to 200 characters")
    return name and name.strip()


def audit_key() -> str | None:
    return reveal(load_settings().audit_key) or None


def open_store() -> Store:
    settings = load_settings()
    return Store(settings.find_redis(), **settings.for_store)


def open_desk(store: Store) -> "Desk":
    from signoff.channels.desk import Desk
    from signoff.channels.slack import user_groups
    from signoff.channels.slack.api import Slack

    return Desk(store, Slack.configured(load_settings(), timeout=user_groups.TIMEOUT))


def login() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return "an operator"  # In a container, the user may have no name.


def note_unknown(store: Store, policy: str) -> None:
    """Only a note, since the policy may be about to be deployed."""
    if (known := store.policies()) and policy not in known:
        err.print(prose(f"Note: {no_policy(policy, known)}"), style="yellow")
