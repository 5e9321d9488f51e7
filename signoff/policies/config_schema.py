"""The JSON Schema of `signoff.yaml`, with the help that an editor shows beside each key."""

from datetime import timedelta
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from signoff.policies.cel.variables import VARIABLES
from signoff.schemas.base import format_duration
from signoff.schemas.config import ConfigSpec

_CEL = f"CEL over {', '.join(VARIABLES)}."
_HELP = {
    "ConfigSpec": {
        "roles": "Who may answer: Slack member ids (U…), user groups (S…), or names for --as.",
        "auditors": "Who sees every decision in the web inbox: roles, or members as in a role.",
        "operators": "Who also sees the status there, and can pause and resume.",
        "people": "Each person's other names and Slack id, so that nobody counts twice.",
        "policies": "By the name that a request gives.",
        "webhooks": "Other systems that are sent decisions' audit events, signed and masked.",
    },
    "Webhook": {
        "url": "Where to post. ${NAME} is the worker's environment.",
        "secret": "Write ${NAME}. It holds whsec_ and base64, or two such with a space between.",
        "events": "Kinds of audit event; all, if left out. An ending covers every way to reach it.",
        "name": "Shown in status. With one, what is owed outlasts a change of url.",
        "timeout": "For one call, at most 30s.",
        "give_up_after": "An event is dropped once it is this old and has failed for this long.",
    },
    "PolicySpec": {
        "extend": "Another policy in this file. Its rules and lists are added to, its values kept.",
        "chooser": "Picks the action when a request brings only options.",
        "instructions": "Given to the model.",
        "model": "The Claude model. SIGNOFF_MODEL if left out.",
        "max_retries": "How often an invalid reply is sent back to the model.",
        "retry_for": "How long rate limits and outages of the model are waited out.",
        "max_tokens": "The most that Claude may write in one reply, its thinking included.",
        "effort": "How hard Claude thinks. The model's own default if left out.",
        "reply_schema": "With false, the options' schemas are not sent as the reply's format.",
        "prompt_cache": "With false, Claude is not asked to cache the instructions and options.",
        "default_tier": "When no rule matches: 1 approves, 2 also notifies, 3 asks, 4 escalates.",
        "lookups": "Facts that Signoff fetches itself, in this order. Rules read lookups.NAME.",
        "rules": "Every matching rule applies. A deny wins, and otherwise the highest tier.",
        "checks": "One that fails means at least tier 3.",
        "mask": "More names of arguments and facts to hide from people, logs and the model.",
        "unmask": "Names that look secret but are not, such as a currency's token.",
        "require_on_behalf_of": "Denies a request that does not say whom the agent works for.",
        "approval": "Who is asked at tier 3, and where tier 2 notices go.",
        "escalation": "Who is asked at tier 4. As approval if left out.",
        "max_rounds": "Each modification starts a round. The last offers no Modify.",
        "limits": "Caps on automatic approvals. Beyond one, a person is asked.",
        "remember_denials": "For how long the same action from the same agent is denied again.",
        "claim_within": "How long an approval can be claimed.",
        "critical_facts": "Facts that must be unchanged when the approval is claimed.",
        "grants": "Lets an approver also approve similar requests for a while, unless it is off.",
    },
    "GrantLimits": {
        "up_to": "The longest that a grant may last, at most 7d.",
        "uses": "How many more requests one grant may approve.",
        "same": "The arguments that must be equal. All of them, if left out; none, with [].",
    },
    "Rule": {
        "name": "Shown on cards and in the audit trail.",
        "when": _CEL,
        "deny": "Denies the action, giving this reason.",
        "tier": "The lowest tier: 1 approves, 2 also notifies, 3 asks, 4 escalates.",
        "risk": "Sets the lowest tier by the action's risk.",
        "role": "Must approve, in addition to the tier's role.",
        "quorum": "How many people must approve: from this rule's role, or else the tier's.",
        "description": "Why this needs a look, in words for the approver.",
        "channel": "The Slack channel for what this rule matches, in place of the policy's.",
        "shadow": "With true, what it would have done is recorded, and nothing changes.",
        "sample": "The share of its automatic approvals that go to a person, such as 0.05.",
    },
    "Lookup": {
        "when": f"For which actions it is fetched; all, if left out. {_CEL}",
        "get": "A URL. {CEL} fills a path segment or a query value; ${NAME} is the environment.",
        "headers": "Sent with get. ${NAME} is the worker's environment.",
        "call": "package.module:function, which takes the action and the snapshot, or lookups.",
        "timeout": "After this long, at most 30s, the rules that read it ask.",
        "critical": "Paths in its value that are fetched again at the claim, and must be the same.",
    },
    "Risk": {
        "impact": "medium means tier 2, and high tier 3.",
        "reversibility": "partial means tier 2, and none tier 4.",
        "sensitivity": "pii and phi mean tier 3.",
    },
    "Approval": {
        "channel": "The Slack channel's id. Without one, people answer in an inbox.",
        "role": "Who may answer. Nobody, if left out.",
        "timeout": "The deadline of each round, such as 30s, 5m, 1h30m or 7 days.",
        "quorum": "How many distinct people must approve. One denial ends it.",
        "on_timeout": "With approve, silence approves, and so does a click that was never heard.",
        "override_role": "May settle tier 3 alone, with a reason.",
        "editor_may_approve": "With false, whoever modified an action cannot approve it.",
        "remind_every": "Mentions the approvers in the card's thread.",
        "escalate_after": "After this long, the role escalate_to may answer too.",
        "escalate_to": "The role that may answer too after escalate_after.",
    },
    "Checks": {
        "required_facts": "Paths such as order.id that must not be absent, null or blank.",
        "required_arguments": "The same for arguments, by the action's name.",
        "match_facts": "Each argument, and the fact that it must equal.",
        "max_snapshot_age": "How old the snapshot's observed_at may be.",
        "quality": "Requires reasoning, and refuses blank or placeholder arguments.",
        "min_confidence": "The lowest confidence that a proposer may claim.",
        "custom": "Your own checks.",
    },
    "Check": {
        "name": "Shown on the card.",
        "require": _CEL,
        "call": "package.module:function, which takes the action and the snapshot.",
        "message": "Shown when it fails.",
    },
    "Limit": {
        "name": "Shown on the card.",
        "when": f"Which actions count; all, if left out. {_CEL}",
        "sum": "The argument to add up. Without it, each action counts as 1.",
        "max": "The most that is approved automatically within the window.",
        "window": "A sliding window, such as 1h or 7d.",
        "per": "policy, agent, or CEL such as action.arguments.customer: who has an allowance.",
    },
}


class _AsWritten(GenerateJsonSchema):
    """In the file a key is left out, never null, and a duration reads 15m."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        return self.generate_inner(schema["schema"])

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        inner, default = self.generate_inner(schema["schema"]), schema.get("default")
        if isinstance(default, timedelta):
            default = format_duration(default)
        return {**inner, "default": default} if isinstance(default, int | str) else inner

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def config_schema() -> dict[str, Any]:
    schema = ConfigSpec.model_json_schema(schema_generator=_AsWritten)
    for name, model in {"ConfigSpec": schema, **schema["$defs"]}.items():
        for key, text in _HELP.get(name, {}).items():
            model["properties"][key]["description"] = text
    keys = schema["$defs"]["PolicySpec"]["properties"]
    keys["grants"]["anyOf"] = [{"$ref": keys["grants"].pop("$ref")}, {"enum": ["off", False]}]
    keys["extends"] = {**keys["extend"], "description": "Another spelling of extend."}
    schema["patternProperties"] = {"^x-": {"description": "Ignored, so that it can hold anchors."}}
    return {"$schema": _AsWritten.schema_dialect, **schema, "title": "signoff.yaml"}
