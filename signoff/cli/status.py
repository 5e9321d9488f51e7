"""`signoff status`."""

import socket
from itertools import islice
from typing import Annotated

import typer

from signoff.channels import words
from signoff.channels.slack.sockets import sockets
from signoff.cli import differences
from signoff.cli.connect import open_store
from signoff.cli.output import AsJson, complain, emit, local, out, table
from signoff.schemas.decision import Decision, Status
from signoff.settings import load_settings
from signoff.store import health, keys, versions, webhooks
from signoff.store.pauses_and_limits import pauses
from signoff.store.shares import megabytes
from signoff.store.status import Overview, archive_warning, overview

_SHOWN = 10


def status(
    check: Annotated[
        bool, typer.Option("--check", help="Only exit 0 if a worker on this host is alive.")
    ] = False,
    json: AsJson = False,
) -> None:
    """Show the workers, the queues, and what is waiting."""
    confirming = open_store()
    store = confirming.unconfirmed()
    found = overview(store)
    if check:
        if not any(worker.host == socket.gethostname() for worker in found.workers):
            complain("no worker on this host has reported lately")
            raise typer.Exit(1)
        return
    paused, servers, trouble = pauses(store), sockets(store, found.now), health.trouble(confirming)
    policies = versions.survey(store, found.workers)
    receivers = webhooks.survey(store, found.workers)
    if json:
        lists = {"sockets": servers, "pauses": paused, "policies": policies, "webhooks": receivers}
        dumped = {name: [one.model_dump() for one in items] for name, items in lists.items()}
        differ = [policy.name for policy in policies if policy.differs]
        emit(found.model_dump() | dumped | {"policies_differ": differ, "redis_trouble": trouble})
        return
    newest = islice(store.newest(keys.status(Status.WAITING), page=_SHOWN), _SHOWN)
    # One may have been answered between reading the index and reading its record.
    _print(found, [decision for decision in newest if decision.status is Status.WAITING])
    if in_force := differences.in_force(policies):
        out.print(words.prose(f"In force: {in_force}"))
    if found.archive:
        out.print(f"Archive: a backlog of {found.archive.count}.")
    for one in receivers:
        lost = f"; events given up: {one.given_up}" if one.given_up else ""
        out.print(words.prose(f"Webhook {one.name}: a backlog of {one.owed}{lost}."))
    for state in servers:
        out.print(words.prose(f"{state.summary}."), style="" if state.connected else "yellow")
    notes = [
        f"No worker serves the queue {q}." for q, state in found.queues.items() if not state.slots
    ]
    notes += [*differences.differences(policies), *differences.obstacles(found.workers)]
    expected = servers or load_settings().slack_app_token
    if expected and not any(state.connected for state in servers):
        notes.append("No server holds a Socket Mode connection, so no click in Slack can arrive.")
    notes += [f"Paused by {p.by}: {p.scope}. {p.reason}" for p in paused]
    notes += [f"{count} in line for {limit}." for limit, count in found.paced.items() if count]
    notes += [one.warning for one in receivers if one.warning]
    if behind := archive_warning(found.archive):
        notes.append(behind)
    if found.memory.warning:
        notes.append(f"{found.memory.warning}.")
    if found.unknown:
        notes.append(f"{found.unknown} claimed without an outcome: `signoff list --unknown`.")
    for note in notes:
        out.print(words.prose(note), style="yellow")
    if trouble:
        out.print(words.prose(f"Nothing can be saved. {trouble}"), style="bold red")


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
