"""A scriptable Claude on loopback, for the real anthropic SDK.

A reply is a string (the text), a dict (the text, as JSON), the result of `message`, `error` or
`garbage`, or a function from the request's body to any of these. A function may block.

It also answers at the paths of Bedrock, Vertex and Foundry, and keeps a prompt cache.
"""

import json
import re
import threading
from dataclasses import replace
from urllib.parse import unquote, urlsplit

from tests.support.claude_cache import PromptCache
from tests.support.claude_limits import request_problems
from tests.support.loopback import LoopbackServer, Response, holds

RETIRED_MODELS = {"claude-sonnet-4-20250514"}
# Bedrock and Vertex take the model from the path, and the API's version from the body.
MODEL_IN_PATH = re.compile(
    r"/model/([^/]+)/invoke"
    r"|/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/([^/]+):rawPredict"
)


def question(body):
    """The text of a request's first message, in however many blocks it came."""
    content = body["messages"][0]["content"]
    return content if isinstance(content, str) else "".join(block["text"] for block in content)


def message(text, stop_reason="end_turn", stop_details=None):
    """A successful reply. With `text=None` it has no text block."""
    content = [{"type": "thinking", "thinking": "Weighing the options.", "signature": "dummy"}]
    if text is not None:
        content.append(
            {"type": "text", "text": text if isinstance(text, str) else json.dumps(text)}
        )
    body = {
        "id": "msg_loopback",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "stop_details": stop_details and {"type": "refusal", **stop_details},
        "usage": {"input_tokens": 100, "output_tokens": 20},
    }
    return Response(200, body, {"request-id": "req_loopback"})


def error(status, type="api_error", message="Scripted error.", error_code=None, retry_after=None):
    """An API error. The SDK picks its exception from `status` and `error_code`.

    The spend caps are 429 with `enforced_spend_limit_reached` or `contract_spend_limit_reached`,
    and 402 with `linked_organization_spend_limit_reached`.
    """
    detail = {"type": type, "message": message}
    if error_code:
        detail["details"] = {"error_code": error_code}
    headers = {"request-id": "req_loopback"}
    if retry_after is not None:
        headers["retry-after"] = retry_after
    return Response(status, {"type": "error", "error": detail}, headers)


def garbage():
    """HTTP 200 that is not JSON, as from a proxy's sign-in page."""
    return Response(200, "<html><body>Please sign in.</body></html>")


class ClaudeServer:
    api_key = "sk-ant-dummy"

    def __init__(self):
        self.default = {"action": None, "explanation": "No reply was scripted."}
        self.requests = []
        self.violations = []
        self.last = None  # The latest request's path and headers.
        self.without_models = None  # What a gateway with no list of models answers in its place.
        self._cache = PromptCache()
        self._scripts = {}
        self._lock = threading.Lock()

    def __enter__(self):
        self._http = LoopbackServer(self._respond)
        self.url = self._http.url
        return self

    def __exit__(self, *exc_info):
        self._http.stop()

    def script(self, marker, *replies):
        """Answer requests holding `marker` with `replies` in order; the last one repeats.

        Where several markers match, the one scripted last wins.
        """
        assert replies, "a script needs a reply"
        with self._lock:
            self._scripts.pop(marker, None)
            self._scripts[marker] = list(replies)

    def calls(self, marker):
        return [body for body in self.requests if holds(body, marker)]

    def _respond(self, verb, target, headers, raw):
        path = urlsplit(target).path
        self.last = (path, headers)
        if not (headers.get("x-api-key") or headers.get("Authorization")):
            return error(401, "authentication_error", "No API key.")
        if verb == "GET" and path.startswith("/v1/models/"):
            return self.without_models or _describe(path.removeprefix("/v1/models/"))
        if verb == "POST" and path in ("/v1/messages", "/anthropic/v1/messages"):
            return self._create(json.loads(raw))
        if verb == "POST" and (named := MODEL_IN_PATH.fullmatch(path)):
            body = json.loads(raw)
            if "model" in body or "anthropic_version" not in body:
                return self._refuse(400, "invalid_request_error", ["not this cloud's body"])
            return self._create({**body, "model": unquote(named[1] or named[2])})
        return self._refuse(404, "not_found_error", [f"no route {verb} {path}"])

    def _create(self, body):
        self.requests.append(body)
        if problems := list(request_problems(body)):
            return self._refuse(400, "invalid_request_error", problems)
        if body["model"] in RETIRED_MODELS:
            return self._refuse(404, "not_found_error", [f"model: {body['model']} is retired"])
        if "claude" not in body["model"]:
            return error(404, "not_found_error", f"model: {body['model']}")
        reply = self._next_reply(body)
        while callable(reply):
            reply = reply(body)
        if not isinstance(reply, Response):
            reply = message(reply)
        if reply.status == 200 and isinstance(reply.body, dict):
            filled = {**reply.body, "model": body["model"]}
            if filled.get("usage"):
                filled["usage"] = self._cache.use(body) | filled["usage"]
            return replace(reply, body=filled)
        return reply

    def _next_reply(self, body):
        with self._lock:
            for marker, replies in reversed(self._scripts.items()):
                if holds(body, marker):
                    return replies.pop(0) if len(replies) > 1 else replies[0]
        return self.default

    def _refuse(self, status, type, problems):
        self.violations.extend(problems)
        return error(status, type, "; ".join(problems))


def _describe(model):
    if not model.startswith("claude-"):
        return error(404, "not_found_error", f"model: {model}")
    retired = model in RETIRED_MODELS
    body = {
        "type": "model",
        "id": model,
        "display_name": model,
        "created_at": "2025-01-01T00:00:00Z",
        "lifecycle": "retired" if retired else "active",
        "retires_at": "2026-06-15T00:00:00Z" if retired else None,
    }
    return Response(200, body)
