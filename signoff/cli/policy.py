"""`signoff policy`."""

import typer

app = typer.Typer(no_args_is_help=True, help="Try a configuration before you deploy it.")
