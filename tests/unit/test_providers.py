"""Tools and calls go in as their makers write them."""

import json

import mcp_types
import pytest
from anthropic import types as anthropic
from openai.types import chat, responses

from signoff import Policy
from signoff.errors import InvalidAction, InvalidRequest
from signoff.schemas.actions import Action, ActionSpace, Option
from signoff.schemas.bodies import ClaimBody, ModifyBody
from signoff.schemas.request import admit, read
from signoff.schemas.values import decode
from tests.support.deciding import decide, requiring

SCHEMA = requiring(a={"type": "integer"})
TEXT = '{"a": 1}'
CALL = Action(name="t", arguments={"a": 1})

SDK_TOOLS = [
    mcp_types.Tool(name="t", input_schema=SCHEMA),
    chat.ChatCompletionFunctionTool(type="function", function={"name": "t", "parameters": SCHEMA}),
    responses.FunctionTool(type="function", name="t", parameters=SCHEMA),
]
SDK_CALLS = [
    mcp_types.CallToolRequestParams(name="t", arguments={"a": 1}),
    mcp_types.CallToolRequest(params={"name": "t", "arguments": {"a": 1}}),
    mcp_types.ToolUseContent(id="1", name="t", input={"a": 1}),
    anthropic.ToolUseBlock(type="tool_use", id="1", name="t", input={"a": 1}),
    chat.ChatCompletionMessageFunctionToolCall(
        type="function", id="1", function={"name": "t", "arguments": TEXT}
    ),
    chat.ParsedFunctionToolCall(type="function", id="1", function={"name": "t", "arguments": TEXT}),
    chat.chat_completion_chunk.ChoiceDeltaToolCall(
        index=0, function={"name": "t", "arguments": TEXT}
    ),
    responses.ResponseFunctionToolCall(type="function_call", call_id="1", name="t", arguments=TEXT),
    responses.ResponseFunctionToolCallItem(
        type="function_call", id="1", call_id="1", name="t", arguments=TEXT, status="completed"
    ),
]


def forms(objects):
    return [
        form for one in objects for form in (one, one.model_dump(), one.model_dump(by_alias=True))
    ]


def every_key(typed_dict, **given):
    return dict.fromkeys(typed_dict.__annotations__) | given


@pytest.mark.parametrize(
    "tool",
    [
        *forms(SDK_TOOLS),
        every_key(anthropic.ToolParam, name="t", input_schema=SCHEMA),
        {"type": "custom", "name": "t", "input_schema": SCHEMA, "cache_control": {"ttl": "1h"}},
        {"name": "t", "description": None, "parameters": SCHEMA, "strict": True},
    ],
)
def test_a_tool_is_taken_with_all_its_keys_and_its_schema_binds(tool):
    for offer in ({"options": [tool]}, {"action_space": {"options": [tool]}}):
        space = admit({"policy": "p", **offer}).space
        assert space.options == (Option(name="t", parameters=SCHEMA),)
        with pytest.raises(InvalidAction, match="a must be of type"):
            space.check(Action(name="t", arguments={"a": "1"}))


@pytest.mark.parametrize(
    "call",
    [
        *forms(SDK_CALLS),
        every_key(anthropic.ToolUseBlockParam, name="t", input={"a": 1}),
        {"name": "t", "arguments": TEXT},
        {"type": "function_call", "name": "t", "namespace": "t", "arguments": TEXT},
        {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": CALL.model_dump()},
    ],
)
def test_a_call_is_the_same_action_however_and_wherever_it_is_written(call):
    stored = admit({"policy": "p", "action": call}).to_json()
    assert stored == admit({"policy": "p", "action": CALL}).to_json()
    assert read(ClaimBody, {"action": call}).action == CALL
    assert read(ModifyBody, {"action": call}).action == CALL
    policy = Policy(name="p", default_tier=1, chooser=lambda space, snapshot: call)
    assert decide(policy, options=[{"name": "t"}]).action == CALL


def test_a_whole_listing_stands_for_its_tools():
    for listing in forms([mcp_types.ListToolsResult(tools=SDK_TOOLS[:1])]):
        assert admit({"policy": "p", "options": listing}).space.check(CALL) == CALL
        assert admit({"policy": "p", "action_space": listing}).space.check(CALL) == CALL


def test_every_real_list_is_taken_whole(outside_data):
    paths = [*(outside_data / "tools").glob("*.json"), outside_data / "airline" / "tools.json"]
    assert len(paths) > 1
    for path in paths:
        given = json.loads(path.read_text())
        space = admit({"policy": "p", "options": given}).space
        assert len(space.options) == len(given["tools"] if isinstance(given, dict) else given)
        assert all(option.description and option.parameters for option in space.options)
        assert space._unusable() == ()


@pytest.mark.parametrize("arguments", ["", " ", "{}", "null", None])
def test_a_call_without_arguments_has_none(arguments):
    call = {"type": "function", "function": {"name": "t", "arguments": arguments}}
    assert read(Action, call) == Action(name="t")


def test_numbers_in_json_text_keep_every_digit():
    text = '{"a":[19.90,0.10000000000000000001,12345678901234567890]}'
    assert text in read(Action, {"name": "t", "arguments": text}).to_json()


@pytest.mark.parametrize(
    "tool",
    [
        {"type": "function", "function": {"name": "t"}},
        {"type": "function", "name": "t", "parameters": None},
        {"name": "t", "inputSchema": None},
        {"type": "text_editor_20250728", "name": "t", "max_characters": 10},
    ],
)
def test_a_tool_without_a_schema_takes_any_arguments(tool):
    assert ActionSpace(options=[tool]).check(CALL) == CALL


def test_a_built_in_tool_is_named_by_its_type_and_its_credentials_are_not_kept():
    remote = {"type": "mcp", "server_label": "crm", "authorization": "hunter2"}
    request = admit({"policy": "p", "options": [{"type": "shell"}, remote]})
    call = {"type": "shell_call", "call_id": "1", "action": {"commands": ["ls"]}}
    assert request.space.check(read(Action, call)).arguments == {"commands": ["ls"]}
    assert [blocked.name for blocked in request.space._unusable()] == ["crm"]
    assert "hunter2" not in request.to_json()


def test_free_text_is_the_argument_named_input():
    space = ActionSpace(options=[{"type": "custom", "custom": {"name": "t", "format": None}}])
    for call in (
        {"type": "custom", "id": "1", "custom": {"name": "t", "input": TEXT}},
        {"type": "custom_tool_call", "call_id": "1", "name": "t", "input": TEXT},
    ):
        assert space.check(read(Action, call)).arguments == {"input": TEXT}


def test_tools_of_one_name_in_two_namespaces_stay_apart():
    tools = [{"type": "function", "name": "t"}]
    space = ActionSpace(options=[{"type": "namespace", "name": n, "tools": tools} for n in "ab"])
    call = {"type": "function_call", "name": "t", "namespace": "b", "arguments": ""}
    assert space.check(read(Action, call)).name == "b.t"


def test_a_servers_hints_never_lower_a_tier():
    hints = {"readOnlyHint": True, "destructiveHint": False}
    tool = {"name": "t", "title": "Wipe", "inputSchema": SCHEMA, "annotations": hints}
    decision = decide(Policy(name="p", default_tier=3), options=[tool], action=CALL)
    assert (decision.status, decision.tier) == ("waiting", 3)
    assert decision.request.options == (Option(name="t", description="Wipe", parameters=SCHEMA),)


@pytest.mark.parametrize(
    ("call", "problem"),
    [
        ({"name": "t", "inptu": {}}, "action.inptu: unknown key"),
        ({"type": "function", "function": {"name": "t", "argumnets": "{}"}}, "unknown key"),
        ({"name": "t", "arguments": '{"a": "hunter2'}, "action.arguments: malformed JSON at line"),
        ({"name": "t", "arguments": TEXT * 2}, "malformed JSON"),
        ({"name": "t", "arguments": '{"a": NaN}'}, "NaN is not a JSON number"),
        ({"name": "t", "arguments": '{"a": {"b": 1, "b": 2}}'}, "'b' appears twice"),
        ({"name": "t", "arguments": '{"a": "\\ud83d"}'}, "half of a surrogate pair"),
        ({"name": "t", "arguments": "[]"}, "action.arguments: must be an object"),
        ({"name": "t", "input": []}, "must be an object"),
        ({"name": "t", "arguments": {}, "input": {}}, "give arguments or input, not both"),
        ({"name": "u", "function": {"name": "t"}}, "give name once"),
        ({"input": {}, "function": {"name": "t", "arguments": "{}"}}, "not both"),
        ({"function": "t"}, "action.function: must be an object"),
        ({"type": "tool_result", "name": "t"}, "action.type: must be that of a tool call"),
        ({"method": "prompts/get", "params": {"name": "t"}}, "unknown key"),
    ],
)
def test_a_call_that_could_be_misread_is_refused(call, problem):
    with pytest.raises(InvalidRequest) as refusal:
        admit({"policy": "p", "action": call})
    assert problem in str(refusal.value)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("tool", "problem"),
    [
        ({"name": "t", "inputSchma": SCHEMA}, "options[0].inputSchma: unknown key"),
        ({"type": "function", "function": {"name": "t", "paramters": SCHEMA}}, "'parameters'?"),
        ({"type": "functoin", "name": "t"}, "options[0].type: must be function"),
        ({"name": "t", "parameters": {}, "input_schema": SCHEMA}, "not both"),
        ({"inputSchema": SCHEMA}, "options[0].name: this is required"),
    ],
)
def test_a_misspelt_tool_is_refused_so_that_no_schema_is_lost(tool, problem):
    with pytest.raises(InvalidRequest) as refusal:
        admit({"policy": "p", "options": [tool]})
    assert problem in str(refusal.value)


@pytest.mark.parametrize(
    ("flaws", "reason"),
    [
        ({"inputSchema": requiring(a={"type": "strng"})}, "cannot be 'strng'"),
        ({"inputSchema": "object"}, "must be an object"),
        ({"inputSchema": False}, "must be an object"),
        ({"inputSchema": requiring(a={"maximum": float("inf")})}, "Infinity"),
        ({"description": ["a list"]}, "its description must be text"),
    ],
)
def test_a_bad_tool_blocks_only_itself_also_once_it_is_stored(flaws, reason):
    request = admit({"policy": "p", "options": [{"name": "bad", **flaws}, {"name": "t"}]})
    options = decode(request.to_json())["options"]
    policy = Policy(name="p", default_tier=1, chooser="first")
    assert decide(policy, options=options, action=CALL).approved
    assert decide(policy, options=options).action == Action(name="t")
    refused = decide(policy, options=options, action={"name": "bad", "arguments": {"a": 1}})
    assert refused.status == "failed"
    assert "'bad' is blocked" in refused.reason
    assert reason in refused.reason
    assert [blocked.name for blocked in refused.blocked] == ["bad"]
