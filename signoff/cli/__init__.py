"""The `signoff` command. It imports nothing until it knows what is wanted."""

import io
import sys
from typing import Any


def __getattr__(name: str) -> Any:
    if name != "app":
        raise AttributeError(f"module 'signoff.cli' has no attribute {name!r}")
    from signoff.cli.commands import app

    return app


def main() -> None:
    if sys.argv[1:2] == ["hook"] and sys.argv[2:] and sys.argv[3:] != ["--help"]:
        from signoff.integrations.hooks import agents, process

        if agent := agents.AGENTS.get(sys.argv[2].lower()):  # It runs for every tool call.
            process.run(agent, sys.argv[3:])
    if sys.argv[1:2] in (["up"], ["worker"], ["serve"]):
        from signoff.cli.hangups import hangups

        hangups()  # Before their imports, which take a second or more.
    from signoff.cli import app
    from signoff.cli.commands import print_version
    from signoff.errors import SignoffError

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON is UTF-8, whatever the locale.
    try:
        print_version(sys.argv[1:] == ["--version"])  # To read any flag, Typer loads pydantic.
        app(prog_name="signoff")
    except (SignoffError, OSError, UnicodeError) as error:  # A full disk; a garbled argument.
        from signoff.cli.output import complain

        complain(str(error))
        sys.exit(2)
