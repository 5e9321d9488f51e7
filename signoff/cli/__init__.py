"""The `signoff` command."""

import io
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from signoff.cli import (
    answers,
    audit,
    decisions,
    demo,
    doctor,
    inbox,
    pauses,
    policy,
    report,
    services,
    starter,
    status,
    submit,
    tokens,
)
from signoff.cli.output import complain
from signoff.errors import SignoffError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Get started": (demo.demo, starter.init, doctor.doctor),
    "Run": (services.up, services.worker, services.serve, status.status),
    "Ask and look": (submit.submit, decisions.show, decisions.list_, decisions.cancel),
    "Control": (pauses.pause, pauses.resume, decisions.lift, decisions.outcome),
    "Trust": (report.report,),
    "Answer": (inbox.inbox, answers.approve, answers.deny, answers.modify, answers.explain),
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(_command.__name__.rstrip("_"), rich_help_panel=_panel)(_command)
app.add_typer(tokens.app, name="token", rich_help_panel="Control")
app.add_typer(audit.app, name="audit", rich_help_panel="Trust")
app.add_typer(policy.app, name="policy", rich_help_panel="Trust")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"signoff {version('signoff')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Decides what AI agents may do: rules and Claude settle what they can, people the rest."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # JSON is UTF-8, whatever the locale.
    try:
        app(prog_name="signoff")
    except (SignoffError, OSError, UnicodeError) as error:  # A full disk; a garbled argument.
        complain(str(error))
        sys.exit(2)
