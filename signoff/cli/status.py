"""`signoff status`."""

import socket
from itertools import islice
from typing import Annotated

import typer

from signoff.channels import words
from signoff.cli.connect import open_store
from signoff.cli.output import AsJson, complain, emit, local, out, table
from signoff.report import differences
from signoff.report.status import Condition
from signoff.schemas.decision import Decision, Status
from signoff.settings import load_settings
from signoff.store import keys
from signoff.store.shares import megabytes
from signoff.store.status import Overview, live_workers

_SHOWN = 10


def status(
    check: Annotated[
        bool, typer.Option("--check", help="Only exit 0 if a worker on this host is alive.")
    ] = False,
    json: AsJson = False,
) -> None:
    """Show the workers, the queues, and what is waiting."""
    store = open_store()
    redis = store.unconfirmed()
    if check:
        if not any(worker.host == socket.gethostname() for worker in live_workers(redis)):
            complain("no worker on this host has reported lately")
            raise typer.Exit(1)
        return
    found = Condition.of(store)
    if json:
        lists = ("sockets", "pauses", "policies", "webhooks")
        dumped = {name: [one.model_dump() for one in getattr(found, name)] for name in lists}
        differ = [policy.name for policy in found.policies if policy.differs]
        rest = {"policies_differ": differ, "redis_trouble": found.trouble}
        emit(found.overview.model_dump() | dumped | rest)
        return
    newest = islice(redis.newest(keys.status(Status.WAITING), page=_SHOWN), _SHOWN)
    # One may have been answered between reading the index and reading its record.
    _print(found.overview, [one for one in newest if one.status is Status.WAITING])
    if in_force := differences.in_force(found.policies):
        out.print(words.prose(f"In force: {in_force}"))
    for backlog in found.backlogs():
        out.print(words.prose(backlog))
    for state in found.sockets:
        out.print(words.prose(f"{state.summary}."), style="" if state.connected else "yellow")
    notes = [f"Paused by {p.by}: {p.scope}. {p.reason}" for p in found.pauses]
    for note in (*found.warnings(socket_mode=bool(load_settings().slack_app_token)), *notes):
        out.print(words.prose(note), style="yellow")
    if found.trouble:
        out.print(words.prose(f"Nothing can be saved. {found.trouble}"), style="bold red")


def _print(found: Overview, waiting: list[Decision]) -> None:
    workers = table("Worker", "Version", "Queues", "Slots", "Policies")
    for w in found.workers:
        policies = words.prose(", ".join(w.policies))
        serves = ", ".join(w.queues) or "none: it is stopping"
        workers.add_row(w.name, w.version, serves, str(w.concurrency), policies)
    queues = table("Queue", "Messages", "Oldest", "Slots")
    for name, queue in found.queues.items():
        oldest = f"{queue.oldest_seconds:.0f}s" if queue.depth else ""
        queues.add_row(name, str(queue.depth), oldest, str(queue.slots))
    out.print(workers if found.workers else "No worker is running.", "", queues, "", sep="\n")
    out.print("Open: " + ", ".join(f"{count} {name}" for name, count in found.open.items()))
    if large := [f"{megabytes(n)} by {agent}" for agent, n in found.stored.items() if n > 1e6]:
        out.print(words.prose(f"Stored: {', '.join(large[:3])}"), markup=False)
    if waiting:
        rows = table("Waiting", "Action", "Approvals", "Expires", keep=("Waiting", "Expires"))
        for d in waiting:
            assert d.action is not None
            assert d.expires_at is not None
            rows.add_row(d.id, words.label(d.action.name), words.quorum(d), local(d.expires_at))
        out.print("", rows)
    if found.open["waiting"] > _SHOWN:
        out.print(f"These are the newest {_SHOWN}; see `signoff list --status waiting`.")
