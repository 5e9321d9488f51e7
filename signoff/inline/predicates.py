"""When a `CompositePolicy` asks its approver. Whatever a predicate cannot tell, it asks about."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Protocol, runtime_checkable

from signoff.errors import ConfigError
from signoff.schemas.actions import Action, AgentSnapshot
from signoff.schemas.values import amount_of, lookup


@runtime_checkable
class ApprovalPredicate(Protocol):
    def requires_approval(self, action: Action, snapshot: AgentSnapshot) -> bool: ...


class AlwaysAsk:
    def requires_approval(self, action: Action, snapshot: AgentSnapshot) -> bool:
        return True


class NeverAsk:
    def requires_approval(self, action: Action, snapshot: AgentSnapshot) -> bool:
        return False


class FlowIdPredicate:
    """Asks about the actions with these names."""

    def __init__(self, flows: Iterable[str]) -> None:
        self._flows = {flows} if isinstance(flows, str) else set(flows)

    def requires_approval(self, action: Action, snapshot: AgentSnapshot) -> bool:
        return action.name in self._flows


class EntityStatePredicate:
    """Asks when an entity is in a state, given as (entity, state) pairs, or its state is unknown.

    Of an entity with several instances, the one that the action binds counts; else any does.
    """

    def __init__(self, rules: Iterable[tuple[str, str]] | Mapping[str, str]) -> None:
        self._rules = list(rules.items() if isinstance(rules, Mapping) else rules)
        if any(isinstance(rule, str) or len(rule) != 2 for rule in self._rules):
            raise ConfigError('rules must be pairs, such as [("Order", "open")]')

    def requires_approval(self, action: Action, snapshot: AgentSnapshot) -> bool:
        for entity, state in self._rules:
            known, bound = snapshot.entity_states.get(entity), action.arguments.get(entity)
            if not isinstance(known, dict):
                states = [known]
            else:
                states = [known.get(bound)] if isinstance(bound, str) else list(known.values())
            if not states or None in states or state in states:
                return True
        return False


class ThresholdPredicate:
    """Asks when an `argument` or a `fact`, named by its dotted path, is above `limit`.

    It also asks when the value is missing, negative or not a number. With a `currency`, it asks
    unless the Money, or a `currency` beside the value, is in that one.
    """

    def __init__(
        self,
        limit: int | float | str | Decimal,
        *,
        argument: str | None = None,
        fact: str | None = None,
        currency: str | None = None,
    ) -> None:
        if (argument is None) == (fact is None):
            raise ConfigError("give ThresholdPredicate either argument= or fact=")
        if isinstance(limit, dict) or (amount := amount_of(limit)) is None:
            raise ConfigError('the limit must be a number, such as 100 or "99.99"')
        self._limit = amount
        self._path = argument or fact or ""
        self._in_facts = fact is not None
        self._currency = currency

    def requires_approval(self, action: Action, snapshot: AgentSnapshot) -> bool:
        data = snapshot.facts if self._in_facts else action.arguments
        value = lookup(data, self._path)
        amount = amount_of(value)
        if amount is None or not 0 <= amount <= self._limit:
            return True
        if self._currency is None:
            return False
        parent = self._path.rpartition(".")[0]
        holder = value if isinstance(value, dict) else lookup(data, parent) if parent else data
        return str(lookup(holder, "currency")).upper() != self._currency.upper()
