"""What is sent about a decision that already exists."""

from typing import Literal

from pydantic import Field, StrictBool

from signoff.schemas.actions import Action, AgentSnapshot
from signoff.schemas.base import Count, Duration, Input, Name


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
    grant: Duration | None = Field(
        default=None, description="Also approve what is similar for this long, such as 30m."
    )


class TogetherBody(Input):
    answer: Literal["approve", "deny"]
    decisions: dict[str, Count] = Field(
        min_length=1, description="Each id, and the round that was shown."
    )
    reason: str = ""
    instead: str = Field(default="", description="For a denial: what to do instead.")


class DenyBody(_Answer):
    reason: str = ""
    instead: str = ""


class ModifyBody(_Answer):
    action: Action | None = Field(default=None, description="The whole new action.")
    feedback: str = Field(default="", description="The change in words, in place of an action.")
