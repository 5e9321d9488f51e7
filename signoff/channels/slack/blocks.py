"""Block Kit's pieces, and its limits. Text that is not ours goes only into `plain` or `boxed`."""

import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from signoff.channels.words import CONTINUED, GUTTER, prose
from signoff.policies.names import is_group

Block = dict[str, Any]

SECTION = 2800  # Slack's limit is 3,000.
VIEW = 230_000  # Slack's limit is 250 kB, for a dialog or the Home tab.
MESSAGE = 9500  # Undocumented: messages have been refused from about 11,000 of serialised blocks.
BURST = 10_000  # Nearer to that, since each line that fits saves a second answer.


def escape(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def cost(text: str) -> int:
    """The most room that the text can take up, however Slack counts."""
    return len(json.dumps(escape(text))) - 2


def size(blocks: list[Block]) -> int:
    return len(json.dumps(blocks))


def split(text: str, limit: int) -> Iterator[str]:
    """Cut before escaping, so that no entity is torn in two."""
    while text:
        length = min(len(text), limit)
        while (spent := cost(text[:length])) > limit and length > 1:
            length = max(1, min(length - 1, length * limit // spent))
        yield text[:length]
        text = text[length:]


def clip(text: str, limit: int) -> str:
    if len(text) <= limit and cost(text) <= limit:
        return text
    return next(split(text, limit - cost("…"))) + "…"


def plain(text: str, limit: int = SECTION) -> Block:
    return {"type": "plain_text", "text": escape(clip(text, limit)) or "—", "emoji": False}


def markup(text: str) -> Block:
    return {"type": "mrkdwn", "text": text, "verbatim": True}


def section(text: Block) -> Block:
    # Without `expand`, Slack may fold away the very thing that is being approved.
    return {"type": "section", "text": text, "expand": True}


def context(*elements: Block) -> Block:
    return {"type": "context", "elements": list(elements)}


def heading(title: str) -> Block:
    return context(markup(f"*{title}*"))


def aside(title: str, text: str, room: int) -> list[Block]:
    """In small print. The title is markup, which no text of an agent's can be."""
    return [context(markup(f"*{title}*"), plain(text, room))] if text else []


def pack(entries: Iterable[str]) -> list[Block]:
    """Whole lines in as few sections as hold them. Only a line too long for one is split."""
    return [section(plain(text)) for text in _packed(entries)]


def boxed(entries: Iterable[str]) -> list[Block]:
    """As `pack`, in a box with letters of one width. Slack takes this text literally, unescaped."""
    boxes = (
        {"type": "rich_text_preformatted", "elements": [{"type": "text", "text": text}]}
        for text in _packed(entries)
    )
    return [{"type": "rich_text", "elements": [box]} for box in boxes]


def _packed(entries: Iterable[str]) -> list[str]:
    texts: list[str] = []
    room = 0
    for line in (line for entry in entries for line in entry.split("\n")):
        if (spent := cost(f"\n{line}")) <= room:
            texts[-1] += f"\n{line}"
            room -= spent
        elif line:
            # A section starts a line on the screen, so the rest of a value's line needs its mark.
            mark = CONTINUED if line.startswith((GUTTER, CONTINUED)) else ""
            first, *rest = split(line, SECTION - cost(mark))
            texts += [first, *(mark + piece for piece in rest)]
            room = SECTION - cost(texts[-1])
    return texts


def mention(name: str) -> str:
    """A Slack id as a mention. Any other name as text that cannot be markup."""
    if is_group(name):
        return f"<!subteam^{name}>"
    if re.fullmatch(r"[UW][A-Z0-9]{2,20}", name):
        return f"<@{name}>"
    return "`" + escape(clip(prose(name).replace("`", "'"), 80)) + "`"


def sentence(text: str) -> Block:
    """One of our own sentences, with any Slack user id in it shown as that person."""
    safe = escape(clip(prose(text), SECTION // 2))
    return section(markup(re.sub(r"\b[UW](?=[A-Z]*\d)[A-Z0-9]{4,20}\b", r"<@\g<0>>", safe)))


def mentions(names: Iterable[str], most: int = 10) -> str:
    names = list(dict.fromkeys(names))
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(mention, names[:most])) + rest


def when(moment: datetime) -> str:
    """Slack shows it in each reader's own time zone. It documents `{ago}` only for the past."""
    fallback = f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    shape = "{date_short_pretty} at {time}"
    return f"<!date^{int(moment.timestamp())}^{shape}|{fallback}>"


def link(public_url: str, path: str, label: str) -> str:
    """To one of our own pages."""
    return f"<{escape(public_url.rstrip('/') + path).replace('|', '%7C')}|{label}>"


def button(action_id: str, label: str, value: str, style: str = "") -> Block:
    drawn = {"type": "button", "action_id": action_id, "text": plain(label), "value": value}
    return {**drawn, "style": style} if style else drawn
