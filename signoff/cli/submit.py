"""`signoff submit`."""

import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Annotated, Any

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from signoff.channels.words import prose
from signoff.cli import processes, views
from signoff.cli.output import AsJson, complain, emit, err, out
from signoff.cli.reading import read_requests
from signoff.client.clients import Client
from signoff.errors import Conflict, InvalidRequest, Unavailable
from signoff.schemas.base import parse_duration
from signoff.schemas.decision import Decision
from signoff.schemas.values import parse

_WAITERS = 64


def duration(text: str) -> timedelta:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def submit(
    file: Annotated[
        Path, typer.Argument(help="JSON, or JSON Lines for many. - is standard input.")
    ],
    policy: Annotated[str | None, typer.Option(help="Use this policy for every request.")] = None,
    run: Annotated[str | None, typer.Option(help="Make every request part of this run.")] = None,
    metadata: Annotated[
        str | None, typer.Option(metavar="JSON", help="Add this object to each one's metadata.")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the endings. Exit 0 only if all are approved.")
    ] = False,
    timeout: Annotated[
        timedelta | None,
        typer.Option(parser=duration, metavar="DURATION", help="Stop waiting after, say, 5m."),
    ] = None,
    json: AsJson = False,
) -> None:
    """Submit requests. A bad one is reported, and the others still go in."""
    if timeout and not wait:
        raise InvalidRequest("--timeout limits the wait; add --wait")
    added = _metadata(metadata)
    client = Client()
    processes.stop_on_signals()  # So that the ids are reported even then.
    decisions: list[Decision] = []
    refused = 0
    try:
        for place, data in read_requests(file):
            try:
                if isinstance(data, InvalidRequest):
                    raise data
                if isinstance(data, dict):
                    _amend(data, policy, run, added)
                decisions.append(client.submit(data))
            except (InvalidRequest, Conflict) as error:
                complain(f"{place}: {error}")
                refused += 1
            except Unavailable as error:
                raise Unavailable(f"{error}. Stopped at {place}") from None
        if wait and decisions:
            if not (json or err.is_terminal):  # There is no progress bar to say so.
                err.print(_waiting_for(decisions))
            _wait_for_all(client, decisions, timeout)
    except KeyboardInterrupt:
        # They go on without us, so report them as they stand and not as they were submitted.
        decisions = [d if d.ended else client.get(d.id) for d in decisions]
        raise
    finally:  # Whatever went wrong, these are stored, and their ids must not be lost.
        _report(decisions, json)
    if refused:
        raise typer.Exit(2)
    if wait and not all(decision.approved for decision in decisions):
        raise typer.Exit(1)


def _metadata(text: str | None) -> dict[str, Any]:
    example = """write a JSON object, such as '{"ticket": 881}'"""
    try:
        given = {} if text is None else parse(text)
    except InvalidRequest as error:
        raise InvalidRequest(f"--metadata: {error}; {example}") from None
    if not isinstance(given, dict):
        raise InvalidRequest(f"--metadata: {example}")
    return given


def _amend(
    data: dict[str, Any], policy: str | None, run: str | None, added: dict[str, Any]
) -> None:
    if policy:
        data["policy"] = policy
    if run is not None:  # An empty one is refused, since it is most likely an unset variable.
        data["run"] = run
    if added and isinstance(own := data.get("metadata", {}), dict):
        data["metadata"] = own | added


def _waiting_for(decisions: list[Decision]) -> str:
    what = decisions[0].id if len(decisions) == 1 else f"{len(decisions)} decisions"
    return f"Waiting for {what}"


def _wait_for_all(client: Client, decisions: list[Decision], timeout: timedelta | None) -> None:
    """Replaces each decision as it ends, in whatever order that happens."""
    deadline = time.monotonic() + timeout.total_seconds() if timeout else None
    todo = iter(range(len(decisions)))
    finished: SimpleQueue[Exception | None] = SimpleQueue()

    def wait_for_some() -> None:
        try:
            for index in todo:
                left = deadline and deadline - time.monotonic()
                decisions[index] = client.wait(decisions[index].id, left)
                finished.put(None)
        except Exception as error:
            finished.put(error)

    for _ in range(min(_WAITERS, len(decisions))):
        threading.Thread(target=wait_for_some, daemon=True).start()
    columns = (_waiting_for(decisions), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=err, transient=True, disable=not err.is_terminal) as progress:
        for _ in progress.track(range(len(decisions))):
            if failure := _next_of(finished):
                raise failure


def _next_of(finished: SimpleQueue[Exception | None]) -> Exception | None:
    """In steps, since a Ctrl-C that another thread receives does not end this one's wait."""
    while True:
        with suppress(Empty):
            return finished.get(timeout=0.2)


def _report(decisions: list[Decision], json: bool) -> None:
    if json:
        for decision in decisions:
            emit(decision)
    elif len(decisions) == 1:
        out.print(views.detail(decisions[0]))
    elif decisions:
        out.print(views.summary(decisions))
        for decision in decisions:
            if decision.ended and not decision.approved:
                out.print(f"{decision.id}: {prose(decision.reason)}", style="dim")
