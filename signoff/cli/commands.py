"""The table of commands. Only the module of the command that was asked for is imported."""

import sys
from functools import cache
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperGroup
from typer.main import get_group

from signoff.cli.loading import for_good

# Each panel of `--help`, with its commands and where they are: a function, or a group of them.
_PANELS = {
    "Get started": {"demo": "demo.demo", "init": "starter.init", "doctor": "doctor.doctor"},
    "Run": {
        "up": "services.up",
        "worker": "services.worker",
        "serve": "services.serve",
        "status": "status.status",
        "reload": "reload.reload",
        "archive": "archive.app",
    },
    "Govern an agent": {"mcp": "gateway.mcp", "hook": "hooks.app"},
    "Ask and look": {
        "submit": "submit.submit",
        "show": "decisions.show",
        "list": "decisions.list_",
        "cancel": "decisions.cancel",
    },
    "Control": {
        "pause": "pauses.pause",
        "resume": "pauses.resume",
        "lift": "decisions.lift",
        "outcome": "decisions.outcome",
        "token": "tokens.app",
    },
    "Trust": {"report": "report.report", "audit": "audit.app", "policy": "policy.app"},
    "Answer": {
        "inbox": "inbox.inbox",
        "login": "login.login",
        "logout": "login.logout",
        "approve": "answers.approve",
        "deny": "answers.deny",
        "modify": "answers.modify",
        "explain": "answers.explain",
        "grant": "grants.app",
    },
}
_PANEL_OF = {name: panel for panel, commands in _PANELS.items() for name in commands}


@cache
def _load(name: str) -> Any:
    panel, holder = _PANEL_OF[name], typer.Typer()
    module, attribute = _PANELS[panel][name].split(".")
    with for_good():
        found = getattr(import_module(f"signoff.cli.{module}"), attribute)
    if isinstance(found, typer.Typer):
        holder.add_typer(found, name=name, rich_help_panel=panel)
    else:
        holder.command(name, rich_help_panel=panel)(found)
    return get_group(holder).commands[name]


class _OnDemand(TyperGroup):
    def __init__(self, **options: Any) -> None:
        # The names alone are enough to list the commands, and to suggest one after a typo.
        options["commands"] = dict.fromkeys(_PANEL_OF)
        super().__init__(**options)

    def get_command(self, ctx: object, cmd_name: str) -> Any:
        return _load(cmd_name) if cmd_name in _PANEL_OF else None


app = typer.Typer(
    cls=_OnDemand, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)


def print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"signoff {version('signoff')}")
        sys.exit()


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", callback=print_version, help="Print the version.")
    ] = False,
) -> None:
    """Decides what AI agents may do: rules and Claude settle what they can, people the rest."""
