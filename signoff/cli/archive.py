"""`signoff archive`."""

from contextlib import closing

import typer

from signoff.channels.words import prose
from signoff.cli.connect import login, open_store
from signoff.cli.output import AsJson, emit, out
from signoff.errors import ConfigError
from signoff.store.archive import moves

app = typer.Typer(no_args_is_help=True, help="Look after the database of ended decisions.")


@app.command()
def accept(json: AsJson = False) -> None:
    """Go on with this database, though it lacks decisions that were archived.

    For when the right one is lost, or was restored from a backup that is older than Redis.
    """
    with closing(open_store()) as store:
        if store.archive is None:
            raise ConfigError("there is no database; set SIGNOFF_DATABASE_URL")
        lost, address = moves.accept(store, store.archive, login()), store.archive.address
    if json:
        emit({"database": address, "lost": lost})
    else:
        out.print(prose(f"Archiving to {address}. It lacks {lost:,} of the decisions."))
