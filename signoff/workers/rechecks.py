"""Takes the requests of `store.rechecks`, for each policy that this worker has as in force.

A request that names a new grant is for the decisions that it may cover.
"""

import random
import time
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import islice

from signoff.errors import NotFound, Unavailable
from signoff.logs import about, log
from signoff.machine.edges import Transition
from signoff.machine.recheck import is_live, recheck
from signoff.policies.policy import Policy
from signoff.schemas.decision import Decision, Status
from signoff.store import glances, grants, keys, rechecks, versions
from signoff.store.batches import batches
from signoff.store.decisions import Store, Unreadable, Write
from signoff.store.glances import Glance
from signoff.store.jobs import follow
from signoff.threads import Overdue, within
from signoff.workers import grant_backlog
from signoff.workers.knowledge import Crowded, Gathered
from signoff.workers.records import taking_turns
from signoff.workers.stages import Stages

_PAGE = 500
_UNCLAIMED_FOR = timedelta(hours=1)
"""How far back approvals are sought, at least. The old policy's `claim_within` may be longer."""


class Rechecks:
    def __init__(self, store: Store, stages: Stages, step_timeout: timedelta) -> None:
        self._store = store
        self._stages = stages
        self._seconds = step_timeout.total_seconds()
        self._fetching: set[str] = set()

    def take(self) -> bytes | None:
        current = versions.in_force(self._store)
        mine = {
            keys.rechecks(name).encode(): name
            for name, policy in self._stages.policies.items()
            if current.get(name, policy.fingerprint) == policy.fingerprint
        }
        if not mine:
            time.sleep(0.25)
            return None
        # Redis empties the first before it looks at the next.
        taken = self._store.call("BZPOPMIN", *random.sample(list(mine), len(mine)), 1)
        return b"%s %s" % (taken[1], mine[taken[0]].encode()) if taken else None

    def handle(self, message: bytes) -> None:
        decision_id, _, name = message.decode().partition(" ")
        policy = self._stages.policies.get(name)
        try:
            if policy is None:
                raise _NotOurs
            if decision_id == rechecks.EVERYTHING:
                self._ask_for_all(policy)
                return
            if grants.is_id(decision_id):
                grant_backlog.clear(self._stages, policy, decision_id, self._seconds)
                return
            with about(decision=decision_id, stage="recheck"), taking_turns("approve"):
                self._recheck(decision_id, policy)
        except (_NotOurs, Crowded):
            time.sleep(0.05)
            with suppress(Unavailable):
                self._store.batch(*rechecks.unhurried(name, [decision_id]))
        except (NotFound, Unavailable, Unreadable) as error:
            log.warning("not rechecked", decision=decision_id, error=str(error))

    def _ask_for_all(self, policy: Policy) -> None:
        """So that cards change at once, and clients of the first release are stopped too."""
        store = self._store
        if versions.in_force(store).get(policy.name, policy.fingerprint) != policy.fingerprint:
            raise _NotOurs
        since = store.now() - max(policy.claim_within, _UNCLAIMED_FOR)
        ended = store.call("ZREVRANGEBYSCORE", keys.ENDED, "+inf", since.timestamp())
        waiting = store.call("ZREVRANGE", keys.status(Status.WAITING), 0, -1)
        ids = (name.decode() for name in waiting + ended)
        while page := list(islice(ids, _PAGE)):
            now, seen = store.now(), glances.read(store, page)
            maybe = [name for name, one in seen if one is None or _outdated(one, policy)]
            live = [
                decision.id
                for batch in batches(store, maybe, archived=False)
                for decision in store.readable(batch, archived=False)
                if _outdated(decision, policy) and is_live(decision, now)
            ]
            if live:
                store.batch(*rechecks.unhurried(policy.name, live))

    def _recheck(self, decision_id: str, policy: Policy) -> None:
        store, knowledge = self._store, self._stages.knowledge
        record, began = store.load(decision_id)
        now, round = began, record.decision.round
        found: Gathered | None = None
        while is_live(decision := record.decision, now) and decision.round == round:
            standing = rechecks.standing(store, decision)
            if standing.in_force not in (None, policy.fingerprint):
                raise _NotOurs
            # Whoever waits keeps asking, and a slow source must not be called again each time.
            if (task := f"{decision_id} {policy.fingerprint}") in self._fetching:
                return
            self._fetching.add(task)
            try:
                found = knowledge.gather(policy, decision, now, found)
            finally:
                self._fetching.discard(task)
            new_policy = standing.judged.fingerprint != policy.fingerprint
            judge = partial(
                recheck, decision, policy, found.now, found.known, new_policy=new_policy
            )
            try:
                with knowledge.patiently(decision):  # A check of the user's own may hang.
                    done = within(self._seconds, judge)
            except Overdue:
                done = Transition(decision, refusal="its checks did not finish")
            if found.problem and decision.approved and not (new_policy and done.events):
                done = Transition(decision, refusal=found.problem)  # An outage revokes nothing.
            done = self._stages.grants.at_claim(done, found.now)
            judged = standing.judged if done.refusal else found.judged
            update = {"at": began.timestamp(), "problem": done.refusal or ""}
            stamp = judged.model_copy(update=update).stamp(decision_id)
            if done.events:
                changed = follow(record, done.decision, found.now)
                saved = bool(store.save(record, Write(changed, done.events, found.guards, [stamp])))
            else:
                unchanged = (record.revision, ("HGET", keys.decision(decision_id), "version"))
                # Whether or not the run has moved on, since the stamp says what was read of it.
                saved = store.commit([unchanged], [stamp])
            if saved:
                log.info(
                    "rechecked",
                    round=round,
                    status=done.decision.status.value,
                    changed=bool(done.events),
                )
                return
            record, now = store.load(decision_id)


def _outdated(decision: Decision | Glance, policy: Policy) -> bool:
    return decision.request.policy == policy.name and decision.fingerprint != policy.fingerprint


class _NotOurs(Exception):
    """Another version has come into force since the request was taken."""
