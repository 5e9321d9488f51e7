"""What goes to a model, and what comes back."""

from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from signoff.errors import LlmError
from signoff.schemas.decision import Event, Usage

DEFAULT_MODEL = "claude-sonnet-5-6"
CALL_SECONDS = 300
CUT_OFF = "max_tokens"
FLAWS = {
    CUT_OFF: "the reply was cut off at the token limit",
    "schema_enforcement_failed": "the reply did not follow its schema",
}
"""The reasons to stop that are worth another try. A repair stores the code, and not the words."""

Effort = Literal["low", "medium", "high", "xhigh", "max"]
Provider = Literal["anthropic", "bedrock", "bedrock-mantle", "vertex", "foundry"]


@dataclass(frozen=True)
class Message:
    role: str
    """`system`, `user` or `assistant`."""
    content: str


@runtime_checkable
class LlmClient(Protocol):
    def complete(self, messages: Sequence[Message], model: str) -> str | Awaitable[str]:
        """Return the model's text, or raise LlmError. It may be async."""


@dataclass(frozen=True)
class Prompt:
    messages: list[Message]
    model: str
    schema: dict[str, Any] | None = None
    """The JSON Schema that the reply should follow."""
    max_tokens: int | None = None
    effort: Effort | None = None
    """With `max_tokens`, it comes before the client's own."""
    cut_offs: int = 0
    """How many earlier replies ran out of tokens."""
    stable: int = 0
    """How many characters of the first user message other requests share. 0 asks for no caching."""


class CacheUse(NamedTuple):
    """The input tokens that came from the prompt cache, and those that went into it.

    They are kept in the audit trail, since a released client would drop them from the record.
    """

    read: int = 0
    written: int = 0

    @classmethod
    def of(cls, events: Iterable[Event]) -> "CacheUse":
        calls = [event.details["cache"] for event in events if "cache" in event.details]
        return cls(*(sum(call[name] for call in calls) for name in cls._fields))

    @property
    def details(self) -> dict[str, Any]:
        """For the event of one call."""
        return {"cache": self._asdict()} if any(self) else {}


@dataclass(frozen=True)
class Reply:
    text: str = ""
    usage: Usage = field(default_factory=lambda: Usage(calls=1))
    flaw: str | None = None
    """Why the text cannot be used, though another try may do better: one of FLAWS."""
    error: LlmError | None = None
    cache: CacheUse = field(default_factory=CacheUse)


class SchemaRejected(LlmError):
    """The API refused a call, perhaps for its schema. The call can be made again without one."""
