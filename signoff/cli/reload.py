"""`signoff reload`."""

import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from datetime import timedelta
from typing import Annotated

import typer

from signoff.channels.words import prose
from signoff.cli.connect import open_store
from signoff.cli.output import AsJson, complain, emit, err, out
from signoff.report.differences import differences, named, obstacles
from signoff.schemas.base import Model, duration, format_duration
from signoff.store import keys, versions
from signoff.store.connection import Connection
from signoff.store.status import Worker, live_workers

TIMEOUT = timedelta(seconds=30)
_KEEP_FOR = 3600
"""Seconds in which a worker that was cut off or starting still finds the request."""


class Change(Model):
    policy: str
    before: str | None
    after: str | None

    def __str__(self) -> str:
        if self.before and self.after:
            return f"Changed {self.policy}: {self.before} is now {self.after}."
        verb = "Added" if self.after else "Removed"
        return f"{verb} {self.policy}: {self.after or self.before}."


class Outcome(Model):
    reloaded: tuple[str, ...]
    """The workers that took up their file."""
    changes: tuple[Change, ...]
    warnings: tuple[str, ...]
    errors: tuple[str, ...]

    def lines(self) -> Iterator[tuple[str, str]]:
        """Each with its style."""
        if count := len(self.reloaded):
            same = "" if self.changes else " No policy changed."
            yield f"Reloaded {count} worker{'s' * (count > 1)}.{same}", ""
        yield from ((str(change), "") for change in self.changes)
        yield from ((warning, "yellow") for warning in self.warnings)
        yield from ((error, "red") for error in self.errors)


def reload(
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long to wait for the workers.")
    ] = format_duration(TIMEOUT),
    json: AsJson = False,
) -> None:
    """Have every worker read its file again. Exit 1 unless all have taken it up."""
    patience = duration("--timeout", timeout)
    with closing(open_store()) as store:
        outcome = reload_workers(store, patience)
    if json:
        emit(outcome)
    for line, style in outcome.lines():
        if style == "red":
            complain(line)
        elif style:
            err.print(prose(line), style=style, soft_wrap=True)
        elif not json:
            out.print(prose(line), soft_wrap=True)
    raise typer.Exit(int(bool(outcome.errors)))


def reload_workers(redis: Connection, timeout: timedelta) -> Outcome:
    before = {worker.name: worker for worker in _serving(redis)}
    answered, late = _ask(redis, timeout)
    after = [*answered, *late]
    reloaded = [worker for worker in answered if worker.fingerprints and not worker.problem]
    changes = _changes(before, reloaded)
    versions.withdraw(redis, {change.policy for change in changes if not change.after})
    warnings = list(differences(versions.survey(redis, after)))
    if gone := sorted(before.keys() - {worker.name for worker in after}):
        warnings.append(f"Left out, having stopped or fallen silent: {named(gone)}.")
    errors = list(obstacles(answered))
    if late:
        errors.append(
            f"No answer within {format_duration(timeout)} from {named(w.name for w in late)}. "
            "Look at the log there; the request stands."
        )
    if not after:
        errors.append("No worker is running; start one with `signoff worker` or `signoff up`.")
    return Outcome(
        reloaded=tuple(worker.name for worker in reloaded),
        changes=changes,
        warnings=tuple(warnings),
        errors=tuple(errors),
    )


def _serving(redis: Connection) -> list[Worker]:
    """One that is stopping takes nothing new, so its policies no longer matter."""
    return [worker for worker in live_workers(redis) if worker.queues]


def _ask(redis: Connection, timeout: timedelta) -> tuple[list[Worker], list[Worker]]:
    """The workers from which no more is to be expected, and those that are late."""
    deadline = time.monotonic() + timeout.total_seconds()
    tokens: set[str] = set()
    token = None
    while True:
        if token is None:  # At first, and if a failover has lost it.
            token = secrets.token_hex(8).encode()
            redis.call("SET", keys.RELOAD, token, "EX", _KEEP_FOR)
        tokens.add(token.decode())  # A request that has replaced ours is later, so it will do.
        workers = _serving(redis)
        accepted = {name.decode() for name in redis.call("ZRANGE", keys.POLICIES, 0, -1)}
        late = [
            worker
            for worker in workers
            if worker.fingerprints
            and not (worker.reloaded in tokens and accepted.issuperset(worker.policies))
        ]
        if not late or time.monotonic() >= deadline:
            return [worker for worker in workers if worker not in late], late
        time.sleep(0.05)
        token = redis.call("GET", keys.RELOAD)


def _changes(before: Mapping[str, Worker], after: Sequence[Worker]) -> tuple[Change, ...]:
    found = {
        (name, old.fingerprints.get(name), new.fingerprints.get(name)): None
        for new in after
        for old in [before.get(new.name, new)]
        for name in old.fingerprints | new.fingerprints
    }
    return tuple(Change(policy=name, before=a, after=b) for name, a, b in found if a != b)
