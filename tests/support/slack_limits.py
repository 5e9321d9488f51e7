"""What Slack refuses in messages and modals. Lengths are in characters."""

import json
import re

MAX_TEXT = 4000
# Undocumented: Slack has been seen to refuse a little over 11,000.
MAX_SERIALISED_BLOCKS = 10_000
MAX_VIEW_BYTES = 250_000


class Refusal(Exception):
    """`error` is Slack's code, and `detail` says which limit was broken."""

    def __init__(self, error, detail):
        super().__init__(f"{error}: {detail}")
        self.error = error
        self.detail = detail


def check_message(text, blocks):
    if not text and not blocks:
        raise Refusal("no_text", "neither text nor blocks")
    if len(text) > MAX_TEXT:
        raise Refusal("msg_too_long", f"text has {len(text)} characters")
    if not isinstance(blocks, list):
        raise Refusal("invalid_blocks_format", "blocks is not a list")
    if problems := list(_blocks(blocks, 50)):
        raise Refusal("invalid_blocks", "; ".join(problems))
    if (size := len(_serialised(blocks))) > MAX_SERIALISED_BLOCKS:
        raise Refusal("msg_blocks_too_long", f"blocks have {size} characters")


def check_view(view, *, home=False):
    if problems := list(_home(view) if home else _modal(view)):
        raise Refusal("invalid_arguments", "; ".join(problems))
    if (size := len(_serialised(view).encode())) > MAX_VIEW_BYTES:
        raise Refusal("view_too_large", f"the view has {size} bytes")


def _serialised(data):
    return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def _home(view):
    if not isinstance(view, dict) or view.get("type") != "home":
        yield "the view is not a Home tab"
        return
    yield from (f"a Home tab takes no {key}" for key in ("title", "submit", "close") if key in view)
    yield from _string(view, "private_metadata", 3000, least=0)
    yield from _blocks(view.get("blocks", []), 100)


def _modal(view):
    if not isinstance(view, dict) or view.get("type") != "modal":
        yield "the view is not a modal"
        return
    blocks = view.get("blocks", [])
    has_input = any(block.get("type") == "input" for block in blocks)
    yield from _text(view, "title", 24)
    yield from _text(view, "submit", 24, required=has_input)
    yield from _text(view, "close", 24, required=False)
    yield from _string(view, "private_metadata", 3000, least=0)
    yield from _string(view, "callback_id", 255, least=0)
    yield from _blocks(blocks, 100)


def _blocks(blocks, most):
    yield from _count(blocks, "blocks", most, least=0)
    yield from _unique(blocks, "block_id")
    for index, block in enumerate(blocks):
        yield from (f"blocks/{index}: {problem}" for problem in _block(block))


def _block(block):
    yield from _string(block, "block_id", 255)
    elements = block.get("elements", [])
    match block.get("type"):
        case "section":
            yield from _text(block, "text", 3000, required="fields" not in block, mrkdwn=True)
            if "fields" in block:
                yield from _count(block["fields"], "fields", 10)
                for field in block["fields"]:
                    yield from _text({"field": field}, "field", 2000, mrkdwn=True)
            if "accessory" in block:
                yield from _element(block["accessory"])
        case "header":
            yield from _text(block, "text", 150)
        case "context":
            yield from _count(elements, "context elements", 10)
            for element in elements:
                if element.get("type") != "image":
                    yield from _text({"element": element}, "element", 3000, mrkdwn=True)
        case "actions":
            yield from _count(elements, "action elements", 25)
            yield from _unique(elements, "action_id")
            for element in elements:
                yield from _element(element)
        case "input":
            yield from _text(block, "label", 2000)
            yield from _text(block, "hint", 2000, required=False)
            yield from _element(block.get("element", {}))
        case "rich_text":
            yield from _rich_text(block)
        case "divider":
            pass
        case other:
            yield f"unknown block type {other!r}"


def _rich_text(node):
    if node.get("type") == "text" and not node.get("text"):
        yield "rich text is empty"
    if node.get("type", "").startswith("rich_text") and not node.get("elements"):
        yield f"{node['type']} has no elements"
    for child in node.get("elements", []):
        yield from _rich_text(child)


def _element(element):
    yield from _string(element, "action_id", 255)
    yield from _text(element, "placeholder", 150, required=False)
    if confirm := element.get("confirm"):
        yield from _text(confirm, "title", 100)
        yield from _text(confirm, "text", 300, mrkdwn=True)
        yield from _text(confirm, "confirm", 30)
        yield from _text(confirm, "deny", 30)
    match element.get("type"):
        case "button":
            yield from _text(element, "text", 75)
            yield from _string(element, "value", 2000)
            if element.get("style", "primary") not in ("primary", "danger"):
                yield f"unknown button style {element['style']!r}"
        case "static_select" | "multi_static_select":
            yield from _select(element)
        case "plain_text_input":
            most = element.get("max_length", 3000)
            if not 1 <= most <= 3000:
                yield f"max_length is {most}; allowed: 1 to 3000"
            yield from _string(element, "initial_value", most, least=0)
        case "number_input":
            yield from _number_input(element)
        case other:
            yield f"unknown element type {other!r}"


def _select(element):
    options = element.get("options", [])
    yield from _count(options, "options", 100)
    for option in options:
        yield from _text(option, "text", 75)
        yield from _string({"value": option.get("value")}, "value", 150)
    if "initial_option" in element and element["initial_option"] not in options:
        yield "initial_option is not among the options"


def _number_input(element):
    decimals = element.get("is_decimal_allowed")
    if not isinstance(decimals, bool):
        yield "is_decimal_allowed is required"
    pattern = r"-?\d+(\.\d+)?" if decimals else r"-?\d+"
    for key in ("initial_value", "min_value", "max_value"):
        value = element.get(key, "0")
        if not isinstance(value, str) or not re.fullmatch(pattern, value):
            yield f"{key} must be a string holding an allowed number, not {value!r}"


def _text(owner, key, most, *, required=True, mrkdwn=False):
    if key not in owner and not required:
        return
    # Each kind of text object has one flag, and Slack refuses the other's.
    flags = {"plain_text": "emoji", "mrkdwn": "verbatim"} if mrkdwn else {"plain_text": "emoji"}
    text = owner.get(key)
    if not isinstance(text, dict) or text.get("type") not in flags:
        yield f"{key} must be a {' or '.join(flags)} object"
        return
    for extra in sorted(text.keys() - {"type", "text", flags[text["type"]]}):
        yield f"{key}: {text['type']} takes no {extra}"
    yield from _string({key: text.get("text")}, key, most)


def _string(owner, key, most, *, least=1):
    if key not in owner:
        return
    if not isinstance(owner[key], str):
        yield f"{key} must be a string"
    else:
        yield from _count(owner[key], f"characters of {key}", most, least=least)


def _count(items, name, most, *, least=1):
    if not least <= len(items) <= most:
        yield f"{len(items)} {name}; allowed: {least} to {most}"


def _unique(items, key):
    ids = [item[key] for item in items if key in item]
    if len(ids) != len(set(ids)):
        yield f"a {key} is repeated"
