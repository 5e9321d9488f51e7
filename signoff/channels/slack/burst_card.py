"""The card of a burst: what its requests share, once, and what sets each apart, whole."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from signoff.channels import rows as lists
from signoff.channels import words
from signoff.channels.slack import blocks as b
from signoff.channels.slack.blocks import Block
from signoff.channels.slack.bursts import (
    ALONE,
    GONE,
    MODIFIED,
    MOST,
    ROUND,
    WAITING,
    Burst,
    Row,
    Size,
)
from signoff.channels.slack.card import NOWHERE, Surroundings
from signoff.channels.view import hides_something, view_of
from signoff.channels.words import plain
from signoff.schemas.decision import Decision
from signoff.schemas.view import Entry, View
from signoff.store import keys

APPROVE, DENY, TAKE_OUT = "burst_approve", "burst_deny", "burst_take_out"
SIMILAR = "similar"
"""The button that opens all similar requests in a dialog. Its value is what they are `like`."""

_ROOM = 7000
"""For arguments. The rest of a message is for all that surrounds them."""
_NUMBER = len("\\n#100  ") - len(", ")  # No comma follows the last argument.
_LONGEST_LINE = b.SECTION - 200  # A longer one would be split, and its rest could pose as a line.
_LONGEST_NAME = 80
_MORE = "More may be on other cards. *Review all similar* takes one answer for all."
_FATES = {
    ALONE: "moved to a card of its own",
    MODIFIED: "modified, so asked anew",
    GONE: "no longer on record",
}
_ICONS = {"approved": "✅ ", "denied": "⛔ ", "expired": "⌛ ", "cancelled": "🚫 "}


@dataclass(frozen=True)
class _Detail:
    prose: int
    ids: bool = False
    settled: bool = True
    """Whether those that no longer wait keep their lines."""
    small_print: bool = True
    """Whether the goal and the policy are named."""


_DETAILS = (
    _Detail(400, ids=True),
    _Detail(400),
    _Detail(150),
    _Detail(400, settled=False),
    _Detail(150, settled=False, small_print=False),
    _Detail(60, settled=False, small_print=False),
)


def arguments_of(decision: Decision) -> list[str] | None:
    """All that a burst must show of it. None if that needs a card of its own."""
    view = view_of(decision)
    # Taking a huge value apart would be slow.
    if b.cost(view.action) > _LONGEST_NAME or sum(len(one.text) for one in view.arguments) > _ROOM:
        return None
    texts = _arguments(view)
    return None if _too_long(texts) or not with_room_for(Size(), 0, texts) else texts


def with_room_for(size: Size, count: int, texts: Sequence[str]) -> Size | None:
    """The size once another has joined `count` members. None if they would not fit."""
    costs = {keys.digest(text)[:16]: b.cost(text) + 2 for text in texts}
    shared = {name: cost for name, cost in costs.items() if not count or name in size.shared}
    larger = Size(total=size.total + sum(costs.values()) + _NUMBER, shared=shared)
    return larger if _taken(larger, count + 1) <= _ROOM else None


def _taken(size: Size, count: int) -> int:
    """What is the same for all is shown once."""
    return size.total - (count - 1) * sum(size.shared.values())


def _nearly_full(burst: Burst) -> bool:
    count = len(burst.members)
    return count >= MOST or _taken(burst.size, count) * (count + 2) > _ROOM * count


def _arguments(view: View) -> list[str]:
    folder = [f"(folder, as claimed) {view.folder}"] if view.folder else []
    return [*map(_argument, view.arguments), *folder]


def _argument(entry: Entry) -> str:
    """As on a card of its own, except that a comma must not seem to end a value."""
    if not plain.is_flat(entry.value):
        return plain.outlined(entry).text
    default = " (default)" if () in entry.defaults else ""
    return f"{entry.label}: {plain.spelled(entry.value, in_a_row=True)}{default}"


def like(row: lists.Row) -> str:
    return keys.digest(*row.likeness)


def may_list(row: lists.Row) -> bool:
    return row.together and row.round == ROUND


def _too_long(texts: Sequence[str]) -> bool:
    return any(b.cost(line) > _LONGEST_LINE for text in texts for line in text.split("\n"))


def listing(burst: Burst, positions: Sequence[int]) -> str:
    """A button's value, which names exactly these members, whoever joins later."""
    chosen = sum(1 << position for position in positions)
    # A failover can lose members, and others may then take their positions.
    check = keys.digest([burst.members[position].id for position in positions])[:16]
    return f"{burst.id}:{chosen:x}:{check}"


def burst_in(value: str) -> str:
    found = re.fullmatch(r"(\w{16}):[0-9a-f]{1,64}:\w{16}", value)
    return found[1] if found else ""


def listed(burst: Burst, value: str) -> list[int] | None:
    """The positions that a button's value names. None unless they mean what they did."""
    chosen = int(value.split(":")[1], 16)
    positions = [at for at in range(len(burst.members)) if chosen >> at & 1]
    return positions if listing(burst, positions) == value else None


class Layout:
    """Made once for each drawing, since a view of each member takes a while."""

    def __init__(self, rows: Sequence[Row], *, in_dialog: bool = False) -> None:
        self.rows, self._in_dialog = list(rows), in_dialog
        self._views = {row.id: view_of(row.decision) for row in rows if row.decision is not None}
        self._texts = {id: _arguments(view) for id, view in self._views.items()}

    @property
    def waiting(self) -> list[Row]:
        return [row for row in self.rows if row.fate == WAITING]

    def draw(self, burst: Burst, around: Surroundings = NOWHERE) -> list[Block]:
        """What a recheck masks may be longer, and no longer fit. Then it leaves `rows`."""
        for row in self.waiting:
            if _too_long(self._texts[row.id]):
                self._send_away(row)
        while True:
            for detail in _DETAILS:
                blocks = self._draw(burst, around, detail)
                if b.size(blocks) <= (b.VIEW if self._in_dialog else b.BURST):
                    return blocks
            if not self.waiting:
                return blocks
            self._send_away(self.waiting[-1])

    def fallback(self, around: Surroundings = NOWHERE) -> str:
        """Slack treats it as markup, so it holds nothing of the agent's."""
        text = self._headline()
        if self.waiting:
            return f"{text}. {b.mentions(around.mentions)}".strip()
        counts = Counter(row.fate for row in self.rows)
        told = (f"{count} {_FATES.get(fate, fate)}" for fate, count in counts.items())
        return f"{text}: {', '.join(told)}" if len(counts) > 1 else text

    def differences(self, rows: Sequence[Row]) -> tuple[list[str], dict[str, list[str]]]:
        """The arguments that all of these have, and each one's others."""
        texts = {row.id: self._texts[row.id] for row in rows if row.id in self._views}
        first = next(iter(texts.values()), [])
        shared = [text for text in first if all(text in theirs for theirs in texts.values())]
        return shared, {id: [t for t in theirs if t not in shared] for id, theirs in texts.items()}

    def _send_away(self, row: Row) -> None:
        self.rows[self.rows.index(row)] = Row(row.position, row.id, ALONE)
        del self._views[row.id]

    def _headline(self) -> str:
        if waiting := len(self.waiting):
            return f"Approval needed for {requests(waiting, 'similar ')}"
        fate, *others = {row.fate for row in self.rows}
        if others or fate not in _ICONS:
            return f"Nothing waits here any more, of {requests(len(self.rows))}"
        return f"{_ICONS[fate]}{fate.title()}: all {requests(len(self.rows))}"

    def _draw(self, burst: Burst, around: Surroundings, detail: _Detail) -> list[Block]:
        waiting, room = [self._views[row.id] for row in self.waiting], detail.prose
        views = waiting or list(self._views.values())
        title = f" · {b.clip(views[0].action, _LONGEST_NAME)}" if views else ""
        blocks: list[Block] = [{"type": "header", "text": b.plain(self._headline() + title)}]
        blocks += _grounds(waiting, room) if waiting else self._fates(room)
        blocks += self._arguments(detail)
        if views:
            blocks += b.aside("Asked by", views[0].agent, room)
        if views and detail.small_print:
            blocks += b.aside("Goal", _common([view.goal for view in views]), room)
        if waiting:
            blocks += [*self._fates(room), *self._question(burst, waiting, around)]
        url = around.public_url
        footer = [b.markup(b.link(url, "/inbox", "Open the inbox"))] if url else []
        if views and detail.small_print:
            footer.append(b.plain(f"Policy {views[0].policy}", min(room, 200)))
        return [*blocks, b.context(*footer)] if footer else blocks

    def _arguments(self, detail: _Detail) -> list[Block]:
        settled = [row for row in self.rows if row.fate != WAITING and detail.settled]
        shared, own = self.differences([*self.waiting, *settled])
        mixed = len({row.fate for row in self.rows}) > 1

        def lines(row: Row) -> str:
            start = f"#{row.position + 1}  "
            if row.fate != WAITING and (mixed or row.id not in own):
                start += f"({_FATES.get(row.fate, row.fate)}) "
            texts = own.get(row.id, [])
            whole = ", ".join(texts)
            end = f"  [{row.id}]" if detail.ids else ""
            if "\n" in whole or b.cost(whole) > _LONGEST_LINE:
                return "\n".join([start + end, *texts])
            return start + whole + end

        blocks = [b.heading("The same for all"), *b.pack(shared)] if shared else []
        if any(map(hides_something, shared)):
            blocks.append(b.context(b.markup("What is masked may differ from one to the next.")))
        if self.waiting:
            blocks += [b.heading("Waiting"), *b.pack(map(lines, self.waiting))]
        if settled:
            heading = b.heading("No longer waiting here" if self.waiting else "The requests")
            blocks += [heading, *b.pack(map(lines, settled))]
        return blocks

    def _fates(self, room: int) -> list[Block]:
        counts = Counter(row.fate for row in self.rows if row.fate != WAITING)
        if not counts:
            return []
        told, whys = [], []
        for fate, count in counts.items():
            views = [self._views[r.id] for r in self.rows if r.fate == fate and r.id in self._views]
            told.append(f"*{count} {_FATES.get(fate, fate)}*{_by_whom(views)}")
            whys += [view.why for view in views if view.why]
        blocks = [b.section(b.markup(" · ".join(told)))]
        return blocks + (
            [] if self.waiting else b.aside("Why", "; ".join(dict.fromkeys(whys)), room)
        )

    def _question(self, burst: Burst, waiting: list[View], around: Surroundings) -> list[Block]:
        questions = [view.question for view in waiting if view.question]
        lapse = "The first expires"
        if approving := sum(one.approves_on_timeout for one in questions):
            some = "" if approving == len(questions) else f" for {approving} of them"
            lapse = f"*Approved on timeout*{some}. The first deadline is"
        who = f"Waiting for {b.mentions(around.mentions)}. " if around.mentions else ""
        deadline = b.when(min(one.expires_at for one in questions))
        value, count = listing(burst, [row.position for row in self.waiting]), len(waiting)
        # The button may have been drawn a moment ago, where another stood under the pointer.
        confirm = {
            "title": b.plain(f"Approve {requests(count)}?"),
            "text": b.plain("Only those that are listed here as waiting."),
            "confirm": b.plain("Approve"),
            "deny": b.plain("Cancel"),
        }
        buttons = [
            {**b.button(APPROVE, f"Approve all {count}", value, "primary"), "confirm": confirm},
            b.button(DENY, f"Deny all {count}", value, "danger"),
        ]
        said = f"{who}{lapse} {deadline}."
        if not self._in_dialog and (first := self.waiting[0].decision) is not None:
            buttons.append(b.button(TAKE_OUT, "Take some out…", value))
            buttons.append(b.button(SIMILAR, "Review all similar…", like(lists.row_of(first))))
            said += f"\n{_MORE}" if _nearly_full(burst) else ""
        return [
            b.section(b.markup(said)),
            {"type": "actions", "block_id": "burst", "elements": buttons},
        ]


def requests(count: int, kind: str = "") -> str:
    return "1 request" if count == 1 else f"{count} {kind}requests"


def _common(texts: Sequence[str]) -> str:
    return texts[0] if len(set(texts)) == 1 else ""


def _by_whom(views: Sequence[View]) -> str:
    people = [name for view in views if not view.grant for name in view.decided_by]
    givers = [name for view in views if view.grant for name in view.decided_by]
    said = f" by {b.mentions(people, 3)}" if people else ""
    if givers:
        said += f", {len(givers)} of them unread, under a grant from {b.mentions(givers, 3)}"
    if said and (unattended := sum(not view.decided_by for view in views)):
        said += f", {unattended} of them without an answer"
    return said


def _grounds(views: Sequence[View], room: int) -> list[Block]:
    blocks = b.aside(words.claimed("What it does"), _common([one.purpose for one in views]), room)
    if any(view.flow for view in views):
        blocks.append(b.context(b.markup(f"⚠ {words.FLOW_NOTE}")))
    reasons = dict.fromkeys(why for view in views if view.ruling for why in view.ruling.reasons)
    if reasons:
        heading = b.heading(words.rules_heading(waiting=True))
        blocks += [heading, b.section(b.plain("\n".join(reasons), 2 * room))]
    if any(view.lookups for view in views):
        blocks.append(b.context(b.markup("What was looked up is on each one's own card or page.")))
    return blocks
