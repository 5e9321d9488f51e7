"""The Home tab, drawn from what waits for one person. It approves nothing: its lines are cut."""

from collections.abc import Sequence

from signoff.channels import words
from signoff.channels.slack import blocks as b
from signoff.channels.slack.blocks import Block
from signoff.channels.slack.burst_card import SIMILAR, like, may_list
from signoff.channels.waiting import Row

REVIEW = "review"
"""The button that opens a whole card in a dialog."""

_MOST_BLOCKS = 97  # Of 100. The rest are for the lines above and below the list.
_ROOM = 240
_NOTHING = (
    "When an agent asks for something that one of your roles may answer, it is listed here. "
    "If you expected a request, ask Signoff's operator whether a role names your member ID."
)
_TROUBLE = "Signoff cannot say what is waiting just now. Open this tab again in a moment."


def draw(rows: Sequence[Row], public_url: str | None = None) -> Block:
    """`rows` has the most urgent first, and similar ones are folded into the first of them."""
    if not rows:
        return _tab("Nothing is waiting for you", [b.section(b.markup(_NOTHING))], public_url)
    alike: dict[object, list[Row]] = {}
    for row in rows:
        alike.setdefault((row.likeness, row.tier, row.warnings), []).append(row)
    blocks: list[Block] = []
    rest = len(rows)
    for group in alike.values():
        entry = _entry(group, public_url)
        if len(blocks) + len(entry) > _MOST_BLOCKS:
            break
        blocks += entry
        rest -= len(group)
    if rest:
        blocks.append(b.section(b.markup(f"*And {rest:,} more*, which move up as you answer.")))
    count = "1 request is" if len(rows) == 1 else f"{len(rows):,} requests are"
    return _tab(f"{count} waiting for you", blocks, public_url)


def unavailable() -> Block:
    """In place of a list that may be out of date."""
    return _tab("The list is not available", [b.section(b.markup(_TROUBLE))], None)


def _tab(title: str, blocks: list[Block], public_url: str | None) -> Block:
    link = (
        [b.context(b.markup(b.link(public_url, "/inbox", "Open the inbox")))] if public_url else []
    )
    return {"type": "home", "blocks": [{"type": "header", "text": b.plain(title)}, *link, *blocks]}


def _entry(group: list[Row], public_url: str | None) -> list[Block]:
    row, folded = group[0], len(group) > 1
    what = f"{len(group):,} similar requests for" if folded else "A request for"
    lines = [f"{'🚨 ' if row.tier == 4 else ''}{what} {b.clip(row.action, _ROOM)}"]
    lines += [f"⚠ {b.clip(warning, _ROOM)}" for warning in row.warnings]
    lines += [b.clip(row.why, _ROOM)] if row.why else []
    review = b.button(REVIEW, "Review the first" if folded else "Review", f"{row.id}:{row.round}")
    lapse = "*Approved on timeout*" if row.approves_on_timeout else "Expires"
    when = f"{lapse} {b.when(row.expires_at)}"
    if public_url:
        when += f" · {b.link(public_url, f'/inbox/decisions/{row.id}', 'Open in Signoff')}"
    title = b.markup("*The first has*" if folded else "*With*")
    arguments = [b.context(title, b.plain(words.prose(row.brief), _ROOM))] if row.brief else []
    about = [b.markup("*Asked by*"), b.plain(row.agent, _ROOM)]
    if row.quorum:
        about += [b.markup("*Approvals*"), b.plain(row.quorum, _ROOM)]
    top, below = (
        b.section(b.plain("\n".join(lines))),
        [*arguments, b.context(*about, b.markup(when))],
    )
    if sum(map(may_list, group)) < 2:
        return [{"type": "divider"}, {**top, "accessory": review}, *below]
    buttons = [b.button(SIMILAR, "Review all", like(row), "primary"), review]
    return [{"type": "divider"}, top, *below, {"type": "actions", "elements": buttons}]
