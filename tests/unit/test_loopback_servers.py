"""The stand-ins are only worth testing against if they refuse what the real services refuse."""

import json
import os
from http.client import RemoteDisconnected

import anthropic
import pytest
from slack_bolt import App, BoltRequest
from slack_bolt.adapter.socket_mode import SocketModeHandler
from slack_sdk import WebClient
from slack_sdk.errors import SlackApiError

from tests.support import slack_server
from tests.support.claude_server import ClaudeServer, error, message
from tests.support.loopback import LoopbackServer, Response
from tests.support.slack_server import SlackServer
from tests.support.slack_user import SlackUser


@pytest.fixture(autouse=True)
def _no_outside_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "SLACK_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def claude():
    with ClaudeServer() as server:
        yield server


@pytest.fixture
def ask(claude):
    with anthropic.Anthropic(base_url=claude.url, api_key=claude.api_key, max_retries=0) as client:

        def ask(text="Hello", **overrides):
            request = {"model": "claude-sonnet-5-6", "max_tokens": 100, "messages": [turn(text)]}
            return client.messages.create(**request | overrides)

        yield ask


@pytest.fixture
def slack():
    with SlackServer() as server:
        yield server


@pytest.fixture
def web(slack):
    return web_client(slack)


def web_client(slack):
    return WebClient(slack.bot_token, base_url=slack.url, retry_handlers=[])


def turn(text, role="user"):
    return {"role": role, "content": text}


def structured(properties, **keywords):
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return {"output_config": {"format": {"type": "json_schema", "schema": schema | keywords}}}


def plain(text):
    return {"type": "plain_text", "text": text}


def section(text, **more):
    return {"type": "section", "text": plain(text), **more}


def field(label, optional=False, **element):
    block = {"type": "input", "block_id": label.lower(), "label": plain(label)}
    return block | {"optional": optional, "element": {"action_id": "value", **element}}


def modal(*blocks, **more):
    view = {"type": "modal", "callback_id": "edit", "title": plain("Edit"), "submit": plain("Save")}
    return view | {"blocks": list(blocks), **more}


def refusal(call, **params):
    with pytest.raises(SlackApiError) as raised:
        call(**params)
    return raised.value.response


BUTTON = {"type": "button", "action_id": "edit", "text": plain("Edit"), "value": "d-1"}
OPTIONS = [{"text": plain(name), "value": name.lower()} for name in ("Card", "Credit")]
FORM = modal(
    field("Amount", type="number_input", is_decimal_allowed=False, initial_value="5"),
    field("Method", type="static_select", options=OPTIONS, initial_option=OPTIONS[0]),
    field("Note", optional=True, type="plain_text_input"),
)


def test_claude_follows_a_script_and_repeats_its_last_reply(claude, ask):
    claude.default = "unscripted"
    claude.script("order-7", message("cut", "max_tokens"), lambda body: {"ok": True})
    assert ask("order-7").stop_reason == "max_tokens"
    assert ask("order-8").content[1].text == "unscripted"
    assert [ask("order-7").content[1].text for _ in range(2)] == ['{"ok": true}'] * 2
    assert len(claude.calls("order-7")) == 3


@pytest.mark.parametrize(
    ("reply", "raised"),
    [
        (error(529), "OverloadedError"),
        (error(429, retry_after=2), "RateLimitError"),
        (error(429, error_code="enforced_spend_limit_reached"), "EnforcedSpendLimitReachedError"),
        (error(429, error_code="contract_spend_limit_reached"), "ContractSpendLimitReachedError"),
    ],
)
def test_scripted_errors_raise_the_sdks_own_classes(claude, ask, reply, raised):
    claude.default = reply
    with pytest.raises(anthropic.APIStatusError) as caught:
        ask()
    assert caught.typename == raised


@pytest.mark.parametrize(
    ("overrides", "complaint"),
    [
        ({"extra_body": {"temperature": 0}}, "temperature"),
        ({"messages": [turn("Hi"), turn("{", "assistant")]}, "prefill"),
        ({"messages": [turn("Be brief", "system"), turn("Hi")]}, "role 'system'"),
        ({"messages": [turn("")]}, "empty content"),
        ({"model": "claude-sonnet-4-20250514"}, "retired"),
        (structured({"a": {"type": "object"}}), "additionalProperties"),
        (structured({"a": {"type": "number", "minimum": 0}}), "minimum"),
        (structured({"a": {"$ref": "#"}}), "recursive"),
        (structured({"a": {"$ref": "other.json"}}), "external"),
        (structured({f"f{n}": {"type": "string"} for n in range(25)}), "25 optional"),
        (structured({f"f{n}": {"type": ["string", "null"]} for n in range(17)}), "17 union"),
    ],
)
def test_claude_refuses_what_the_api_refuses(claude, ask, overrides, complaint):
    with pytest.raises((anthropic.BadRequestError, anthropic.NotFoundError), match=complaint):
        ask(**overrides)
    assert len(claude.violations) == 1


def test_a_field_may_share_its_name_with_a_refused_keyword(claude, ask):
    definitions = {"$defs": {"n": {"type": "number"}}}
    ask(**structured({"minimum": {"$ref": "#/$defs/n"}}, **definitions))
    assert claude.violations == []


@pytest.mark.parametrize(
    ("params", "code"),
    [
        ({"text": "x" * 4001}, "msg_too_long"),
        ({"blocks": [section("")]}, "invalid_blocks"),
        ({"blocks": [section("x" * 3001)]}, "invalid_blocks"),
        ({"blocks": [section("x")] * 51}, "invalid_blocks"),
        ({"blocks": [section("x", block_id="same")] * 2}, "invalid_blocks"),
        ({"blocks": [{"type": "actions", "elements": [BUTTON] * 2}]}, "invalid_blocks"),
        ({"blocks": [section("x" * 3000)] * 4}, "msg_blocks_too_long"),
    ],
)
def test_slack_refuses_a_message_beyond_its_limits(slack, web, params, code):
    assert refusal(web.chat_postMessage, **{"channel": "C1", "text": "x"} | params)["error"] == code
    assert (len(slack.violations), slack.messages) == (1, [])


@pytest.mark.parametrize(
    "view",
    [
        modal(title=plain("x" * 25)),
        modal(private_metadata="x" * 3001),
        modal(
            field("Method", type="static_select", options=OPTIONS[:1], initial_option=OPTIONS[1])
        ),
    ],
)
def test_slack_refuses_a_dialog_beyond_its_limits(slack, web, view):
    response = refusal(web.views_open, trigger_id=slack.new_trigger(), view=view)
    assert response["error"] == "invalid_arguments"


def test_a_trigger_works_once_and_not_for_long(slack, web, monkeypatch):
    used = slack.new_trigger()
    web.views_open(trigger_id=used, view=FORM)
    assert refusal(web.views_open, trigger_id=used, view=FORM)["error"] == "exchanged_trigger_id"
    monkeypatch.setattr(slack_server, "TRIGGER_SECONDS", -1)
    late = slack.new_trigger()
    assert refusal(web.views_open, trigger_id=late, view=FORM)["error"] == "expired_trigger_id"


def test_an_update_needs_the_channels_id_and_keeps_the_history(slack, web):
    posted = web.chat_postMessage(channel="#refunds", text="d-1", blocks=[section("a &lt; b")])
    update = {"ts": posted["ts"], "text": "done", "blocks": [section("Approved")]}
    assert refusal(web.chat_update, channel="#refunds", **update)["error"] == "channel_not_found"
    web.chat_update(channel=posted["channel"], **update)
    assert [old.text for old in slack.card("d-1", text="Approved").history] == ["a < b"]


def test_a_burst_of_posts_to_one_channel_is_throttled():
    with SlackServer(rate_limits=True) as slack:
        web = web_client(slack)

        def flood():
            for _ in range(50):
                web.chat_postMessage(channel="C1", text="x")

        assert refusal(flood).headers["Retry-After"] == "1"
        web.chat_postMessage(channel="C2", text="x")
        assert slack.throttled == 1


def test_a_dropped_post_takes_effect_unanswered(slack, web):
    slack.fail("chat.postMessage", "drop", marker="d-2")
    web.chat_postMessage(channel="C1", text="d-1")
    with pytest.raises(RemoteDisconnected):
        web.chat_postMessage(channel="C1", text="d-2")
    web.chat_postMessage(channel="C1", text="d-2")
    assert len(slack.cards("d-2")) == 2


@pytest.fixture
def app(slack, web):
    app = App(client=web, signing_secret=slack.signing_secret)

    @app.action("edit")
    def edit(ack, body):
        web.views_open(trigger_id=body["trigger_id"], view=FORM)
        ack()

    @app.view("edit")
    def save(ack, view):
        amount, method, note = (entry["value"] for entry in view["state"]["values"].values())
        if note["value"]:
            ack(response_action="errors", errors={note["value"]: "Wrong."})
        else:
            summary = f"{amount['value']} by {method['selected_option']['value']}"
            ack(response_action="update", view=modal(section(summary)))

    web.chat_postMessage(channel="C1", text="d-1", blocks=[section("Refund", accessory=BUTTON)])
    return app


@pytest.fixture
def over_http(slack, app):
    def dispatch(verb, path, headers, body):
        response = app.dispatch(BoltRequest(body=body.decode(), headers=dict(headers)))
        return Response(response.status, json.loads(response.body or "{}"))

    server = LoopbackServer(dispatch)
    yield SlackUser(slack, "U1", f"{server.url}/slack/events")
    server.stop()


@pytest.fixture
def over_socket(slack, app):
    handler = SocketModeHandler(app, slack.app_token)
    handler.connect()
    yield SlackUser(slack, "U1")
    handler.close()


@pytest.mark.parametrize("transport", ["over_http", "over_socket"])
def test_bolt_understands_a_users_clicks_and_dialogs(slack, request, transport):
    user = request.getfixturevalue(transport)
    view = user.open(slack.card("d-1", button="Edit"), "Edit")
    assert user.submit(view, {"Note": "amount"}).errors == {"Amount": "Wrong."}
    assert user.submit(view, {"Amount": ""}).status is None
    assert "5 by credit" in user.submit(view, {"Method": "Credit"}).view.text
    assert slack.violations == []
    user.submit(view, {"Note": "no-such-block"})
    assert len(slack.violations) == 1


def test_bolt_turns_away_a_click_with_a_wrong_or_old_signature(slack, over_http):
    card = slack.card("d-1")
    assert over_http.click(card, "Edit", secret="wrong").status == 401
    assert over_http.click(card, "Edit", timestamp=1).status == 401
