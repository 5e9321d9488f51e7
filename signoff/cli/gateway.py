"""`signoff mcp`. What it needs is slow to import, so that waits until its flags are read."""

import os
import re
from typing import Annotated, NoReturn
from urllib.parse import urlsplit

import typer

from signoff import logs
from signoff.cli.loading import for_good
from signoff.errors import ConfigError
from signoff.schemas.base import duration
from signoff.settings import load_settings

_HEADER = re.compile(r"([A-Za-z0-9_-]+)=([A-Za-z_][A-Za-z0-9_]*)")


def mcp(
    policy: Annotated[str, typer.Option(metavar="NAME", help="The policy that governs calls.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="-- COMMAND", help="Starts the server.", show_default=False),
    ] = None,
    upstream: Annotated[
        str | None, typer.Option(metavar="URL", help="A Streamable HTTP server, not a command.")
    ] = None,
    header_env: Annotated[
        list[str] | None,
        typer.Option(
            metavar="HEADER=VARIABLE",
            help="Send --upstream a header whose value is in that environment variable.",
        ),
    ] = None,
    hold: Annotated[
        str,
        typer.Option(metavar="DURATION", help="How long a call waits before it must be repeated."),
    ] = "50s",
    agent: Annotated[
        str, typer.Option(metavar="NAME", help="Who asks. Over HTTP, the token says that.")
    ] = "mcp",
    on_behalf_of: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Whom the agent works for, who then cannot approve."),
    ] = None,
) -> None:
    """Stand in front of an MCP server, on stdio, and govern every call to its tools."""
    if bool(command) == (upstream is not None):
        raise ConfigError("give the server's command after --, or --upstream URL, but not both")
    if header_env and command:
        raise ConfigError("--header-env is for --upstream; a command gets the environment itself")
    policy, seconds = _name("--policy", policy), duration("--hold", hold).total_seconds()
    fields = {"agent": _name("--agent", agent)}
    if on_behalf_of is not None:
        fields["on_behalf_of"] = _name("--on-behalf-of", on_behalf_of)
    url, headers = "" if command else _url(upstream or ""), dict(map(_header, header_env or ()))
    logs.configure(load_settings().log_level)
    with for_good():
        import asyncio

        from signoff import tracing
        from signoff.integrations.mcp.serving import serve
        from signoff.integrations.mcp.transports import child, remote

    def leave(code: int) -> NoReturn:
        tracing.flush()
        os._exit(code)

    transport = child(command, os.environ) if command else remote(url, headers)
    asyncio.run(serve(transport, policy, fields, seconds, leave))


def _name(flag: str, given: str) -> str:
    if not 0 < len(given.strip()) <= 200:
        raise ConfigError(f"{flag}: must have 1 to 200 characters")
    return given.strip()


def _url(given: str) -> str:
    try:
        parts = urlsplit(url := given.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ConfigError("--upstream: must look like https://host/mcp")


def _header(given: str) -> tuple[str, str]:
    """No message repeats what follows the header's name: it may be the secret itself."""
    if not (found := _HEADER.fullmatch(given.strip())):
        raise ConfigError(
            "--header-env: give a header and the name of an environment variable that holds its "
            "value, such as Authorization=MCP_AUTH"
        )
    if not (value := os.environ.get(found[2], "").strip()):
        raise ConfigError(f"--header-env: the variable for {found[1]} is not set, or is empty")
    if not (value.isascii() and value.isprintable()):
        raise ConfigError(f"--header-env: the value for {found[1]} must be one line of ASCII")
    return found[1], value
