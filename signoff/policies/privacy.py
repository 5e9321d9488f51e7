"""What one policy keeps from people and models holds for the policies that work with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from signoff.policies.policy import Policy
from signoff.schemas.decision import Decision


@dataclass(frozen=True)
class Privacy:
    """A policy's keys of the same names. A name in both lists is masked."""

    mask: tuple[str, ...] = ()
    unmask: tuple[str, ...] = ()
    reply_schema: bool = True
    prompt_cache: bool = True

    @staticmethod
    def of(policy: Policy) -> "Privacy":
        """Which rule will match is not known until the model has chosen, so any rule counts."""
        health = any(rule.risk and rule.risk.sensitivity == "phi" for rule in policy._rules)
        typed, cached = policy.reply_schema and not health, policy.prompt_cache and not health
        return Privacy(policy.mask, policy.unmask, typed, cached)

    @staticmethod
    def reported(decision: Decision) -> "Privacy":
        return Privacy(decision.masked, decision.unmasked)

    def __or__(self, other: "Privacy") -> "Privacy":
        return Privacy(
            tuple(dict.fromkeys(self.mask + other.mask)),
            tuple(dict.fromkeys(self.unmask + other.unmask)),
            self.reply_schema and other.reply_schema,
            self.prompt_cache and other.prompt_cache,
        )

    @contextmanager
    def applied(self) -> Iterator[None]:
        """It holds for every decision made within, however deep its policy is nested."""
        token = _AROUND.set(_AROUND.get() | self)
        try:
            yield
        finally:
            _AROUND.reset(token)


_NOTHING = Privacy()
_AROUND = ContextVar("privacy", default=_NOTHING)


def in_context(policy: Policy) -> Policy:
    """The policy, with what the policies and the agent around it add."""
    if (around := _AROUND.get()) == _NOTHING:
        return policy
    # It is still the same policy, so it keeps its fingerprint.
    keys = {**vars(Privacy.of(policy) | around), "fingerprint": policy.fingerprint}
    return policy.model_copy(update=keys)
