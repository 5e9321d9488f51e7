"""`signoff policy check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from signoff.cli import policy_views as views
from signoff.cli.output import AsJson, emit
from signoff.errors import InvalidRequest
from signoff.policies.lint import lint
from signoff.settings import load_settings

Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The configuration. Default: SIGNOFF_CONFIG.")
]


def check(
    file: Annotated[Path | None, typer.Argument(help="The same as --config.")] = None,
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Find mistakes in a configuration. Exit 1 if there is an error."""
    if file and config and file != config:
        raise InvalidRequest("name one configuration, as the argument or with --config")
    path = file or config or load_settings().config
    findings = lint(path)
    errors = sum(finding.level == "error" for finding in findings)
    if json:
        for finding in findings:
            emit({"kind": "finding", **asdict(finding)})
        warnings = len(findings) - errors
        emit({"kind": "summary", "file": str(path), "errors": errors, "warnings": warnings})
    else:
        views.show_findings(path, findings)
    raise typer.Exit(bool(errors))
