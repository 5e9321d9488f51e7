"""What Explain more shows: the reasons, and under them the card, to be approved or denied."""

from collections.abc import Sequence

from signoff.channels import words
from signoff.channels.slack import blocks as b
from signoff.channels.slack.blocks import Block
from signoff.channels.slack.calls import parts_posted
from signoff.channels.slack.card import NOWHERE, Surroundings, draw, lay_out
from signoff.channels.slack.dialogs import modal
from signoff.channels.slack.posting import Card, Posting
from signoff.channels.view import view_of
from signoff.schemas.decision import Decision

TITLE = "Why this action"

_MOST_BLOCKS = 50  # In a message. A dialog holds twice that.
_MOST_SECTIONS = 70  # Of what was looked up. They come to 200 kB, and a dialog holds 250.
_SHORTEST = 80
_ANSWERS = ("approve", "deny")


def question(
    decision: Decision, posting: Posting, clicked: Card | None, around: Surroundings = NOWHERE
) -> list[Block]:
    """The card that was clicked, drawn again, so that it withholds Approve just as that does."""
    layout = lay_out(decision, brief=posting.brief)
    known = posting.find(clicked) if clicked else None
    parts = parts_posted(known, layout) if known else 0
    return [
        {**block, "elements": [e for e in block["elements"] if e["action_id"] in _ANSWERS]}
        if block["type"] == "actions"
        else block
        for block in draw(layout, parts, around=around)
    ]


def explanation(decision: Decision, asked: Sequence[Block] = (), channel: str = "") -> Block:
    """The dialog. A click in it names no channel, so it carries its card's."""
    reasons, found = _reasons(decision)
    free = 2 * _MOST_BLOCKS - len(reasons) - len(asked) - 2  # A heading, and a note.
    looked_up = _looked_up(decision, found, min(free, _MOST_SECTIONS))
    taken = [*reasons, *looked_up, *asked]
    change = _diffs(decision, bool(asked), taken)
    return {**modal(TITLE, [*reasons, *looked_up, *change, *asked]), "private_metadata": channel}


def _diffs(decision: Decision, has_card: bool, taken: list[Block]) -> list[Block]:
    """Those that the card below does not show, in the room that is left."""
    layout = lay_out(decision)
    unseen = (one for one in layout.view.arguments if not (has_card and one in layout.on_card))
    most = min(2 * _MOST_BLOCKS - len(taken), (b.VIEW - b.size(taken)) // b.SECTION) - 2
    texts = [one.text[: (most + 1) * b.SECTION] for one in unseen if one.marks]
    if not texts or most < 1:
        return []
    boxes = b.boxed(texts)
    cut = [_shortened(decision)] if len(boxes) > most else []
    return [b.heading(words.DIFF), *boxes[:most], *cut]


def as_messages(decision: Decision, asked: list[Block]) -> list[list[Block]]:
    """In case the dialog cannot open. The buttons are never parted from what they approve."""
    reasons, found = _reasons(decision)
    parts = [reasons, _looked_up(decision, found, b.MESSAGE // b.SECTION), asked]
    whole = [block for part in parts for block in part]
    fits = len(whole) <= _MOST_BLOCKS and b.size(whole) <= b.MESSAGE
    return [whole] if fits else [part for part in parts if part]


def _reasons(decision: Decision) -> tuple[list[Block], list[str]]:
    """And, apart, what was looked up, so that nothing which the agent sends can crowd it out."""
    sections = view_of(decision, explained=True).explanation or {}
    found = sections.pop(words.LOOKED_UP, [])
    for room in (b.SECTION, 1200, 500, 150):
        blocks, cut = [], False
        for title, lines in sections.items():
            text = "\n".join(f"• {line}" if len(lines) > 1 else line for line in lines)
            blocks += [b.heading(words.heading(title)), b.section(b.plain(text, room))]
            cut = cut or b.cost(text) > room
        if cut:
            blocks.append(_shortened(decision))
        if b.size(blocks) <= b.MESSAGE:
            break
    return blocks, found


def _looked_up(decision: Decision, entries: list[str], most: int) -> list[Block]:
    """In so many sections at most. The longest answers give way first, and all alike."""
    if not entries:
        return []
    costs, room = sorted(map(b.cost, entries)), most * b.SECTION
    while True:
        share = max(_share(costs, room), _SHORTEST)
        sections = b.pack(b.clip(entry, share) for entry in entries)
        if len(sections) <= most or share == _SHORTEST:
            break
        room = room * 9 // 10  # Lines are kept whole, so sections are not filled to the brim.
    cut = share < costs[-1] or len(sections) > most
    return [b.heading(words.LOOKED_UP), *sections[:most], *([_shortened(decision)] if cut else [])]


def _share(costs: list[int], room: int) -> int:
    """The most that each may take, if the smaller ones leave what they do not need."""
    for place, cost in enumerate(costs):
        if cost > (share := room // (len(costs) - place)):
            return share
        room -= cost
    return costs[-1]


def _shortened(decision: Decision) -> Block:
    return b.context(b.markup(f"Shortened. For all of it: `signoff explain {decision.id}`"))
