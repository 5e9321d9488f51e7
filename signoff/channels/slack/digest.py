"""Many tier 2 notices in one message, for when they come faster than Slack takes them."""

from collections.abc import Sequence

from signoff.channels import view, words
from signoff.channels.slack import blocks as b
from signoff.schemas.decision import Decision

MOST = 25
_LINE = 300


def digest(decisions: Sequence[Decision]) -> list[b.Block]:
    lines = []
    for decision in decisions:
        assert decision.action is not None
        arguments = view.brief(decision, decision.action, decision.request.space)
        what = f"{words.title(decision.action)} by {b.clip(words.prose(decision.agent), 60)}"
        if state := words.withdrawal(decision):
            what = f"(now {state}) {what}"
        lines.append(b.clip(f"{decision.id}  {what}  {arguments}", _LINE))
    return [
        {"type": "header", "text": b.plain(title(decisions))},
        *b.pack(lines),
        b.context(b.markup("A line that ends in … is shortened. `signoff show ID` has all of it.")),
    ]


def title(decisions: Sequence[Decision]) -> str:
    return f"✅ {len(decisions)} actions approved automatically, for your information"
