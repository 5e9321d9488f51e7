"""Stand-ins for the model and the person, for testing your own policies and agents."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from signoff.errors import LlmError
from signoff.schemas.actions import Action, ActionSpace, AgentSnapshot
from signoff.schemas.approval import ApprovalResult
from signoff.schemas.llm import Message
from signoff.schemas.values import dumps

__all__ = ["RecordingChannel", "ScriptedModel"]


class ScriptedModel:
    """An `LlmClient` that gives its replies in order, and fails when they run out.

    A reply is an `Action` to pick, None to abstain, the exact text, a dict to send as JSON, or an
    exception to raise. `calls` holds the messages of each call.
    """

    def __init__(self, *replies: Action | str | dict[str, Any] | Exception | None) -> None:
        self._replies = list(replies)
        self.calls: list[list[Message]] = []

    def complete(self, messages: Sequence[Message], model: str) -> str:
        self.calls.append(list(messages))
        if not self._replies:
            raise LlmError(f"the script has no reply for call {len(self.calls)}")
        reply = self._replies.pop(0)
        if isinstance(reply, Exception):
            raise reply
        if reply is None or isinstance(reply, Action):
            reply = {"action": reply and reply.model_dump(), "explanation": "It is in the script."}
        return reply if isinstance(reply, str) else dumps(reply)


class _Asked(NamedTuple):
    action: Action
    action_space: ActionSpace
    snapshot: AgentSnapshot


class RecordingChannel:
    """An `ApprovalChannel` that gives its answers in order, and fails when they run out.

    `requests` holds the `action`, `action_space` and `snapshot` of each question.
    """

    def __init__(self, *answers: ApprovalResult) -> None:
        self._answers = list(answers)
        self.requests: list[_Asked] = []

    def request_approval(
        self, action: Action, action_space: ActionSpace, snapshot: AgentSnapshot
    ) -> ApprovalResult:
        self.requests.append(_Asked(action, action_space, snapshot))
        if not self._answers:
            raise LookupError(f"the script has no answer for question {len(self.requests)}")
        return self._answers.pop(0)
