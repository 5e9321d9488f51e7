"""`signoff policy`."""

from collections import defaultdict
from contextlib import closing
from datetime import UTC, datetime
from json import dumps
from pathlib import Path
from typing import Annotated

import typer

from signoff.cli import policy_views as views
from signoff.cli.connect import open_store, valid_name
from signoff.cli.history import OfAgent, OfPolicy, Since, Until, WithStatus, walk
from signoff.cli.output import AsJson, complain, emit
from signoff.cli.policy_check import Config, check
from signoff.cli.policy_show import show
from signoff.cli.reading import read_json, read_requests
from signoff.errors import InvalidRequest
from signoff.policies.config import load_policies
from signoff.policies.config_schema import config_schema
from signoff.schemas.actions import Action
from signoff.schemas.request import Request, admit, read
from signoff.schemas.values import parse
from signoff.settings import load_settings
from signoff.simulate.cases import run_cases
from signoff.simulate.dry_run import policy_for, try_request
from signoff.simulate.replay import Difference, Replay
from signoff.simulate.supplied import Supplied, parse_moment, taken_from
from signoff.store.history import Filter

app = typer.Typer(no_args_is_help=True, help="Try a configuration before you deploy it.")

app.command()(check)
app.command()(show)


def _moment(text: str) -> datetime:
    try:
        return parse_moment(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


@app.command("eval")
def eval_(
    file: Annotated[
        Path, typer.Argument(help="JSON, or JSON Lines for many. - is standard input.")
    ],
    config: Config = None,
    policy: Annotated[
        str | None, typer.Option(help="Use this policy for every request.", callback=valid_name)
    ] = None,
    action: Annotated[
        str | None, typer.Option(metavar="NAME", help="Try this option.", callback=valid_name)
    ] = None,
    arguments: Annotated[
        str | None, typer.Option(metavar="JSON", help="The arguments of --action.")
    ] = None,
    now: Annotated[
        datetime | None,
        typer.Option(parser=_moment, metavar="TIME", help="The clock, which rules read as now."),
    ] = None,
    lookups: Annotated[
        str | None,
        typer.Option(metavar="JSON|FILE", help="What each lookup gives, by its name."),
    ] = None,
    earlier: Annotated[
        str | None,
        typer.Option(metavar="JSON|FILE", help="The run's other decisions, oldest first."),
    ] = None,
    json: AsJson = False,
) -> None:
    """Show what would become of a request, rule by rule. Nothing is stored, sent or called."""
    if arguments is not None and not action:
        raise InvalidRequest("--arguments needs --action")
    policies = load_policies(config or load_settings().config)
    supplied = _supplied(lookups=lookups, earlier=earlier)
    tried = refused = 0
    for place, data in read_requests(file):
        try:
            if isinstance(data, InvalidRequest):
                raise data
            own, beside = taken_from(data)
            request = admit(own | {"policy": policy} if policy and type(own) is dict else own)
            if action:
                request = _with_action(request, action, arguments)
            at, given = now or datetime.now(UTC), supplied.over(beside)
            dry_run = try_request(policy_for(request, policies), request, at, given)
        except InvalidRequest as error:
            complain(f"{place}: {error}")
            refused += 1
            continue
        if json:
            emit(dry_run)
        else:
            views.show_dry_run(
                dry_run, heading=None if place == str(file) else place, first=not tried
            )
        tried += 1
    raise typer.Exit(2 if refused else 0)


def _supplied(**options: str | None) -> Supplied:
    data = {key: read_json(f"--{key}", text) for key, text in options.items() if text is not None}
    try:
        return read(Supplied, data)
    except InvalidRequest as error:
        raise InvalidRequest(f"--{error}") from None


def _with_action(request: Request, name: str, arguments: str | None) -> Request:
    """Without arguments, the option's defaults and first enum values stand in."""
    option = request.space.option(name)
    action = (option and option.fill()) or read(Action, {"name": name})
    if arguments is not None:
        try:
            action = read(Action, {"name": name, "arguments": parse(arguments)})
        except InvalidRequest as error:
            example = """write it like '{"amount": 50}'"""
            raise InvalidRequest(f"--arguments: {error}; {example}") from None
    return request.model_copy(update={"action": action})


@app.command("test")
def cases(
    file: Annotated[Path, typer.Argument(help="The cases, in YAML or JSON.")],
    config: Config = None,
    json: AsJson = False,
) -> None:
    """Run a file of requests with their expected outcomes. Exit 1 if one differs."""
    policies = load_policies(config or load_settings().config)
    results = run_cases(file, policies, datetime.now(UTC))
    failed = sum(not result.passed for result in results)
    if json:
        for result in results:
            emit({"kind": "case", **result.model_dump()})
        emit({"kind": "summary", "passed": len(results) - failed, "failed": failed})
    else:
        views.show_results(results)
    raise typer.Exit(bool(failed))


@app.command()
def replay(
    config: Config = None,
    since: Since = None,
    until: Until = None,
    policy: OfPolicy = None,
    agent: OfAgent = None,
    status: WithStatus = None,
    json: AsJson = False,
) -> None:
    """Show what a configuration would have done differently with the stored decisions."""
    path = config or load_settings().config
    policies = load_policies(path)
    examples: dict[str, list[Difference]] = defaultdict(list)
    with closing(open_store()) as store:
        run = Replay(policies, Filter(since, until, policy, agent, status), store)
        for found in run.run(walk(store, run.span, "Replaying")):
            if not isinstance(found, Difference):
                complain(str(found))
            elif json:
                emit(found)
            elif len(examples[found.kind]) < views.room_for(found.kind):
                examples[found.kind].append(found)
    if json:
        emit(run.tally.summary())
    else:
        views.show_replay(path, run.tally, examples)
    raise typer.Exit(bool(run.tally.unreadable))


@app.command()
def schema(
    # Taken like its siblings', so that a script can pass it to all of them.
    config: Annotated[Path | None, typer.Option(hidden=True)] = None,
    json: AsJson = False,
) -> None:
    """Print the JSON Schema of a configuration, for an editor."""
    if json:
        emit(config_schema())
    else:
        print(dumps(config_schema(), indent=2, ensure_ascii=False))
