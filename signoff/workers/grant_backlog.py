"""Applies a new grant to the similar decisions that were already waiting.

Each is judged afresh, as if it had just come, since a pause, a limit, a denial or a lookup may tell
against it by now. If this is cut short, a sweeper asks for it again.
"""

from contextlib import suppress
from datetime import datetime
from functools import partial

from signoff.channels import granting
from signoff.errors import NotFound
from signoff.logs import about, log
from signoff.machine import grants
from signoff.machine.edges import unasked
from signoff.policies.limits import takes_room
from signoff.policies.policy import Policy
from signoff.schemas.record import Record
from signoff.store import grants as stored
from signoff.store import keys
from signoff.store.batches import batches
from signoff.store.decisions import Unreadable, Write
from signoff.store.jobs import follow
from signoff.threads import Overdue, within
from signoff.workers.records import taking_turns
from signoff.workers.stages import Stages


def clear(stages: Stages, policy: Policy, grant_id: str, seconds: float) -> None:
    """Oldest first, until the grant has no use left. One whose checks hang is passed over."""
    store = stages.grants.desk.store
    if (held := stored.find(store, grant_id)) is None:
        stored.cleared(store, grant_id)
        return
    ids = [name.decode() for name in store.call("ZRANGE", keys.open_for(held.grant.agent), 0, -1)]
    for batch in batches(store, ids, archived=False):
        if not stored.usable(store, grant_id):
            break
        stored.still_clearing(store, grant_id, now := store.now())
        found = store.readable(batch, archived=False)
        for name in [one.id for one in found if stages.grants.covers(held, one, now)]:
            with (
                about(decision=name, stage="grant"),
                taking_turns("approve"),
                suppress(NotFound, Overdue, Unreadable),
            ):
                if store.update(name, partial(_approve, stages, policy, grant_id, seconds)):
                    log.info("approved under a grant", grant=grant_id)
    stored.cleared(store, grant_id)


def _approve(
    stages: Stages, policy: Policy, grant_id: str, seconds: float, record: Record, now: datetime
) -> Write | None:
    store = stages.grants.desk.store
    stored.still_clearing(store, grant_id, now)
    decision, held = record.decision, stored.usable(store, grant_id)
    if held is None or held.fingerprint != policy.fingerprint:
        return None
    if not stages.grants.covers(held, decision, now):
        return None
    if (giver := granting.giver(stages.grants.desk, held)) is None:
        return None
    fresh = unasked(decision).model_copy(update={"evaluation": None})
    found = stages.knowledge.gather(policy, fresh, now)
    with stages.knowledge.patiently(fresh):
        again, guards, charge = within(seconds, partial(stages.judge, policy, fresh, found))
    for version in (again.decision, decision):
        covered = stages.grants.covers(held, version, found.now)
        if not (covered and grants.speaks_for(giver, version)):
            return None
    done = grants.use(decision, held.grant, giver, found.now)
    in_force, count = stored.using(held)
    commands = count if takes_room(decision) else count + charge
    return Write(follow(record, done.decision, found.now), done.events, guards + in_force, commands)
