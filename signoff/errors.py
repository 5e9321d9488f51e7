"""Every error that Signoff raises on purpose. Messages name the cause and never quote a value."""

from typing import Any


class SignoffError(Exception):
    """The base of all Signoff's errors."""


class ConfigError(SignoffError):
    """The configuration or the environment is wrong."""


class InvalidRequest(SignoffError, ValueError):
    """The input was refused and nothing was stored. `field` is the place, where there is one."""

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class InvalidAction(InvalidRequest):
    """The action is not in its action space. `field` is the argument at fault, if one is."""


class NotFound(SignoffError, LookupError):
    """There is no such decision."""


class Conflict(SignoffError):
    """The call is at odds with what is stored: a reused key, or a decision that has moved on."""


class Unavailable(SignoffError):
    """Signoff cannot be reached. A write may or may not have happened: repeat it with its key."""


class TooManyOpen(SignoffError):
    """The agent has as many open decisions as it may, or has used its share of storage."""


class Forbidden(SignoffError):
    """The token is missing, revoked, or not good for this."""


class LlmError(SignoffError):
    """A model call failed. It is tried again only if `retryable`, after `retry_after` seconds.

    `rate_limited` says that the provider asked for fewer calls, as a 429 does.
    """

    def __init__(
        self,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        rate_limited: bool = False,
    ) -> None:
        super().__init__(message)
        self.retryable = retryable
        self.retry_after = retry_after
        self.rate_limited = rate_limited


class PolicyViolation(SignoffError):
    """An agent's validator forbids the action. Unlike a denial, it ends the run."""


class MaxIterationsExceeded(SignoffError):
    """An agent's run used up its iterations. `result` is the RunResult so far."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result
