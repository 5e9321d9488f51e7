"""Messages, dialogs and Home tabs, as a person in Slack sees them."""

import copy
from dataclasses import dataclass, field


@dataclass(eq=False, repr=False)
class Message:
    """A message as it stands now: an update changes it in place and adds to `history`."""

    channel: str
    ts: str
    blocks: list
    fallback: str
    thread_ts: str | None = None
    user: str | None = None  # The only reader of an ephemeral message.
    metadata: dict | None = None
    history: list = field(default_factory=list)

    @property
    def text(self):
        """All that is visible. Slack hides the fallback when there are blocks."""
        return _unescape("\n".join(_texts(self.blocks)) if self.blocks else self.fallback)

    @property
    def buttons(self):
        return {
            _unescape(element["text"]["text"]): {**element, "block_id": block["block_id"]}
            for block in self.blocks
            for element in _controls(block)
            if element["type"] == "button"
        }

    def copy(self):
        """This version for good, as on a screen that has not refreshed."""
        return copy.deepcopy(self)

    def __repr__(self):
        return f"<Message {self.user or self.channel} {self.ts} {self.text[:600]!r}>"


@dataclass(eq=False, repr=False)
class View:
    raw: dict
    trigger_id: str | None = None
    kept: dict = field(default_factory=dict)
    """What was entered on the page that this one replaced, by block id and action id."""

    @property
    def text(self):
        return _unescape("\n".join(_texts([self.raw.get("title"), self.raw["blocks"]])))

    @property
    def buttons(self):
        return Message("", "", self.raw["blocks"], "").buttons

    @property
    def inputs(self):
        blocks = [block for block in self.raw["blocks"] if block["type"] == "input"]
        return {_unescape(block["label"]["text"]): block for block in blocks}

    @property
    def fields(self):
        return {label: block["element"] for label, block in self.inputs.items()}

    def __repr__(self):
        return f"<View {self.text[:600]!r}>"


def with_ids(blocks):
    """Slack makes up the block and action ids that an app leaves out."""
    blocks = copy.deepcopy(blocks)
    for index, block in enumerate(blocks):
        block.setdefault("block_id", f"auto{index}")
        for position, element in enumerate(_controls(block)):
            element.setdefault("action_id", f"auto{index}.{position}")
    return blocks


def _controls(block):
    if block["type"] == "actions":
        return block["elements"]
    return [block[key] for key in ("accessory", "element") if key in block]


def _texts(node):
    if isinstance(node, list):
        for child in node:
            yield from _texts(child)
    elif isinstance(node, dict):
        for key, child in node.items():
            if key in ("text", "initial_value") and isinstance(child, str):
                yield child
            elif key not in ("confirm", "options"):  # Hidden until clicked.
                yield from _texts(child)


def _unescape(text):
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
