"""`signoff hook`. A hook itself is started by `main`, before anything here is imported."""

import json
import sys
from difflib import unified_diff
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from signoff.cli.connect import valid_name
from signoff.cli.output import AsJson, emit, out
from signoff.errors import ConfigError
from signoff.integrations.hooks import process
from signoff.integrations.hooks.agents import AGENTS, CODEX, CURSOR, GEMINI, Agent, Json
from signoff.integrations.hooks.install import with_hook, without_hook
from signoff.integrations.hooks.settings_files import SettingsFile, user_file
from signoff.schemas.base import suggest
from signoff.settings import Settings, load_settings

app = typer.Typer(no_args_is_help=True, help="Govern a coding agent's tools.")


class Scope(StrEnum):
    PROJECT = "project"
    USER = "user"


Name = Annotated[str, typer.Argument(metavar="AGENT", help=f"One of {', '.join(AGENTS)}.")]
Policy = Annotated[str, typer.Option(help="The policy that judges each call.", callback=valid_name)]
Where = Annotated[
    Scope, typer.Option(case_sensitive=False, help="This folder's settings, or your own.")
]
_TIMEOUT = "How long a call may wait before it is denied."
_TO_DO = {
    CODEX: "Trust this folder in Codex, and the hook with /hooks. Until then, Codex skips it.",
    GEMINI: "Trust this folder in Gemini CLI. Until then, it skips a project's hooks.",
}


@app.command()
def install(
    name: Name,
    policy: Policy,
    scope: Where = Scope.PROJECT,
    timeout: Annotated[str, typer.Option(help=_TIMEOUT)] = "10m",
    json: AsJson = False,
) -> None:
    """Add the hook to an agent's settings, keeping the rest."""
    agent, settings = _agent(name), load_settings()
    file = _file(agent, scope)
    data_dir = settings.data_dir.resolve()
    hooks = with_hook(file.hooks, agent, policy, process.seconds(timeout), data_dir)
    if agent is CURSOR and "version" not in file.data:
        file.set("version", 1)
    if hooks != file.hooks:
        file.set("hooks", hooks)
    _tell(file, hooks, file.save(), _left_to_do(agent, file, settings), json)


@app.command()
def uninstall(
    name: Name,
    scope: Where = Scope.PROJECT,
    _: Annotated[str, typer.Option("--policy", hidden=True)] = "",  # As it was installed.
    json: AsJson = False,
) -> None:
    """Take the hook out of an agent's settings, keeping the rest."""
    file = _file(_agent(name), scope)
    if found := (hooks := without_hook(file.hooks)) != file.hooks:
        file.set("hooks", hooks or None)
    _tell(file, hooks, found and file.save(), [], json)


def _describe(agent: Agent) -> None:
    @app.command(agent.name, help=f"The hook that {agent.title} runs before and after a tool.")
    def hook(
        policy: Policy,
        timeout: Annotated[
            str, typer.Option(help=_TIMEOUT)
        ] = f"{agent.patience - process.MARGIN}s",
        data_dir: Annotated[str, typer.Option(help="That of `signoff up`.")] = ".signoff",
        skip_mcp: Annotated[
            bool,
            typer.Option(
                "--skip-mcp",
                hidden=agent is not CURSOR,
                help="Leave MCP tools to the same hook at beforeMCPExecution.",
            ),
        ] = False,
    ) -> None:
        process.run(agent, sys.argv[3:])


for _one in AGENTS.values():
    _describe(_one)


def _agent(name: str) -> Agent:
    if not (agent := AGENTS.get(name.strip().lower())):
        raise ConfigError(f"no agent {name!r}; {suggest(name, AGENTS)}")
    return agent


def _file(agent: Agent, scope: Scope) -> SettingsFile:
    return SettingsFile(user_file(agent) if scope is Scope.USER else Path.cwd() / agent.file, agent)


def _left_to_do(agent: Agent, file: SettingsFile, settings: Settings) -> list[str]:
    if settings.url:
        steps = [f"Start {agent.title} with SIGNOFF_URL and SIGNOFF_TOKEN set. Neither was saved."]
    elif settings.redis_url:
        steps = [f"Start {agent.title} with SIGNOFF_REDIS_URL set. It was not saved."]
    else:
        where = f"with its data in {settings.data_dir.resolve()}"
        steps = [f"Run `signoff up`, {where}. While it is down, every call is denied."]
    switch = file.data.get("hooksConfig")
    if file.data.get("disableAllHooks") or (
        isinstance(switch, dict) and switch.get("enabled") is False
    ):
        steps.append(f"Turn hooks on: {file.path} turns them all off, so nothing is governed.")
    if agent in _TO_DO:
        steps.append(_TO_DO[agent])
    return [*steps, f"Restart {agent.title} if it is running."]


def _tell(file: SettingsFile, hooks: Json, changed: bool, steps: list[str], as_json: bool) -> None:
    """Only the hooks are shown, since the rest of the file may hold keys."""
    old, new = (json.dumps({"hooks": one}, indent=2).split("\n") for one in (file.hooks, hooks))
    diff = list(unified_diff(old, new, str(file.path), str(file.path), n=1, lineterm=""))
    if as_json:
        emit({"file": str(file.path), "changed": changed, "diff": "\n".join(diff), "next": steps})
        return
    out.print(
        f"Changed {file.path}" if changed else f"Nothing to change in {file.path}", soft_wrap=True
    )
    if changed and file.drops_mark:
        out.print("Its byte-order mark was taken out, since the agent may not read past it.")
    for line in diff[2:]:
        out.print(line, style={"+": "green", "-": "red"}.get(line[0]), soft_wrap=True)
    if steps:
        out.print("\n  ".join(["\nNext:", *steps]), soft_wrap=True)
