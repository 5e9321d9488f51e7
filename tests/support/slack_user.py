"""A person in Slack, who clicks buttons and fills in dialogs."""

import contextlib
import hmac
import json
import time
from dataclasses import dataclass, field
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from tests.support.slack_limits import Refusal
from tests.support.slack_surfaces import View
from tests.support.waiting import until


@dataclass
class Reply:
    """The app's ack. `status` is `None` when Slack itself kept the dialog from being sent."""

    status: int | None
    body: dict
    errors: dict = field(default_factory=dict)
    view: View | None = None


class SlackUser:
    """Reaches the app by signed posts to `events_url`, or over Socket Mode without one."""

    def __init__(self, slack, user_id, events_url=None):
        self.slack = slack
        self.id = user_id
        self.events_url = events_url

    def click(self, message, label, secret=None, timestamp=None):
        """In a message or a Home tab. `secret` and `timestamp` replace those of the signature."""
        return self.send(self._click_payload(message, label), secret, timestamp)

    def open(self, message, label):
        """Click, and wait for the dialog that the click opens."""
        payload = self._click_payload(message, label)
        reply = self.send(payload)
        assert reply.status == 200, f"the click on {label} got {reply}"
        return until(
            lambda: [view for view in self.slack.views if view.trigger_id == payload["trigger_id"]],
            what=lambda: f"the dialog of {label}; violations: {self.slack.violations}",
        )[0]

    def open_home(self, tab="home"):
        """Open the app. `slack.home` waits for what it then publishes."""
        event = {
            "type": "app_home_opened",
            "user": self.id,
            "channel": f"D{self.id[1:]}",
            "tab": tab,
            "event_ts": f"{time.time():.6f}",
        }
        if tab == "home" and (shown := self.slack.homes.get(self.id)):
            event["view"] = shown[-1].raw
        return self.send(
            {
                "type": "event_callback",
                "api_app_id": self.slack.app_id,
                "token": "dummy",
                "team_id": self.slack.team_id,
                "event_id": f"Ev{time.time_ns()}",
                "event_time": int(time.time()),
                "event": event,
            }
        )

    def submit(self, view, values=None):
        """Submit a dialog with `values` by label; the other fields keep their initial values."""
        state = fill_in(view, values or {})
        blank = {
            label: "This field is required."
            for label, block in view.inputs.items()
            if not block.get("optional") and None in _held(state, block).values()
        }
        if blank:
            return Reply(None, {}, errors=blank)
        submitted = {**view.raw, "state": {"values": state}}
        reply = self.send(self._payload("view_submission", view=submitted, response_urls=[]))
        try:
            self._follow(view, reply, state)
        except Refusal as refusal:
            self.slack.violations.append(f"view_submission: {refusal}")
        return reply

    def _follow(self, view, reply, state):
        match reply.body.get("response_action"):
            case "errors":
                labels = {block["block_id"]: label for label, block in view.inputs.items()}
                errors = reply.body.get("errors") or {}
                reply.errors = {labels.get(key, key): text for key, text in errors.items()}
                if not errors or errors.keys() - labels.keys():
                    raise Refusal("invalid_errors", f"{list(errors)} are not all input blocks")
            case "update":
                reply.view = self.slack.show(reply.body.get("view"), view.raw["id"])
                reply.view.kept = state
            case "push":
                reply.view = self.slack.show(reply.body.get("view"))

    def _click_payload(self, message, label):
        buttons = message.buttons
        assert label in buttons, f"no {label!r} among {list(buttons)} on {message}"
        pressed = {key: value for key, value in buttons[label].items() if key != "confirm"}
        actions = [{**pressed, "action_ts": f"{time.time():.6f}"}]
        if isinstance(message, View):  # Such a click names no channel and no message.
            return self._payload(
                "block_actions",
                actions=actions,
                container={"type": "view", "view_id": message.raw["id"]},
                view={**message.raw, "state": {"values": {}}},
            )
        in_thread = {"thread_ts": message.thread_ts} if message.thread_ts else {}
        payload = self._payload(
            "block_actions",
            actions=actions,
            channel={"id": message.channel, "name": "approvals"},
            container={
                "type": "message",
                "channel_id": message.channel,
                "message_ts": message.ts,
                "is_ephemeral": message.user is not None,
                **in_thread,
            },
            # Not served: using it is noted as a violation.
            response_url=f"{self.slack.url}response_url",
            state={"values": {}},
        )
        if message.user is None:
            payload["message"] = {
                "type": "message",
                "user": self.slack.bot_user_id,
                "bot_id": self.slack.bot_id,
                "ts": message.ts,
                "text": message.fallback,
                "blocks": message.blocks,
                **in_thread,
            }
        return payload

    def _payload(self, kind, **details):
        name, team_id = self.id.lower(), self.slack.team_id
        return {
            "type": kind,
            "api_app_id": self.slack.app_id,
            "token": "dummy",
            "team": {"id": team_id, "domain": "loopback"},
            "user": {"id": self.id, "username": name, "name": name, "team_id": team_id},
            "trigger_id": self.slack.new_trigger(),
            **details,
        }

    def send(self, payload, secret=None, timestamp=None):
        if self.events_url is None:
            assert (secret, timestamp) == (None, None), "Socket Mode has no signatures"
            return Reply(200, self.slack.socket_mode.deliver(payload))
        body, kind = json.dumps(payload), "application/json"
        if payload.get("type") not in ("event_callback", "url_verification"):
            body, kind = urlencode({"payload": body}), "application/x-www-form-urlencoded"
        secret = self.slack.signing_secret if secret is None else secret
        timestamp = int(time.time()) if timestamp is None else timestamp
        digest = hmac.digest(secret.encode(), f"v0:{timestamp}:{body}".encode(), "sha256")
        headers = {
            "Content-Type": kind,
            "X-Slack-Request-Timestamp": str(timestamp),
            "X-Slack-Signature": f"v0={digest.hex()}",
        }
        url = urlsplit(self.events_url)
        with contextlib.closing(HTTPConnection(url.netloc, timeout=20)) as connection:
            connection.request("POST", url.path, body, headers)
            with connection.getresponse() as response:
                content = response.read()
        is_json = content and "json" in response.getheader("Content-Type", "")
        return Reply(response.status, json.loads(content) if is_json else {})


def fill_in(view, values):
    """The dialog's state once `values` are entered by label."""
    assert "submit" in view.raw, f"{view} has no submit button"
    assert values.keys() <= view.fields.keys(), f"the fields are {list(view.fields)}"
    state = {}
    for label, block in view.inputs.items():
        element = block["element"]
        key, value = _entered(element, label, values)
        if label not in values:
            # On an update, Slack ignores the new initial value of a field whose ids are the same.
            value = _held(view.kept, block).get(key, value)
        state[block["block_id"]] = {element["action_id"]: {"type": element["type"], key: value}}
    return state


def _held(state, block):
    return state.get(block["block_id"], {}).get(block["element"]["action_id"], {})


def _entered(element, label, values):
    """The key under which Slack reports this field, and what the field holds."""
    if element["type"] == "multi_static_select":  # Each is chosen by the first word of its text.
        options = {option["text"]["text"].split()[0]: option for option in element["options"]}
        return "selected_options", [options[word] for word in values.get(label, ())]
    if element["type"] != "static_select":
        value = values.get(label, element.get("initial_value"))
        return "value", None if value in (None, "") else str(value)
    if label not in values:
        return "selected_option", element.get("initial_option")
    options = {option["text"]["text"]: option for option in element["options"]}
    assert values[label] in (None, *options), f"{label} offers {list(options)}"
    return "selected_option", options.get(values[label])
