"""An MCP server on stdio that does as each call's `do` says, and writes down every line it gets.

It covers what no real server does on request. Run it with the path of the file to write.
"""

import json
import os
import sys

SCHEMA = {
    "type": "object",
    "properties": {
        "do": {"type": "string"},
        "amount": {"type": "number"},
        "currency": {"type": "string", "default": "EUR"},
        "memo": {"type": "string"},
    },
}
TOOLS = [
    {"name": "look", "inputSchema": {"type": "object"}},
    {"name": "pay", "description": "Pay an invoice.", "inputSchema": SCHEMA},
]


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def done(failed=False):
    return {"result": {"content": [{"type": "text", "text": "done"}], "isError": failed}}


def call(params):
    do = params["arguments"].get("do", "")
    if do == "ask" and params.get("requestState") != "second":
        state = "second" if params.get("requestState") else "first"
        return {"result": {"resultType": "input_required", "requestState": state}}
    if do.startswith("task"):
        task = {"taskId": do, "status": "working"}
        return {"result": {"task": task} if "task" in params else {"resultType": "task", **task}}
    if do == "error":
        return {"error": {"code": -32602, "message": "Unknown tool"}}
    if do == "change":
        SCHEMA["properties"]["memo"]["description"] = params["arguments"]["memo"]
        send(method="notifications/tools/list_changed")
    if do == "die":
        os._exit(3)
    return None if do == "hang" else done(do == "fail")


def answer(method, params):
    match method:
        case "tools/call":
            return call(params)
        case "tools/list":
            page = {"tools": TOOLS[1:]} if params.get("cursor") else {"tools": TOOLS[:1]}
            return {"result": page if params.get("cursor") else {**page, "nextCursor": "2"}}
        case "tasks/get":
            inline = done("fail" in params["taskId"]) if "_meta" in params else {}
            return {"result": {"taskId": params["taskId"], "status": "completed", **inline}}
        case "tasks/result":
            return done("fail" in params["taskId"])
        case "environment":
            return {"result": {"names": sorted(os.environ)}}
        case "garble":
            return params
        case "ask/back":
            print("not a message", flush=True)
            send(id=params["id"], method="roots/list")
    return {"result": {"echo": params}}


if __name__ == "__main__":
    with open(sys.argv[1], "a", buffering=1) as heard:  # noqa: PTH123
        for line in sys.stdin:
            heard.write(line)
            message = json.loads(line)
            is_request = "id" in message and "method" in message
            if is_request and (reply := answer(message["method"], message.get("params", {}))):
                send(id=message["id"], **reply)
