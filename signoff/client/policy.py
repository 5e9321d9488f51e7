"""A policy on the workers, in the shape of one in process."""

from functools import partial

from signoff.client.guard import Guard
from signoff.client.steps import Execution
from signoff.inline.policy_classes import CLAIMS, BuiltIn
from signoff.schemas.decision import Decision
from signoff.schemas.request import Request


class RemotePolicy(BuiltIn):
    _governs = True

    def __init__(self, guard: Guard, name: str, agent: str | None) -> None:
        self._guard = guard
        self._fields = {"policy": name, **({"agent": agent} if agent else {})}

    def _judge(self, request: Request) -> Decision:
        steps = self._guard._steps
        decision = steps.decide(request.model_copy(update=self._fields), self._guard._timeout)
        if (claims := CLAIMS.get()) is not None and decision.approved and decision.action:
            claims.append((decision.action, partial(Execution, steps, decision)))
        return decision
