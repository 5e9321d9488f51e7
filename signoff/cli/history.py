"""What the commands that go through history share: their filters, and a progress bar."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from signoff.cli.connect import valid_name
from signoff.cli.output import err
from signoff.schemas.base import parse_duration
from signoff.schemas.decision import Status
from signoff.store import history
from signoff.store.connection import Connection
from signoff.store.history import Filter, Stored

_LINE_EVERY = 10_000


def _moment(text: str) -> datetime:
    with suppress(ValueError):
        return datetime.now(UTC) - parse_duration(text)
    try:
        return datetime.fromisoformat(text).astimezone(UTC)  # Without a zone, it is local time.
    except (ValueError, OverflowError):
        raise typer.BadParameter("write an age such as 30d, or a time such as 2026-01-31") from None


Since = Annotated[
    datetime | None,
    typer.Option(parser=_moment, metavar="WHEN", help="Submitted since: 30d, or 2026-01-31."),
]
Until = Annotated[
    datetime | None, typer.Option(parser=_moment, metavar="WHEN", help="Submitted before.")
]
OfPolicy = Annotated[str | None, typer.Option(help="Only this policy.", callback=valid_name)]
OfAgent = Annotated[str | None, typer.Option(help="Only this agent.", callback=valid_name)]
WithStatus = Annotated[Status | None, typer.Option(case_sensitive=False, help="Only these.")]


def walk(
    redis: Connection, wanted: Filter, doing: str, *, events: bool = False
) -> Iterator[Stored]:
    """The decisions that the filter admits, and any that cannot be read, showing progress."""
    total = history.count(redis, wanted)
    columns = (doing, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(
        *columns, console=err, transient=True, disable=not err.is_terminal, redirect_stdout=False
    ) as progress:
        found = progress.track(history.scan(redis, wanted, events=events), total)
        for number, stored in enumerate(found, 1):
            if number % _LINE_EVERY == 0 and not err.is_terminal:
                err.print(f"{doing}: {number:,} of {total:,}")
            if isinstance(stored.record, Exception) or wanted.admits(stored.record):
                yield stored
