"""`signoff grant`."""

import typer

app = typer.Typer(no_args_is_help=True, help="List and revoke timed grants.")
