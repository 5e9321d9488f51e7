"""The queue driver's three steps: load, call one function, save if nothing has changed."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial

from signoff import tracing
from signoff.channels.desk import Desk
from signoff.channels.slack.api import Slack
from signoff.errors import Unavailable
from signoff.llm.prompt import build_prompt
from signoff.llm.replies import ask
from signoff.logs import log
from signoff.machine import steps
from signoff.machine.edges import Transition
from signoff.machine.selection import select
from signoff.policies.limits import charges, takes_room
from signoff.policies.policy import Policy
from signoff.policies.precedents import recall
from signoff.schemas.decision import Decision
from signoff.schemas.llm import CALL_SECONDS, LlmClient
from signoff.schemas.record import Job, Record
from signoff.store.connection import Command, Guard
from signoff.store.decisions import Write
from signoff.store.jobs import Ticket
from signoff.store.pauses_and_limits import assume_clear, read_shared
from signoff.store.precedents import assume_none, read_precedents
from signoff.store.status import increment
from signoff.workers.grants import Grants
from signoff.workers.knowledge import Crowded, Gathered, Knowledge
from signoff.workers.leases import Leases, Loaded, persistently
from signoff.workers.model_gate import ModelGate, held_since
from signoff.workers.recovery import postponed, stepped, without_policy
from signoff.workers.turnstile import Turnstile


class Stages:
    def __init__(
        self,
        leases: Leases,
        policies: Mapping[str, Policy],
        claude: Callable[[], LlmClient],
        model: str,
        calls_per_minute: int | None,
        model_timeout: float = CALL_SECONDS,
        slack: Slack | None = None,
    ) -> None:
        self._leases = leases
        self.policies = policies
        """Replaced whole by a reload. A step keeps the policy that it began with."""
        self.knowledge = Knowledge(leases.store)
        self.grants = Grants(Desk(leases.store, slack))
        self._claude = claude
        self._model = model
        self._model_timeout = model_timeout
        self._gate = ModelGate(leases, calls_per_minute)
        self._saving = Turnstile(16)
        """A thousand replies may come together, and each save needs a connection and the GIL."""

    def run(self, queue: str, ticket: Ticket, loaded: Loaded) -> Record | None:
        policy = self.policies.get(loaded[0].decision.policy)
        if policy is None:
            known = sorted({*self.policies, *self._leases.store.policies()})
            return self._leases.change(ticket, partial(without_policy, known=known), loaded)
        if queue == "llm":
            return self._select(policy, ticket, loaded)
        if queue == "propose":
            return self._leases.change(ticket, partial(_propose, policy=policy), loaded)
        return self._approve(policy, ticket, loaded)

    def _approve(self, policy: Policy, ticket: Ticket, loaded: Loaded) -> Record | None:
        hopeful, found = True, None

        def attempt(record: Record, job: Job, now: datetime) -> Write:
            nonlocal hopeful, found
            decision = record.decision
            try:
                found = self.knowledge.gather(policy, decision, now, found)
            except Crowded:
                return postponed(record, job, now)
            done, guards, charge = self.judge(policy, decision, found, hopeful=hopeful)
            hopeful, now, commands = False, found.now, list[Command]()
            if policy.grants:
                done, in_force, commands = self.grants.instead(done, policy, now)
                guards += in_force
            if takes_room(done.decision):
                commands += charge
            if found.judged.moves is not None:
                commands.append(found.judged.stamp(decision.id))
            return replace(stepped(record, done, now), guards=guards, commands=commands)

        return self._leases.change(ticket, attempt, loaded)

    def judge(
        self, policy: Policy, decision: Decision, found: Gathered, *, hopeful: bool = False
    ) -> tuple[Transition, list[Guard], list[Command]]:
        """The approve step, the guards on all that it read, and what would charge the limits."""
        store, known, now = self._leases.store, found.known, found.now
        if hopeful and not policy.limits:
            reading = assume_clear()
        else:
            reading = read_shared(store, decision, now, charges(policy, decision, now, known))
        if hopeful:
            earlier, guards = assume_none(decision)
        else:
            earlier, guards = read_precedents(store, decision, now, store.find)
        shared = recall(policy, decision, earlier, reading.shared, known)
        done = steps.approve(decision, policy, now, shared, known)
        return done, guards + reading.guards + found.guards, reading.charge

    def _select(self, policy: Policy, ticket: Ticket, loaded: Loaded) -> Record | None:
        started = time.monotonic()
        if (leased := self._gate.take(ticket, loaded)) is None:
            return None
        prompt = build_prompt(leased.decision, policy, self._model)
        call = partial(ask, policy._client or self._claude(), prompt, self._model_timeout)
        reply = tracing.model_call(prompt.model, call)
        self._leases.tally.add("model_tokens", "input", by=reply.usage.input_tokens)
        self._leases.tally.add("model_tokens", "output", by=reply.usage.output_tokens)
        for use, tokens in reply.cache.details.get("cache", {}).items():
            self._leases.tally.add("model_cache_tokens", use, by=tokens)
        if reply.error:
            kind = "passing" if reply.error.retryable else "lasting"
            self._leases.tally.add("model_errors", kind)
            log.warning("model call failed", kind=kind)
        since = None
        with suppress(Unavailable):  # The reply is worth more than the note.
            since = self._gate.heard(leased, reply.error, policy.retry_for)

        def finish(record: Record, job: Job, now: datetime) -> Write:
            decision = held_since(record.decision, since)
            done = select(decision, policy, now, model=prompt.model, reply=reply)
            invalid = done.events[0].kind in ("repairing", "failed") and not reply.error
            counts = [increment("model_errors", "invalid_reply")] if invalid else []
            return replace(stepped(record, done, now), commands=counts)

        # No need to load it again: if it changed during the call, the save finds that out.
        known = (leased, loaded[1] + timedelta(seconds=time.monotonic() - started))

        def save() -> Record | None:
            with self._saving.passing():
                return self._leases.change(ticket, finish, known)

        return persistently(save)


def _propose(record: Record, job: Job, now: datetime, *, policy: Policy) -> Write:
    return stepped(record, steps.propose(record.decision, policy, now), now)
