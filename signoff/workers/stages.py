"""The queue driver's three steps: load, call one function, save if nothing has changed."""

from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial

from signoff.policies import steps
from signoff.policies.policy import Policy
from signoff.policies.prompt import build_prompt
from signoff.policies.selection import LlmClient, ask, select
from signoff.schemas.record import Job, Record
from signoff.store import keys
from signoff.store.decisions import Write
from signoff.store.jobs import Ticket
from signoff.workers.hands import Hands, Loaded, persistently
from signoff.workers.recovery import stepped, without_policy


class Stages:
    def __init__(
        self,
        hands: Hands,
        policies: Mapping[str, Policy],
        claude: Callable[[], LlmClient],
        model: str,
    ) -> None:
        self._hands = hands
        self._policies = policies
        self._claude = claude
        self._model = model

    def run(self, queue: str, ticket: Ticket, loaded: Loaded) -> Record | None:
        policy = self._policies.get(loaded[0].decision.policy)
        if policy is None:
            published = self._hands.store.call("ZRANGE", keys.POLICIES, 0, -1)
            known = sorted({*self._policies, *(name.decode() for name in published)})
            return self._hands.change(ticket, partial(without_policy, known=known), loaded)
        if queue == "llm":
            return self._select(policy, ticket, loaded)
        step = steps.propose if queue == "propose" else steps.approve

        def once(record: Record, job: Job, now: datetime) -> Write:
            return stepped(record, step(record.decision, policy, now), now)

        return self._hands.change(ticket, once, loaded)

    def _select(self, policy: Policy, ticket: Ticket, loaded: Loaded) -> Record | None:
        if (leased := self._hands.take(ticket, loaded)) is None:
            return None
        prompt = build_prompt(leased.decision, policy, self._model)
        reply = ask(self._claude(), prompt)

        def finish(record: Record, job: Job, now: datetime) -> Write:
            done = select(record.decision, policy, now, model=prompt.model, reply=reply)
            return stepped(record, done, now)

        return persistently(lambda: self._hands.change(ticket, finish))
