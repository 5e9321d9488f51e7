"""A Claude for the Agent SDK's program: it makes the call it is told to, and repeats the result."""

import json
import re

from tests.support.loopback import Response


def prompt(name, arguments):
    """In hex, so that it is found unchanged wherever the program quotes it."""
    return f"Call {json.dumps({'name': name, 'input': arguments}).encode().hex()}."


def _call(text):
    if asked := re.search(r"Refund (\d+) on order ([\w-]+)", text):
        return {"name": "mcp__shop__refund", "input": {"order": asked[2], "amount": int(asked[1])}}
    asked = re.search(r"Call (7b[0-9a-f]+)\.", text)
    return asked and json.loads(bytes.fromhex(asked[1]))


def respond(verb, path, headers, raw):
    if not path.startswith("/v1/messages") or "count_tokens" in path:
        return Response(404, {})
    body = json.loads(raw)
    messages = body["messages"]
    replies = [i for i, message in enumerate(messages) if message["role"] == "assistant"]
    call = _call(json.dumps(messages))
    if replies or not call:
        heard = json.dumps(messages[replies[0] + 1 :]) if replies else "Hello."
        block, stop = {"type": "text", "text": heard}, "end_turn"
    else:
        block, stop = {"type": "tool_use", "id": "toolu_1", **call}, "tool_use"
    message = {"id": f"msg_{len(replies)}", "type": "message", "role": "assistant"}
    message |= {"model": body["model"], "usage": {"input_tokens": 1, "output_tokens": 1}}
    if stop == "tool_use":
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        block["input"] = {}
    else:
        delta, block["text"] = {"type": "text_delta", "text": block["text"]}, ""
    events = {
        "message_start": {"message": {**message, "content": []}},
        "content_block_start": {"index": 0, "content_block": block},
        "content_block_delta": {"index": 0, "delta": delta},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": {"stop_reason": stop}, "usage": {"output_tokens": 1}},
        "message_stop": {},
    }
    stream = [f"event: {k}\ndata: {json.dumps({'type': k, **v})}\n\n" for k, v in events.items()]
    return Response(200, "".join(stream))
