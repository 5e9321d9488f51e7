"""Finds the grant that covers a decision, and keeps asking whether its giver may still give it."""

from datetime import datetime
from typing import NamedTuple

from signoff.channels import granting
from signoff.channels.desk import Desk
from signoff.machine import grants
from signoff.machine.edges import Transition
from signoff.machine.permission import requirements_of
from signoff.machine.recheck import revoked
from signoff.policies.policy import Policy
from signoff.schemas.decision import Decision
from signoff.schemas.grants import Held
from signoff.store import grants as stored
from signoff.store import versions
from signoff.store.connection import Command, Guard


class Covered(NamedTuple):
    done: Transition
    guards: list[Guard]
    commands: list[Command]


class Grants:
    def __init__(self, desk: Desk) -> None:
        self.desk = desk
        self._key = b""

    def subject(self, decision: Decision) -> str:
        self._key = self._key or versions.secret(self.desk.store)
        return grants.subject(decision, self._key)

    def instead(self, judged: Transition, policy: Policy, now: datetime) -> Covered:
        """What the approve step made of a decision or, if a grant covers it, its approval."""
        decision = judged.decision
        if not grants.may_cover(decision, now):
            return Covered(judged, [], [])
        found, no_newer = stored.covering(self.desk.store, decision.policy, self.subject(decision))
        for held in (held for held in found if held.fingerprint == policy.fingerprint):
            giver = granting.giver(self.desk, held)
            if giver and grants.speaks_for(giver, decision):
                done = grants.use_instead(judged, held.grant, giver, now)
                return Covered(done, *stored.using(held))
        # Or it could be parked just after a new grant has gone through those that are waiting.
        return Covered(judged, [no_newer], [])

    def covers(self, held: Held, decision: Decision, now: datetime) -> bool:
        return grants.may_cover(decision, now) and self.subject(decision) == held.subject

    def at_claim(self, done: Transition, now: datetime) -> Transition:
        """Add to a recheck what only Slack can say: whether a grant's giver still has the role."""
        decision = done.decision
        spent = done.refusal or decision.revoked or decision.stale
        if spent or not (decision.grant and decision.grant.looked_up):
            return done
        [vote], requirements = decision.votes, requirements_of(decision)
        name, role = vote.by, requirements.needs[0].role.name
        match granting.membership(self.desk, requirements, name, frozenset(vote.vouched))[1]:
            case "left":
                why = f"{name}, who gave its grant, has left the role {role}"
                return done.then(revoked(decision, now, why))
            case "unknown":
                why = f"Slack cannot say whether {name} is still in the role {role}"
                return done if done.events else Transition(decision, refusal=why)
        return done
