"""The queue driver's three steps: load, call one function, save if nothing has changed."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial

from signoff.logs import log
from signoff.policies import steps
from signoff.policies.limits import charges, takes_room
from signoff.policies.policy import Policy
from signoff.policies.prompt import build_prompt
from signoff.policies.selection import ask, select
from signoff.schemas.llm import LlmClient
from signoff.schemas.record import Job, Record
from signoff.store.decisions import Write
from signoff.store.gates import Gate, Window
from signoff.store.jobs import Ticket
from signoff.store.shared import read_shared
from signoff.store.status import increment
from signoff.workers.hands import Hands, Loaded, persistently
from signoff.workers.recovery import stepped, without_policy


class Stages:
    def __init__(
        self,
        hands: Hands,
        policies: Mapping[str, Policy],
        claude: Callable[[], LlmClient],
        model: str,
        calls_per_minute: int | None,
    ) -> None:
        self._hands = hands
        self._policies = policies
        self._claude = claude
        self._model = model
        self._gate = None
        if calls_per_minute:
            minute = Window(name="model", calls=calls_per_minute, seconds=60)
            self._gate = Gate(name="model", windows=(minute,))

    def run(self, queue: str, ticket: Ticket, loaded: Loaded) -> Record | None:
        policy = self._policies.get(loaded[0].decision.policy)
        if policy is None:
            known = sorted({*self._policies, *self._hands.store.policies()})
            return self._hands.change(ticket, partial(without_policy, known=known), loaded)
        if queue == "llm":
            return self._select(policy, ticket, loaded)
        step = self._propose if queue == "propose" else self._approve
        return self._hands.change(ticket, partial(step, policy=policy), loaded)

    def _propose(self, record: Record, job: Job, now: datetime, *, policy: Policy) -> Write:
        return stepped(record, steps.propose(record.decision, policy, now), now)

    def _approve(self, record: Record, job: Job, now: datetime, *, policy: Policy) -> Write:
        decision = record.decision
        reading = read_shared(self._hands.store, decision, now, charges(policy, decision))
        done = steps.approve(decision, policy, now, reading.shared)
        write = stepped(record, done, now)
        if not takes_room(done.decision):
            return write
        return replace(write, guards=reading.guards, commands=reading.charge)

    def _select(self, policy: Policy, ticket: Ticket, loaded: Loaded) -> Record | None:
        if (leased := self._hands.take(ticket, loaded)) is None:
            return None
        if self._gate and not self._hands.enter(self._gate, ticket, leased):
            return None
        prompt = build_prompt(leased.decision, policy, self._model)
        reply = ask(policy._client or self._claude(), prompt)
        self._hands.tally.add("model_tokens", "input", by=reply.usage.input_tokens)
        self._hands.tally.add("model_tokens", "output", by=reply.usage.output_tokens)
        if reply.error:
            kind = "passing" if reply.error.retryable else "lasting"
            self._hands.tally.add("model_errors", kind)
            log.warning("model call failed", kind=kind)

        def finish(record: Record, job: Job, now: datetime) -> Write:
            done = select(record.decision, policy, now, model=prompt.model, reply=reply)
            invalid = done.events[0].kind in ("repairing", "failed") and not reply.error
            counts = [increment("model_errors", "invalid_reply")] if invalid else []
            return replace(stepped(record, done, now), commands=counts)

        return persistently(lambda: self._hands.change(ticket, finish))
