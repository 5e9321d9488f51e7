"""Tools and calls as MCP, OpenAI and Anthropic write them, translated to options and actions.

Only a name, a description, a schema and arguments are kept. So a server's hints cannot sway a
tier, and a call's id cannot make a repeated request a different one. A key that no format
defines is left in place, for the model to refuse.
"""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from signoff.errors import InvalidRequest
from signoff.schemas.base import Misplaced, Model
from signoff.schemas.parameters import unusable
from signoff.schemas.values import parse

Data = dict[str, Any]

# The SDKs' `model_dump()` writes Python's names: `meta` for `_meta`, `async_` for `async`.
_TOOL_EXTRAS = {
    *("title", "annotations", "outputSchema", "output_schema", "execution", "icons"),  # MCP
    *("_meta", "meta"),
    *("type", "strict", "allowed_callers", "defer_loading", "async", "async_", "format"),  # OpenAI
    *("cache_control", "eager_input_streaming", "input_examples"),  # Anthropic
}
_CALL_EXTRAS = {
    *("_meta", "meta", "task", "inputResponses", "input_responses"),  # MCP
    *("requestState", "request_state"),
    *("id", "type", "call_id", "index", "status", "object", "caller", "created_by"),  # OpenAI
    *("async", "async_", "parsed_arguments"),
    "cache_control",  # Anthropic
}
_LIST_KEYS = {
    *("tools", "nextCursor", "next_cursor", "_meta", "meta", "resultType", "result_type"),
    *("ttlMs", "ttl_ms", "cacheScope", "cache_scope"),
}
_SCHEMAS = ("parameters", "inputSchema", "input_schema")
_WRAPPERS = ("function", "custom")
_GROUPS = ("namespace", "toolset_name", "server_name", "server_label")
_TOOL_KEYS = {*_TOOL_EXTRAS, *_WRAPPERS, *_SCHEMAS} - {"parameters"}
_CALL_KEYS = {*_CALL_EXTRAS, *_WRAPPERS, *_GROUPS, "input", "method"}

_FREE_TEXT_CALLS = ("custom", "custom_tool_call")
_CALL_TYPES = (
    *("function", "function_call", "mcp_approval_request", *_FREE_TEXT_CALLS),
    *("tool_use", "server_tool_use", "mcp_tool_use"),
)
# OpenAI's built-in tools that the agent runs itself, and where a call has its arguments.
_BUILT_IN_CALLS = {
    "shell_call": "action",
    "local_shell_call": "action",
    "apply_patch_call": "operation",
}
_BUILT_IN = re.compile(
    r"[a-z0-9_]+_(\d{8}|\d{4}_\d\d_\d\d)|tool_search(_tool_[a-z0-9]+)?|web_search(_preview)?"
    r"|file_search|computer(_use_preview)?|code_interpreter|image_generation|(local_)?shell"
    r"|apply_patch|clock|video_read|programmatic_tool_calling|mcp(_toolset)?"
)


def dumped(value: object) -> Any:
    """An SDK's own object as its data. Anything else is returned as it is."""
    foreign = isinstance(value, BaseModel) and not isinstance(value, Model)
    return value.model_dump() if foreign else value  # type: ignore[attr-defined]


def tools(given: object) -> Any:
    """A list of tools, perhaps MCP's whole `tools/list` result, with namespaces opened."""
    given = dumped(given)
    if isinstance(given, Mapping) and "tools" in given and given.keys() <= _LIST_KEYS:
        given = given["tools"]
    if not isinstance(given, list | tuple):
        return given
    return [member for tool in given for member in _members(dumped(tool))]


def _members(tool: Any) -> list[Any]:
    if not (isinstance(tool, dict) and tool.get("type") == "namespace"):
        return [tool]
    members = tool.get("tools")
    if not isinstance(members, list) or not all(isinstance(one, dict) for one in members):
        raise ValueError("a namespace must have a list of tools")
    return [{**one, "name": _qualified(tool.get("name"), one.get("name"))} for one in members]


def _qualified(group: object, name: object) -> object:
    """Two groups may have a tool of one name, and an approval for one is not for the other."""
    # OpenAI puts a deferred tool in a namespace of its own name.
    if group in (None, "", name) or not isinstance(name, str):
        return name
    if not isinstance(group, str):
        raise ValueError("the name of a namespace, toolset or server must be text")
    return f"{group[:200]}.{name}"  # Any longer is refused, and is not copied for each member.


def option(data: Data) -> Data:
    if data.keys().isdisjoint(_TOOL_KEYS) and isinstance(data.get("description", ""), str):
        return data
    data = _unwrapped(data)
    kind, schema = data.get("type"), _one_of(data, _SCHEMAS)
    if kind not in (None, *_WRAPPERS):
        if not (isinstance(kind, str) and _BUILT_IN.fullmatch(kind[:100])):
            raise Misplaced(["type"], "must be function, custom or the type of a built-in tool")
        return _built_in(kind, data, schema)
    if kind == "custom" and schema is None:  # OpenAI's takes free text; Anthropic's has a schema.
        text = {"input": {"type": "string"}}
        schema = {"type": "object", "properties": text, "required": ["input"]}
    description = data.get("description") or data.get("title") or ""
    if not isinstance(description, str):
        description, schema = "", unusable("its description must be text")
    kept = {k: v for k, v in data.items() if k not in _TOOL_EXTRAS and k not in _SCHEMAS}
    return {**kept, "description": description, "parameters": schema}


def _built_in(kind: str, data: Data, schema: object) -> Data:
    """Its maker keeps the schema. Its settings are many, and some hold credentials."""
    if kind == "mcp" or "toolset" in kind:
        schema = unusable("it stands for several tools; list those as options")
    name = data.get("name") or data.get("server_label") or data.get("mcp_server_name") or kind
    return {"name": name, "description": data.get("description") or "", "parameters": schema}


def action(data: Data) -> Data:
    if data.keys().isdisjoint(_CALL_KEYS) and not isinstance(data.get("arguments"), str):
        return data
    if data.get("method") == "tools/call" and isinstance(data.get("params"), Mapping):
        envelope = {k: v for k, v in data.items() if k not in ("jsonrpc", "method", "params")}
        data = _joined(envelope, data["params"])
    data = _unwrapped(data)
    kind = data.get("type")
    if isinstance(kind, str) and kind in _BUILT_IN_CALLS:
        return _built_in_call(kind, data)
    if kind not in (None, *_CALL_TYPES):
        raise Misplaced(["type"], "must be that of a tool call, such as function or tool_use")
    arguments = _one_of(data, ("arguments", "input"))
    if isinstance(arguments, str):
        arguments = {"input": arguments} if kind in _FREE_TEXT_CALLS else _parsed(arguments)
    spent = {*_CALL_EXTRAS, *_GROUPS, "input"}
    kept = {key: value for key, value in data.items() if key not in spent}
    if "name" in kept:
        kept["name"] = _qualified(_one_of(data, _GROUPS), kept["name"])
    return {**kept, "arguments": {} if arguments is None else arguments}


def _built_in_call(kind: str, data: Data) -> Data:
    place = _BUILT_IN_CALLS[kind]
    rest = {k: v for k, v in data.items() if k not in (*_CALL_EXTRAS, place, "environment")}
    arguments = data.get(place)
    if isinstance(arguments, Mapping) and data.get("environment"):  # Where it will run.
        arguments = _joined({"environment": data["environment"]}, arguments)
    return _joined(rest, {"name": kind.removesuffix("_call"), "arguments": arguments})


def _parsed(text: str) -> object:
    """Models write no text at all for a call without arguments."""
    try:
        return parse(text) if text.strip() else None
    except InvalidRequest as error:
        raise Misplaced(["arguments"], str(error)) from None


def _unwrapped(data: Data) -> Data:
    """Chat Completions keeps the name and the rest one level down."""
    outer = {key: value for key, value in data.items() if key not in _WRAPPERS}
    inner = _one_of(data, _WRAPPERS)
    if inner is None:
        return outer
    if not isinstance(inner, Mapping):
        raise Misplaced([next(k for k in _WRAPPERS if data.get(k) is inner)], "must be an object")
    return _joined(outer, inner)


def _joined(outer: Data, inner: Mapping[str, Any]) -> Data:
    given = {key: value for key, value in outer.items() if value is not None}
    for key in given.keys() & inner.keys():
        if key not in _TOOL_EXTRAS and key not in _CALL_EXTRAS:
            raise ValueError(f"give {key} once, not at two levels")
    return {**outer, **inner, **given}


def _one_of(data: Data, spellings: tuple[str, ...]) -> Any:
    given = [key for key in spellings if data.get(key) is not None]
    if len(given) > 1:
        raise ValueError(f"give {given[0]} or {given[1]}, not both")
    return data[given[0]] if given else None
