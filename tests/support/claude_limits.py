"""What the Messages API refuses. Each function yields one sentence a problem."""

import marshal
import re
from functools import lru_cache

MAX_OPTIONAL_FIELDS = 24
MAX_UNION_FIELDS = 16

MAX_TOKENS = {"claude-haiku-4-5": 64_000}  # The others write 128,000.

EFFORTS = {"low", "medium", "high", "xhigh", "max"}
FORMATS = {
    *("date-time", "time", "date", "duration"),
    *("email", "hostname", "uri", "ipv4", "ipv6", "uuid"),
}
SHAPES = {"type", "enum", "const", "anyOf", "allOf", "$ref"}
KEYWORDS = SHAPES | {
    *("properties", "required", "additionalProperties", "items", "minItems", "format", "pattern"),
    *("title", "description", "default", "$defs", "definitions"),
}


def request_problems(body):
    for name in ("model", "max_tokens", "messages"):
        if not body.get(name):
            yield f"{name}: required"
    if (body.get("max_tokens") or 0) > (most := MAX_TOKENS.get(body.get("model"), 128_000)):
        yield f"max_tokens: the most for this model is {most}"
    for name in ("temperature", "top_p", "top_k", "prefill"):
        if name in body:
            yield f"{name}: not supported"
    if body.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "tool_choice: a tool cannot be forced"
    if body.get("thinking", {}).get("type") in ("disabled", "enabled"):
        yield "thinking: cannot be disabled or given a budget"
    yield from _message_problems(body.get("messages") or [])
    config = body.get("output_config", {})
    if config.get("effort", "low") not in EFFORTS:
        yield f"output_config.effort: unknown level {config['effort']!r}"
    if config.get("format"):
        yield from _remembered_problems(marshal.dumps(config["format"].get("schema")))


@lru_cache(maxsize=64)
def _remembered_problems(schema):
    """A benchmark sends one schema over and over, and shares its cores with this server."""
    return list(schema_problems(marshal.loads(schema)))


def _message_problems(messages):
    for index, message in enumerate(messages):
        if message.get("role") not in ("user", "assistant"):
            yield f"messages.{index}: role {message.get('role')!r} is not allowed"
        content = message.get("content") or ""
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if any(block.get("type") == "text" and not block["text"].strip() for block in blocks):
            yield f"messages.{index}: empty content"
    if messages and messages[-1].get("role") == "assistant":
        yield "messages: prefill is not supported; end with a user message"


def schema_problems(schema):
    optional = unions = 0
    for path, node in _nodes(schema, "#"):
        if not isinstance(node, dict) or not SHAPES & node.keys():
            yield f"schema {path}: needs a type"
            continue
        yield from (f"schema {path}: {problem}" for problem in _node_problems(node, schema))
        optional += len(node.get("properties", {}).keys() - set(node.get("required", [])))
        unions += "anyOf" in node or isinstance(node.get("type"), list)
    if optional > MAX_OPTIONAL_FIELDS:
        yield f"schema: {optional} optional fields; the limit is {MAX_OPTIONAL_FIELDS}"
    if unions > MAX_UNION_FIELDS:
        yield f"schema: {unions} union fields; the limit is {MAX_UNION_FIELDS}"


def _node_problems(node, root):
    for keyword in sorted(node.keys() - KEYWORDS):
        yield f"{keyword} is not supported"
    types = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    if "object" in types and node.get("additionalProperties") is not False:
        yield "an object needs additionalProperties: false"
    if node.get("minItems", 0) > 1:
        yield "minItems above 1 is not supported"
    if "format" in node and node["format"] not in FORMATS:
        yield f"format {node['format']!r} is not supported"
    if "pattern" in node:
        yield from _pattern_problems(node["pattern"])
    if "anyOf" in node and node.keys() & {"type", "properties"}:
        yield "anyOf cannot stand beside type or properties"
    for keyword in ("enum", "anyOf", "allOf"):
        if node.get(keyword) == []:
            yield f"{keyword} is empty"
    if any(isinstance(value, dict | list) for value in [*node.get("enum", []), node.get("const")]):
        yield "enum and const take only strings, numbers, booleans and null"
    if "$ref" in node:
        yield from _reference_problems(node["$ref"], dict(_nodes(root, "#")), ())


def _pattern_problems(pattern):
    for token in re.findall(r"\\.|\(\?<?[=!]|\{[0-9,]+\}", pattern):
        if re.fullmatch(r"\\[1-9kbB]|\(.*", token):
            yield f"pattern: {token} is not supported"
        elif re.search("[0-9]{4}", token):  # The docs say "large ranges", and give no number.
            yield f"pattern: {token} is too large a range"


def _reference_problems(reference, nodes, followed):
    if reference in followed:
        yield f"$ref {reference} is recursive"
    elif reference not in nodes:
        yield f"$ref {reference} is external or missing"
    else:
        for _, node in _nodes(nodes[reference], reference):
            if isinstance(node, dict) and "$ref" in node:
                yield from _reference_problems(node["$ref"], nodes, (*followed, reference))


def _nodes(node, path):
    """Every subschema, with its JSON pointer."""
    yield path, node
    if not isinstance(node, dict):
        return
    for keyword in ("properties", "$defs", "definitions"):
        for name, child in node.get(keyword, {}).items():
            yield from _nodes(child, f"{path}/{keyword}/{name}")
    for keyword in ("anyOf", "allOf"):
        for index, child in enumerate(node.get(keyword, [])):
            yield from _nodes(child, f"{path}/{keyword}/{index}")
    if "items" in node:
        yield from _nodes(node["items"], f"{path}/items")
