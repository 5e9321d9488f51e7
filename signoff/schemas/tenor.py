"""Tenor's wire format, translated to ours. Its Go SDK writes null for empty, so null is empty."""

from typing import Any

from signoff.schemas.values import dumps, plain

SPACE_KEYS = frozenset({"actions", "blocked_actions", "current_verdicts", "persona_id"})


def space(data: dict[str, Any]) -> dict[str, Any]:
    names = {"actions": "options", "blocked_actions": "blocked", "current_verdicts": "verdicts"}
    return {
        names.get(key, key): value
        for key, value in data.items()
        if key != "persona_id" and value is not None
    }


def option(flow: dict[str, Any]) -> dict[str, Any]:
    """A flow's bindings are candidates, so each entity becomes an argument with an enum."""
    bindings = flow.get("instance_bindings") or {}
    if not isinstance(bindings, dict) or not all(map(_are_ids, bindings.values())):
        raise ValueError("instance_bindings must give each entity a list of instance ids")
    evidence = ("entry_operation_id", "enabling_verdicts", "affected_entities")
    return {
        "name": flow["flow_id"],
        "description": flow.get("description") or "",
        "persona": flow.get("persona_id"),
        "parameters": {
            "type": "object",
            "properties": {
                name: {"type": "string", "enum": ids or []} for name, ids in bindings.items()
            },
            "required": list(bindings),
            "additionalProperties": False,
        },
        "evidence": {key: flow[key] for key in evidence if flow.get(key)},
        "flow": True,
    }


def _are_ids(ids: object) -> bool:
    return ids is None or (isinstance(ids, list) and all(isinstance(id, str) for id in ids))


def blocked(flow: dict[str, Any]) -> dict[str, Any]:
    reason = flow.get("reason")
    if isinstance(reason, dict):
        details = {key: value for key, value in reason.items() if key != "type" and value}
        if flow.get("instance_bindings"):
            details["instance_bindings"] = flow["instance_bindings"]
        reason = f"{reason.get('type')} {dumps(plain(details)) if details else ''}".strip()
    return {"name": flow["flow_id"], "reason": reason}


def action(data: dict[str, Any]) -> dict[str, Any]:
    names = {"flow_id": "name", "instance_bindings": "arguments", "persona_id": "persona"}
    respelled = {names.get(key, key): value for key, value in data.items()}
    if len(respelled) < len(data):
        raise ValueError("give each part once, in Signoff's spelling or in Tenor's")
    return {key: value for key, value in respelled.items() if value is not None}
