"""`signoff policy check`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from signoff.cli import policy_views as views
from signoff.cli.output import AsJson, emit
from signoff.errors import InvalidRequest
from signoff.policies.lint import lint
from signoff.policies.tool_lists import read_tools, unchecked
from signoff.settings import load_settings

Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The configuration. Default: SIGNOFF_CONFIG.")
]


def check(
    file: Annotated[Path | None, typer.Argument(help="The same as --config.")] = None,
    config: Config = None,
    tools: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="A JSON list of tools to check the rules against. Repeatable."
        ),
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Check only this policy against the tools. Repeatable."),
    ] = None,
    json: AsJson = False,
) -> None:
    """Find mistakes in a configuration. Exit 1 if there is an error."""
    if file and config and file != config:
        raise InvalidRequest("name one configuration, as the argument or with --config")
    if policy and not tools:
        raise InvalidRequest("--policy says which policy the tools are for; add --tools FILE")
    path = file or config or load_settings().config
    lists = {source: read_tools(source) for source in tools or ()}
    findings = lint(path, [tool for listed in lists.values() for tool in listed], policy or ())
    findings += [found for source, listed in lists.items() for found in unchecked(source, listed)]
    errors = sum(finding.level == "error" for finding in findings)
    if json:
        for finding in findings:
            emit({"kind": "finding", **asdict(finding)})
        warnings = len(findings) - errors
        emit({"kind": "summary", "file": str(path), "errors": errors, "warnings": warnings})
    else:
        views.show_findings(path, findings)
    raise typer.Exit(bool(errors))
