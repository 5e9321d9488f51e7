"""What is sent about a decision that already exists."""

from pydantic import Field, StrictBool

from signoff.schemas.actions import Action, AgentSnapshot
from signoff.schemas.base import Count, Input, Name


class ClaimBody(Input):
    action: Action = Field(description="Exactly the approved action.")
    snapshot: AgentSnapshot | None = Field(
        default=None, description="A fresh one, to have the policy's critical facts compared."
    )
    key: Name | None = Field(
        default=None, description="New for each execution. Only the same key succeeds again."
    )


class OutcomeBody(Input):
    success: StrictBool
    detail: str = ""


class _Answer(Input):
    round: Count | None = Field(
        default=None, description="The round that was shown. Refused if there is a newer one."
    )


class ApproveBody(Input):
    # Not "the current one", which may be an edit that this person has never seen.
    round: Count = Field(default=1, description="The round that was shown.")
    override: StrictBool = False
    reason: str = ""


class DenyBody(_Answer):
    reason: str = ""
    instead: str = ""


class ModifyBody(_Answer):
    action: Action | None = Field(default=None, description="The whole new action.")
    feedback: str = Field(default="", description="The change in words, in place of an action.")
