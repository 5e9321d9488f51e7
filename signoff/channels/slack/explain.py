"""What Explain more shows: the reasons, and under them the card, to be approved or denied."""

from collections.abc import Sequence

from signoff.channels.slack import blocks as b
from signoff.channels.slack.blocks import Block
from signoff.channels.slack.calls import parts_posted
from signoff.channels.slack.card import draw, lay_out
from signoff.channels.slack.dialogs import modal
from signoff.channels.slack.posting import Card, Posting
from signoff.channels.view import view_of
from signoff.schemas.decision import Decision

TITLE = "Why this action"

_MOST_BLOCKS = 50  # In a message. A dialog holds twice that.
_ANSWERS = ("approve", "deny")


def question(decision: Decision, posting: Posting, clicked: Card | None) -> list[Block]:
    """The card that was clicked, drawn again, so that it withholds Approve just as that does."""
    layout = lay_out(decision, brief=posting.brief)
    known = posting.find(clicked) if clicked else None
    parts = parts_posted(known, layout) if known else 0
    return [
        {**block, "elements": [e for e in block["elements"] if e["action_id"] in _ANSWERS]}
        if block["type"] == "actions"
        else block
        for block in draw(layout, parts)
    ]


def explanation(decision: Decision, asked: Sequence[Block] = (), channel: str = "") -> Block:
    """The dialog. A click in it names no channel, so it carries its card's."""
    return {**modal(TITLE, [*_reasons(decision), *asked]), "private_metadata": channel}


def as_messages(decision: Decision, asked: list[Block]) -> list[list[Block]]:
    """In case the dialog cannot open. The buttons are never parted from what they approve."""
    reasons = _reasons(decision)
    whole = reasons + asked
    fits = len(whole) <= _MOST_BLOCKS and b.size(whole) <= b.MESSAGE
    return [whole] if fits else [reasons, asked]


def _reasons(decision: Decision) -> list[Block]:
    sections = view_of(decision, explained=True).explanation or {}
    for room in (b.SECTION, 1200, 500, 150):
        blocks, cut = [], False
        for title, lines in sections.items():
            text = "\n".join(f"• {line}" if len(lines) > 1 else line for line in lines)
            blocks += [b.heading(title), b.section(b.plain(text, room))]
            cut = cut or b.cost(text) > room
        if cut:
            blocks.append(
                b.context(b.markup(f"Shortened. For all of it: `signoff explain {decision.id}`"))
            )
        if b.size(blocks) <= b.MESSAGE:
            break
    return blocks
