"""Policies as Python objects. Each builds a `Policy` and hands it to the inline driver."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import cache, reduce
from operator import or_
from typing import Any, Protocol, runtime_checkable

from signoff.errors import ConfigError
from signoff.inline.cases import now
from signoff.inline.driver import drive
from signoff.logs import log
from signoff.machine.edges import Edge, move, second_opinion
from signoff.machine.events import Reason
from signoff.policies.choosers import at_random, by_priority
from signoff.policies.policy import Policy, require_whole_policy
from signoff.policies.privacy import Privacy
from signoff.schemas.actions import Action, ActionSpace, AgentSnapshot, Option
from signoff.schemas.approval import ApprovalChannel
from signoff.schemas.base import Seconds, duration
from signoff.schemas.decision import Decision, Status
from signoff.schemas.llm import DEFAULT_MODEL, Effort, LlmClient
from signoff.schemas.parameters import infer
from signoff.schemas.request import Request, admit

Space = ActionSpace | Mapping[str, Any]
Snapshot = AgentSnapshot | Mapping[str, Any] | None


Claims = list[tuple[Action, Callable[[AgentSnapshot], AbstractContextManager[object]]]]
CLAIMS: ContextVar[Claims | None] = ContextVar("claims", default=None)
"""Where a policy on the workers leaves each approval, and the way to claim it, for the agent loop.

The loop cannot ask for them, since that policy may be deep inside others.
"""


@runtime_checkable
class AgentPolicy(Protocol):
    """Any object with `choose` is one. Inherit from this class to get `decide` as well."""

    def choose(self, action_space: ActionSpace, snapshot: AgentSnapshot) -> Action | None:
        """The action that may be run, or None."""

    def decide(
        self,
        action_space: Space,
        snapshot: Snapshot = None,
        *,
        action: Action | Mapping[str, Any] | None = None,
        **request: Any,
    ) -> Decision:
        """The whole decision: how it ended, and why.

        Given an `action`, the policy judges that one instead of choosing. The other keywords are
        fields of a request, such as `goal`, `agent`, `run` and `metadata`.
        """
        asked = {"action_space": action_space, "snapshot": snapshot or {}, "action": action}
        return decide_with(self, admit({"policy": type(self).__name__, **asked, **request}))

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        chooses = cls is AgentPolicy and callable(getattr(other, "choose", None))
        return chooses or NotImplemented


class BuiltIn(AgentPolicy):
    """Our own policies, which can say more than `choose` can."""

    _governs = False
    """Whether it can judge an action that it did not choose."""
    _privacy = Privacy()
    """What it, or any policy inside it, is known to ask for."""

    def choose(self, action_space: Space, snapshot: Snapshot = None) -> Action | None:
        asked = {"action_space": action_space, "snapshot": snapshot or {}}
        decision = self._judge(admit({"policy": type(self).__name__, **asked}))
        if decision.status is Status.FAILED:  # Or an outage would look like a quiet day.
            log.error(f"decision failed: {decision.reason}", decision=decision.id)
        return decision.action if decision.approved else None

    def _judge(self, request: Request) -> Decision:
        raise NotImplementedError


def _built_in(policy: AgentPolicy) -> BuiltIn:
    """A subclass with a `choose` of its own must be asked through that, like any stranger."""
    if isinstance(policy, BuiltIn) and type(policy).choose is BuiltIn.choose:
        return policy
    return _Chooser(policy.choose)


def governs(policy: AgentPolicy) -> bool:
    """Even if a subclass overrides `choose`, its rules must not be skipped."""
    return isinstance(policy, BuiltIn) and policy._governs


def privacy_of(*policies: object) -> Privacy:
    return reduce(or_, (p._privacy for p in policies if isinstance(p, BuiltIn)), Privacy())


def wants_person(policy: AgentPolicy, decision: Decision) -> bool:
    """A mere chooser's pick is valid, but a claimed risk or a failed check put it at tier 3 or 4.

    The chooser has nobody to ask, so it failed. Whoever reviews its picks may have.
    """
    failed = decision.status is Status.FAILED
    return failed and decision.requirements is not None and not governs(policy)


def require_instance(name: str, given: object) -> None:
    if isinstance(given, type):
        raise ConfigError(f"{name} is a class; pass an instance: {given.__name__}()")


def require_policy(name: str, policy: object) -> None:
    require_instance(name, policy)
    if not isinstance(policy, AgentPolicy):
        hint = "; wrap it in InlinePolicy" if isinstance(policy, Policy) else ""
        raise ConfigError(f"{name} must have a choose() method{hint}")


def decide_with(policy: AgentPolicy, request: Request) -> Decision:
    """A mere chooser judges a ready action by being offered that one alone."""
    own = _built_in(policy)
    if request.action is None or own._governs:
        return own._judge(request)
    checked = check_only(request)
    if not checked.approved or checked.action is None:
        return checked
    only = _space_of_one(request, checked.action)
    picked = own._judge(
        request.model_copy(update={"action": None, "action_space": only, "options": None})
    )
    if picked.approved and picked.action and picked.action.same_as(checked.action):
        return checked.model_copy(update={"usage": picked.usage, "model": picked.model})
    # Declining the one action on offer is a denial. Anything else is not an answer at all.
    declined = picked.status in (Status.ABSTAINED, Status.DENIED)
    why = "it chose another action" if picked.approved and picked.action else picked.reason
    reason = Reason(f"{type(policy).__name__} did not approve it", why)
    own_view = second_opinion(checked, usage=picked.usage)
    return move(own_view, now(), Edge.FORBID if declined else Edge.FAIL, reason).decision


def _space_of_one(request: Request, action: Action) -> ActionSpace:
    space = request.space
    parameters = infer(action.arguments)
    for name, value in action.arguments.items():
        parameters["properties"][name]["const"] = value
    option = space.option(action.name) or Option(name=action.name)
    only = option.model_copy(update={"parameters": parameters})
    return ActionSpace(options=(only,), verdicts=space.verdicts)


@cache
def _no_rules() -> Policy:
    return Policy(default_tier=1)


def check_only(request: Request) -> Decision:
    """Approve the request's own action if it is in its space."""
    return drive(request, _no_rules())


class _Chooser(BuiltIn):
    """With no rules, a chooser approves its own pick."""

    def __init__(self, chooser: object) -> None:
        self._policy = Policy(chooser=chooser, default_tier=1)

    def _judge(self, request: Request) -> Decision:
        return drive(request, self._policy)


class FirstAvailablePolicy(_Chooser):
    def __init__(self) -> None:
        super().__init__("first")


class RandomPolicy(_Chooser):
    def __init__(self, seed: int | None = None) -> None:
        super().__init__(at_random(seed))


class PriorityPolicy(_Chooser):
    """The first of `priorities` that is open. If none is, it abstains, unless `fallback`."""

    def __init__(self, priorities: Sequence[str], *, fallback: bool = False) -> None:
        names = [priorities] if isinstance(priorities, str) else list(priorities)
        super().__init__(by_priority(names, fallback=fallback))


class LlmPolicy(BuiltIn):
    """The model chooses. `system_prompt` is added to the instructions on how to reply.

    An invalid reply is sent back `max_retries` times. Rate limits and outages are waited out for
    up to `retry_for`. The arguments after it are a policy's keys for Claude.
    """

    def __init__(
        self,
        client: LlmClient,
        system_prompt: str | None = None,
        model: str = DEFAULT_MODEL,
        max_retries: int = 2,
        *,
        retry_for: Seconds = 60,
        max_tokens: int | None = None,
        effort: Effort | None = None,
        reply_schema: bool = True,
        prompt_cache: bool = True,
    ) -> None:
        require_instance("client", client)
        if not callable(getattr(client, "complete", None)):
            raise ConfigError("client must have a complete(messages, model) method")
        self._client = client
        self._policy = Policy(
            chooser="llm",
            default_tier=1,
            instructions=system_prompt or "",
            model=model,
            max_retries=max_retries,
            retry_for=duration("retry_for", retry_for),
            max_tokens=max_tokens,
            effort=effort,
            reply_schema=reply_schema,
            prompt_cache=prompt_cache,
        )
        self._privacy = Privacy.of(self._policy)

    def _judge(self, request: Request) -> Decision:
        return drive(request, self._policy, client=self._client)


class InlinePolicy(BuiltIn):
    """A whole `Policy`, with its rules, checks and quorums, run in this process.

    `client` serves `chooser: llm`. Where the policy names a role, an answer's `by` must be in it.
    """

    _governs = True

    def __init__(
        self,
        policy: Policy,
        approval_channel: ApprovalChannel | None = None,
        *,
        client: LlmClient | None = None,
    ) -> None:
        require_whole_policy(policy)
        remembers = "remember_denials" in policy.model_fields_set and policy.remember_denials
        if policy.limits or remembers:
            raise ConfigError(
                f"the policy {policy.name!r} has limits or remember_denials, which need state that "
                "all agents share; run it on the workers, with client.policy()"
            )
        self._policy = policy
        self._privacy = Privacy.of(policy)
        self._channel = approval_channel
        self._client = client

    def _judge(self, request: Request) -> Decision:
        request = request.model_copy(update={"policy": self._policy.name})
        return drive(request, self._policy, client=self._client, channel=self._channel)
