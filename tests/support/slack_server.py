"""A Slack workspace on loopback, for the real slack_sdk. It refuses what Slack refuses."""

import itertools
import json
import re
import threading
import time
import zlib
from dataclasses import dataclass, replace
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from tests.support.loopback import LoopbackServer, Response, holds
from tests.support.slack_limits import Refusal, check_message, check_view
from tests.support.slack_rates import RateLimits
from tests.support.slack_socket import SocketMode
from tests.support.slack_surfaces import Message, View, with_ids
from tests.support.waiting import until

TRIGGER_SECONDS = 3
FIRST_SCOPES = ("chat:write", "usergroups:read", "channels:read", "groups:read")
"""Those of an app that was installed with the first release's manifest."""
SCOPES = (*FIRST_SCOPES, "users:read", "users:read.email")
NEEDED_SCOPES = {
    "conversations.info": "channels:read",
    "usergroups.users.list": "usergroups:read",
    "users.conversations": "channels:read",
    "users.lookupByEmail": "users:read.email",
}
CHANNEL_ID = re.compile(r"[CDG][A-Z0-9]+")


class Call(NamedTuple):
    method: str
    params: dict
    time: float  # time.monotonic()


@dataclass
class _Fault:
    method: str
    fault: object
    times: int | None
    marker: str | None

    def applies_to(self, method, params):
        marked = self.marker is None or holds(params, self.marker)
        return self.method == method and self.times != 0 and marked


class SlackServer:
    bot_token = "xoxb-dummy"
    app_token = "xapp-dummy"
    signing_secret = "dummy-signing-secret"
    team_id = "T0LOOPBACK"
    app_id = "A0LOOPBACK"
    bot_id = "B0LOOPBACK"
    bot_user_id = "U0LOOPBACK"

    def __init__(self, rate_limits=False, scopes=SCOPES):
        self.scopes = scopes
        self.home_tab = True  # Whether the app has one.
        self.homes = {}  # By user id, each Home tab that was published, oldest first.
        self.emails = {}  # By address, a user id or a whole user object.
        self.groups = {}
        self.channels = None  # Conversation objects. By default, the bot is in any id.
        self.calls = []
        self.messages = []
        self.ephemerals = []
        self.views = []
        self.violations = []
        self.throttled = 0
        self._rates = RateLimits() if rate_limits else None
        self._faults = []
        self._triggers = {}
        self._serial = itertools.count(1)
        self._lock = threading.Lock()
        self._methods = {
            "apps.connections.open": lambda params: {"url": self.socket_mode.url},
            "auth.test": self._identify,
            "chat.postEphemeral": self._post_ephemeral,
            "chat.postMessage": self._post,
            "chat.update": self._update,
            "conversations.info": self._describe,
            "users.conversations": self._list_joined,
            "usergroups.users.list": self._list_group,
            "users.lookupByEmail": self._look_up,
            "views.open": self._open_view,
            "views.publish": self._publish,
            "views.update": self._update_view,
        }

    def __enter__(self):
        self.socket_mode = SocketMode()
        self._http = LoopbackServer(self._respond)
        self.url = f"{self._http.url}/api/"
        return self

    def __exit__(self, *exc_info):
        self._http.stop()
        self.socket_mode.stop()

    @property
    def connected(self):
        return bool(self.socket_mode.connections)

    def cards(self, marker):
        """Top-level messages that hold `marker` or once did, oldest first."""
        return [
            message
            for message in self.messages
            if message.thread_ts is None
            and any(
                holds([version.blocks, version.fallback, version.metadata], marker)
                for version in [message, *message.history]
            )
        ]

    def card(self, marker, button=None, text=None, timeout=20):
        """Wait for a card with this button and text, and return the newest."""

        def newest():
            for card in reversed(self.cards(marker)):
                if (button is None or button in card.buttons) and (text or "") in card.text:
                    return card
            return None

        def what():
            wanted = f"a card for {marker} ({button=}, {text=})"
            return f"{wanted} among {self.cards(marker)}; violations: {self.violations}"

        return until(newest, timeout, what)

    def thread(self, message):
        parent = (message.channel, message.ts)
        return [reply for reply in self.messages if (reply.channel, reply.thread_ts) == parent]

    def told(self, user, text, timeout=20):
        """Wait for an ephemeral message to `user` that holds `text`, and return the newest."""

        def heard():
            return [message for message in self.ephemerals if message.user == user]

        return until(
            lambda: [message for message in heard() if text in message.text],
            timeout,
            lambda: f"{user} to be told {text!r} among {heard()}; violations: {self.violations}",
        )[-1]

    def home(self, user, text="", timeout=20):
        """Wait until the user's Home tab holds `text`, and return it."""

        def shown():
            return self.homes.get(user, [])[-1:]

        return until(
            lambda: [view for view in shown() if text in view.text],
            timeout,
            lambda: f"{text!r} in the Home tab {shown()}; violations: {self.violations}",
        )[0]

    def fail(self, method, fault, times=1, marker=None):
        """Spoil the next `times` calls of `method` that hold `marker`; `None` lasts until `heal`.

        A fault is one of Slack's error codes, an HTTP status, a whole `Response`, "garbage" (200,
        not JSON), "drop" (the call takes effect but is never answered), or a function of the call's
        parameters. A function may block; it returns another fault, or `None` to let it through.
        """
        with self._lock:
            self._faults.append(_Fault(method, fault, times, marker))

    def heal(self):
        with self._lock:
            self._faults.clear()

    def new_trigger(self):
        trigger_id = f"{next(self._serial)}.trigger"
        self._triggers[trigger_id] = time.monotonic() + TRIGGER_SECONDS
        return trigger_id

    def show(self, view, view_id=None, trigger_id=None):
        """Check a modal and put it on screen, in place of `view_id` if that is given."""
        check_view(view)
        shown = View(self._as_stored(view, view_id), trigger_id)
        self.views.append(shown)
        return shown

    def _as_stored(self, view, view_id):
        serial = next(self._serial)
        return {
            "private_metadata": "",
            "callback_id": "",
            **view,
            "blocks": with_ids(view.get("blocks", [])),
            "id": view_id or f"V{serial:08}",
            "hash": f"{serial}.hash",
            "team_id": self.team_id,
            "app_id": self.app_id,
            "bot_id": self.bot_id,
        }

    def _respond(self, verb, target, headers, raw):
        method = urlsplit(target).path.removeprefix("/api/")
        params = _parameters(target, headers, raw)
        token = headers.get("Authorization", "").removeprefix("Bearer ") or params.get("token")
        self.calls.append(Call(method, params, time.monotonic()))
        fault = self._take_fault(method, params)
        while callable(fault):
            fault = fault(params)
        if fault not in (None, "drop"):
            return _failure(fault)
        with self._lock:
            response = self._perform(method, params, token)
        return None if fault == "drop" else response

    def _take_fault(self, method, params):
        with self._lock:
            for entry in self._faults:
                if entry.applies_to(method, params):
                    if entry.times is not None:
                        entry.times -= 1
                    return entry.fault
        return None

    def _perform(self, method, params, token):
        if token != (self.app_token if method == "apps.connections.open" else self.bot_token):
            return _failure("invalid_auth" if token else "not_authed")
        if (needed := NEEDED_SCOPES.get(method)) and needed not in self.scopes:
            return Response(200, {"ok": False, "error": "missing_scope", "needed": needed})
        channel, now = params.get("channel"), time.monotonic()
        if self._rates and (wait := self._rates.retry_after(method, channel, now)):
            self.throttled += 1
            return _failure(429, retry_after=wait)
        try:
            if method not in self._methods:
                raise Refusal("unknown_method", "this server does not have it")
            body = {"ok": True, **self._methods[method](params)}
        except Refusal as refusal:
            self.violations.append(f"{method}: {refusal}")
            details = {"messages": [refusal.detail]}
            body = {"ok": False, "error": refusal.error, "response_metadata": details}
        return Response(200, body, {"x-oauth-scopes": ",".join(self.scopes)})

    def _identify(self, params):
        return {
            "team": "Loopback",
            "team_id": self.team_id,
            "user": "signoff",
            "user_id": self.bot_user_id,
            "bot_id": self.bot_id,
            "is_enterprise_install": False,
        }

    def _post(self, params):
        message = self._compose(params)
        self.messages.append(message)
        return {"channel": message.channel, "ts": message.ts}

    def _post_ephemeral(self, params):
        if not params.get("user"):
            raise Refusal("user_not_found", "no user")
        message = replace(self._compose(params), user=params["user"])
        self.ephemerals.append(message)
        return {"message_ts": message.ts}

    def _compose(self, params):
        text, blocks = params.get("text") or "", params.get("blocks") or []
        check_message(text, blocks)
        return Message(
            channel=_channel_id(params.get("channel")),
            ts=f"{int(time.time())}.{next(self._serial):06}",
            blocks=with_ids(blocks),
            fallback=text,
            thread_ts=params.get("thread_ts"),
            metadata=params.get("metadata"),
        )

    def _update(self, params):
        channel, ts = params.get("channel", ""), params.get("ts")
        if not CHANNEL_ID.fullmatch(channel):
            raise Refusal("channel_not_found", f"{channel!r} is not a channel id")
        message = next((m for m in self.messages if (m.channel, m.ts) == (channel, ts)), None)
        if message is None:
            raise Refusal("message_not_found", f"no message {ts!r} in {channel}")
        text, blocks = params.get("text") or "", params.get("blocks")
        check_message(text, blocks or [])
        message.history.append(replace(message, history=[]))
        message.fallback = text
        message.metadata = params.get("metadata", message.metadata)
        if blocks is not None:  # Blocks that are left out stay, buttons and all.
            message.blocks = with_ids(blocks)
        return {"channel": channel, "ts": ts, "text": text}

    def _open_view(self, params):
        trigger_id = params.get("trigger_id")
        if any(view.trigger_id == trigger_id for view in self.views):
            raise Refusal("exchanged_trigger_id", "the trigger was already used")
        if trigger_id not in self._triggers:
            raise Refusal("invalid_trigger_id", f"{trigger_id!r} was never issued")
        if time.monotonic() > self._triggers[trigger_id]:
            raise Refusal("expired_trigger_id", f"a trigger lives {TRIGGER_SECONDS}s")
        return {"view": self.show(params.get("view"), trigger_id=trigger_id).raw}

    def _update_view(self, params):
        if not any(view.raw["id"] == params.get("view_id") for view in self.views):
            raise Refusal("not_found", f"no view {params.get('view_id')!r}")
        return {"view": self.show(params.get("view"), params["view_id"]).raw}

    def _publish(self, params):
        if not self.home_tab:
            return {"ok": False, "error": "not_enabled"}
        if not params.get("user_id"):
            raise Refusal("invalid_arguments", "no user_id")
        check_view(params.get("view"), home=True)
        earlier = self.homes.setdefault(params["user_id"], [])
        last = earlier[-1].raw if earlier else {}
        if params.get("hash") not in (None, last.get("hash")):
            return {"ok": False, "error": "hash_conflict"}
        earlier.append(View(self._as_stored(params["view"], last.get("id"))))
        return {"view": earlier[-1].raw}

    def _look_up(self, params):
        user = self.emails.get(params.get("email", "").lower())
        if user is None:
            return {"ok": False, "error": "users_not_found"}
        user = {"id": user} if isinstance(user, str) else user
        usual = {"team_id": self.team_id, "deleted": False, "is_bot": False}
        return {"user": {**usual, "profile": {"email": params["email"]}, **user}}

    def _describe(self, params):
        if self.channels is None:
            return {"channel": {"id": params["channel"], "is_member": True}}
        found = [channel for channel in self.channels if channel["id"] == params["channel"]]
        return {"channel": found[0]} if found else {"ok": False, "error": "channel_not_found"}

    def _list_joined(self, params):
        """One a page, since Slack may give fewer than were asked for."""
        joined = [c for c in self.channels or () if c["is_member"] and not c.get("is_archived")]
        at = int(params.get("cursor") or 0)
        cursor = str(at + 1) if at + 1 < len(joined) else ""
        return {"channels": joined[at : at + 1], "response_metadata": {"next_cursor": cursor}}

    def _list_group(self, params):
        members = self.groups.get(params.get("usergroup"))
        if members is None:
            return {"ok": False, "error": "no_such_subteam"}
        return {"users": list(members)}


def _parameters(target, headers, raw):
    params = dict(parse_qsl(urlsplit(target).query))
    if raw and "json" in headers.get("Content-Type", ""):
        params |= json.loads(raw)
    else:
        params |= parse_qsl(raw.decode())
    for name in ("blocks", "view", "metadata"):
        if isinstance(params.get(name), str):
            params[name] = json.loads(params[name])
    return params


def _channel_id(channel):
    """A post may name a channel or a user, but is answered with the conversation's id."""
    if not channel:
        raise Refusal("channel_not_found", "no channel")
    if CHANNEL_ID.fullmatch(channel):
        return channel
    if re.fullmatch(r"[UW][A-Z0-9]+", channel):
        return f"D{channel[1:]}"
    return f"C{zlib.crc32(channel.removeprefix('#').encode()):08X}"


def _failure(fault, retry_after=1):
    if isinstance(fault, Response):
        return fault
    if fault == 429:
        return Response(429, {"ok": False, "error": "ratelimited"}, {"Retry-After": retry_after})
    if isinstance(fault, int):
        return Response(fault, f"<html><body>Error {fault}</body></html>")
    if fault == "garbage":
        return Response(200, "<html><body>Please sign in.</body></html>")
    return Response(200, {"ok": False, "error": fault})
