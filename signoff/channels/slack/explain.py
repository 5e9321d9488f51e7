"""The dialog behind Explain more."""

from signoff.channels.explanation import explain
from signoff.channels.slack import blocks as b
from signoff.channels.slack.blocks import Block
from signoff.channels.slack.dialogs import modal
from signoff.schemas.decision import Decision


def explanation(decision: Decision) -> Block:
    """Also small enough for a message, in case the dialog cannot open."""
    sections = explain(decision)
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
    return modal("Why this action", blocks)
