"""The lookups and the run's history, supplied by hand where a worker would fetch them."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, field_validator

from signoff.errors import InvalidRequest
from signoff.policies.expressions import Broken
from signoff.policies.known import NOTHING, Known
from signoff.policies.policy import Policy
from signoff.policies.runs import with_run
from signoff.policies.scope import Scope
from signoff.schemas.actions import Action
from signoff.schemas.base import Input, JsonObject, Name, suggest
from signoff.schemas.decision import Decision, Status
from signoff.schemas.defaults import as_run
from signoff.schemas.evaluation import LookedUp
from signoff.schemas.request import read


def parse_moment(text: object) -> datetime:
    """Without a zone it is UTC, as a snapshot's `observed_at` is."""
    try:
        moment = datetime.fromisoformat(str(text))
    except ValueError:
        raise ValueError("must be a time such as 2026-01-31T09:00:00Z") from None
    if not 1970 <= moment.year < 9000:
        raise ValueError("must be in the years 1970 to 8999")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Moment = Annotated[datetime, PlainValidator(parse_moment)]


class EarlierAction(Input):
    name: str
    """Empty for a decision that has no action yet."""
    persona: Name | None = None
    arguments: JsonObject = Field(default_factory=dict)


class Earlier(Input):
    action: EarlierAction
    status: Status = Status.APPROVED
    execution: Literal["unknown", "succeeded", "failed"] | None = None
    created_at: Moment | None = None

    @field_validator("action", mode="before")
    @classmethod
    def _a_name_alone(cls, action: object) -> object:
        return {"name": action} if isinstance(action, str) else action


class Supplied(Input):
    lookups: JsonObject | None = None
    earlier: tuple[Earlier, ...] | None = None

    def over(self, defaults: "Supplied") -> "Supplied":
        return Supplied.model_construct(
            lookups=defaults.lookups if self.lookups is None else self.lookups,
            earlier=defaults.earlier if self.earlier is None else self.earlier,
        )

    def check(self, policy: Policy) -> None:
        for name in self.lookups or ():
            if name not in policy.lookups:
                known = suggest(name, policy.lookups)
                raise InvalidRequest(f"lookups: no lookup {name!r} in {policy.name!r}; {known}")

    def known(self, policy: Policy, decision: Decision, now: datetime) -> Known:
        lookups, run = self.lookups or {}, decision.request.run

        def answer(name: str) -> LookedUp:
            if name in lookups:
                return LookedUp(value=lookups[name])
            how = "give it with --lookups, or under the key `lookups`"
            return LookedUp(problem=f"the lookup {name!r} was not given; {how}")

        known = with_run(NOTHING, run if self.earlier is None else "", self._entries(now))
        return without_fetching(policy, decision, now, known, answer)

    def _entries(self, now: datetime) -> list[dict[str, Any]]:
        """One without a time came a second before the next, and the last one before `now`."""
        entries, at = [], now
        for one in reversed(self.earlier or ()):
            at = one.created_at or at - timedelta(seconds=1)
            entries.append(one.model_dump() | {"status": one.status.value, "created_at": at})
        return entries[::-1]


def taken_from(data: Any) -> tuple[Any, Supplied]:
    """The request's own keys, and those that stand beside them."""
    if not isinstance(data, Mapping):
        return data, Supplied()
    beside = {key: data[key] for key in Supplied.model_fields if key in data}
    return {key: data[key] for key in data if key not in beside}, read(Supplied, beside)


def without_fetching(
    policy: Policy,
    decision: Decision,
    now: datetime,
    known: Known,
    answer: Callable[[str], LookedUp],
) -> Known:
    """As `look_up`, with `answer` in place of the sources."""
    action, found = action_as_run(decision), dict[str, Any]()
    if action is None:
        return known
    gaps = {path: why for path, why in known.unknown.items() if path != ("lookups",)}
    known = replace(known, lookups=found, unknown=gaps)
    for name, spec in policy.lookups.items():
        try:
            if spec.when and not Scope(decision.request, now, known).about(action).holds(spec.when):
                continue
            given = answer(name)
        except Broken as error:
            given = LookedUp(problem=f"the lookup {name!r} failed: {error}")
        if given.problem:
            known = known.lacking(("lookups", name), given.problem)
        else:
            found[name] = given.value
    return known


def action_as_run(decision: Decision) -> Action | None:
    """As rules see it. None if it is outside its space, which fails it before any rule."""
    request, action = decision.request, decision.action
    try:
        return action and as_run(request.space, request._check(action))
    except InvalidRequest:
        return None
