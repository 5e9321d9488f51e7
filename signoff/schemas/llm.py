"""What goes to a model, and what comes back."""

from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, runtime_checkable

from signoff.errors import LlmError
from signoff.schemas.decision import Usage

DEFAULT_MODEL = "claude-sonnet-5-6"
CALL_SECONDS = 300
CUT_OFF = "max_tokens"
FLAWS = {
    CUT_OFF: "the reply was cut off at the token limit",
    "schema_enforcement_failed": "the reply did not follow its schema",
}
"""The reasons to stop that are worth another try. A repair stores the code, and not the words."""

Effort = Literal["low", "medium", "high", "xhigh", "max"]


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


@dataclass(frozen=True)
class Reply:
    text: str = ""
    usage: Usage = field(default_factory=lambda: Usage(calls=1))
    flaw: str | None = None
    """Why the text cannot be used, though another try may do better: one of FLAWS."""
    error: LlmError | None = None


class SchemaRejected(LlmError):
    """The API would not take the reply's schema. The call can be made again without one."""
