"""The card, drawn from the view alone, so that drawing it twice does no harm."""

import re
from dataclasses import dataclass, replace

from signoff.channels import granting, lookups, words
from signoff.channels.slack import blocks as b
from signoff.channels.slack import warned
from signoff.channels.slack.blocks import Block
from signoff.channels.view import view_of
from signoff.channels.words.plain import outlined
from signoff.schemas.decision import Decision, Status
from signoff.schemas.view import Entry, Lookups, Question, View

_ARGUMENT_ROOM = 4000
_NAME_ROOM = 500
_FOLDER_ROOM = 200
_SHORTEST_SHARE = 100
_SECTIONS_A_PART = 3
_TITLE_ROOM = 80  # A header holds 150 characters.
_OURS = 2 * lookups.ROOM  # Escaping takes its part.
_ROOMS = ((600, _OURS), (400, _OURS), (150, _OURS), (60, _OURS), (60, 1000), (60, 400), (60, 120))
"""For each piece of prose, and for what was looked up and what the rules say."""
MAX_PARTS = 12
"""At about 8 kB each. Nobody reads more than that in a thread."""
_THREAD_ROOM = MAX_PARTS * _SECTIONS_A_PART * b.SECTION
_HARMLESS = re.compile(r"[A-Za-z0-9_.-]{1,80}")
_STRAIGHTENED = str.maketrans("“”", '""')

_ICONS = {
    Status.APPROVED: "✅ ",
    Status.DENIED: "⛔ ",
    Status.EXPIRED: "⌛ ",
    Status.CANCELLED: "🚫 ",
    Status.FAILED: "⚠️ ",
    Status.SELECTING: "✏️ ",
    Status.REVIEWING: "✏️ ",
}
_BUTTONS = {
    "approve": ("Approve", "primary"),
    "deny": ("Deny", "danger"),
    "modify": ("Modify", ""),
    "grant": ("Approve similar…", ""),
    "explain": ("Explain more", ""),
    "override": ("Override", ""),
}


@dataclass(frozen=True)
class Surroundings:
    """What a card shows that its decision does not hold."""

    public_url: str | None = None
    mentions: tuple[str, ...] = ()
    """The Slack ids of those who are needed."""


NOWHERE = Surroundings()


@dataclass(frozen=True)
class Layout:
    """Where the arguments go. Each is whole on the card, or whole in the thread."""

    view: View
    on_card: list[Entry]
    moved: list[str]
    """The labels of the arguments that are not on the card."""
    parts: list[list[Block]]
    """The thread's messages. Empty if it would take too many."""
    warned: str
    """Stands for its warnings, and comes back with a click."""
    grantable: bool = False

    def complete(self, parts_posted: int) -> bool:
        return not self.moved or 0 < len(self.parts) <= parts_posted


def lay_out(decision: Decision, *, brief: bool = False) -> Layout:
    view, mark = view_of(decision, plain_lookups=True), warned.mark(decision)
    if brief and view.action:
        return Layout(view, [], ["the arguments"], [], mark)
    # What no thread could hold is never shown, and taking it apart would be slow.
    entries = [outlined(one) if len(one.text) <= _THREAD_ROOM else one for one in view.arguments]
    view = replace(view, arguments=entries)
    on_card, moved, room = [], _long_name(view), _ARGUMENT_ROOM
    for entry in entries:
        if len(entry.text) <= room and (spent := b.cost(entry.text) + 2) <= min(room, b.SECTION):
            on_card.append(entry)
            room -= spent
        else:
            moved.append(entry)
    groups: list[list[Block]] = []
    if sum(len(entry.text) for entry in moved) <= _THREAD_ROOM:
        pieces = _arguments(moved)
        groups = [pieces[i : i + _SECTIONS_A_PART] for i in range(0, len(pieces), _SECTIONS_A_PART)]
    parts = [
        [b.heading(f"Arguments in full, part {number} of {len(groups)}"), *group]
        for number, group in enumerate(groups, 1)
    ]
    labels = [entry.label for entry in moved]
    grantable = granting.offer(decision) is not None
    return Layout(view, on_card, labels, parts if len(parts) <= MAX_PARTS else [], mark, grantable)


def _long_name(view: View) -> list[Entry]:
    long = b.cost(view.action) > _NAME_ROOM
    return [Entry("the action's name", view.action, f"Action {view.action}")] if long else []


def _arguments(entries: list[Entry]) -> list[Block]:
    """Diffs come last and together, so that any number of them takes few blocks."""
    others = b.pack(entry.text for entry in entries if not entry.marks)
    return others + b.boxed(entry.text for entry in entries if entry.marks)


def fallback(decision: Decision, *, around: Surroundings = NOWHERE) -> str:
    """The notification's text. Slack treats it as markup, so it holds little of the agent's."""
    icon = _icon(decision.status, decision.tier, words.withdrawal(decision))
    text = icon + words.headline(decision)
    if name := _harmless(decision.action.name if decision.action else ""):
        text += f": {name}"
    if decision.status is not Status.WAITING:
        return text
    if agent := _harmless(decision.agent):
        text += f", asked by {agent}"
    return f"{text}. {b.mentions(around.mentions)}" if around.mentions else text


def _harmless(name: str) -> str:
    if not _HARMLESS.fullmatch(name):
        return ""
    return f"`{name}`" if "." in name else name  # Or Slack would make a link of it.


def superseded(decision: Decision, round: int, moved_to: str = "") -> list[Block]:
    """What stays of a card after its round. `moved_to` is the newer one's channel, if another."""
    change = next((change for change in decision.changes if change.round == round), None)
    by = f" by {b.mention(change.by)}" if change else ""
    where = f" in <#{b.escape(moved_to)}>" if moved_to else ""
    sequel = f"A newer card{where} replaces this one."
    if decision.requirements and not decision.requirements.channel:
        sequel = f"The new round has no channel, so see `signoff show {decision.id}`."
    return [
        b.section(b.markup(f"✏️ *Round {round} was modified*{by}. {sequel}")),
        b.context(b.markup(f"`{decision.id}`")),
    ]


def draw(layout: Layout, parts_posted: int = 0, *, around: Surroundings = NOWHERE) -> list[Block]:
    """Prose gives way until the card fits, and the agent's before Signoff's. Arguments never do."""
    for room, ours in _ROOMS:
        blocks = _draw(layout, parts_posted, around, room, ours)
        if b.size(blocks) <= b.MESSAGE:
            break
    return blocks


def in_one_piece(decision: Decision, *, around: Surroundings = NOWHERE) -> list[Block]:
    """For a dialog, which has no thread but has room for all that one would hold."""
    layout = lay_out(decision)
    if layout.parts:
        whole = [*_long_name(layout.view), *layout.view.arguments]
        layout = replace(layout, on_card=whole, moved=[], parts=[])
    return _draw(layout, 0, around, *_ROOMS[0])


def _icon(status: Status, tier: int | None, withdrawn: str) -> str:
    if withdrawn:
        return "🚫 "
    return "🚨 " if status is Status.WAITING and tier == 4 else _ICONS.get(status, "")


def _draw(
    layout: Layout, parts_posted: int, around: Surroundings, room: int, ours: int
) -> list[Block]:
    view = layout.view
    # A notice is read for the first time when it has ended. Any other ended card is a receipt.
    receipt = view.status.final and view.tier != 2
    blocks = _headline(view, room, ours)
    if receipt:
        blocks += _verdict(view, room)
    elif view.purpose:
        blocks += _description(view, room)
    blocks += _titled("Outcome", view.outcome, room)
    if not receipt:
        blocks += _why_asked(view, ours)
    if layout.on_card or layout.moved:
        blocks += [b.heading("Arguments"), *_arguments(layout.on_card)]
    if layout.moved:
        blocks += _overflow(layout, parts_posted, around, room)
    blocks += b.aside(words.claimed(words.FOLDER), view.folder, max(room, _FOLDER_ROOM))
    if view.lookups and not receipt:
        blocks += _looked_up(view, view.lookups, ours)
    if view.changed_by is not None:
        by = b.mention(view.changed_by)
        blocks.append(b.context(b.markup(f"*Round {view.round}: changed by* {by}")))
        blocks.append(b.section(b.plain("\n".join(view.changes), room)))
    blocks += b.aside("Asked by", view.agent, min(room, _NAME_ROOM))
    blocks += b.aside("Goal", view.goal, room)
    if not receipt:
        blocks += b.aside(words.dated("Reasoning", view.edited), view.reasoning, room // 2)
        blocks += b.aside("Risk", "; ".join(view.ruling.levels if view.ruling else ()), room)
    if view.question:
        blocks += _question(layout, view.question, layout.complete(parts_posted), around, room)
    return [*blocks, _footer(view, around, room)]


def _titled(title: str, text: str, room: int) -> list[Block]:
    return [b.heading(title), b.section(b.plain(text, room))] if text else []


def _headline(view: View, room: int, ours: int) -> list[Block]:
    """Our words come first, or an action called Approved would read as an ending."""
    header = _icon(view.status, view.tier, view.withdrawn) + view.headline
    title = b.clip(view.action, _TITLE_ROOM)
    blocks = [{"type": "header", "text": b.plain(f"{header} · {title}" if title else header)}]
    if view.withdrawn:
        blocks.append(b.section(b.plain(view.withdrawn, ours // 2)))
    if view.warnings:
        blocks.append(b.section(_shares([f"⚠ {warning}" for warning in view.warnings], 2 * room)))
    return blocks + b.aside("Action", view.action if title != view.action else "", _NAME_ROOM)


def _description(view: View, room: int) -> list[Block]:
    """Between quotes that it cannot close, and before our note, which it cannot push out."""
    said = b.clip(view.purpose.translate(_STRAIGHTENED), room)
    blocks = [b.section(b.plain(words.claimed(f"“{said}”")))]
    return [*blocks, b.context(b.markup(f"⚠ {words.FLOW_NOTE}"))] if view.flow else blocks


def _verdict(view: View, room: int) -> list[Block]:
    blocks = []
    if view.decided_by:
        how = " as an override" if view.overridden else ""
        by = "under a grant from" if view.grant else "by"
        verdict = f"*{view.status.title()}* {by} {b.mentions(view.decided_by)}{how}"
        if view.grant:
            verdict += f". To end it: `signoff grant revoke {view.grant}`"
        blocks.append(b.section(b.markup(verdict)))
    elif view.repeats:
        first = f"`{b.escape(view.repeats)}`"
        blocks.append(
            b.section(b.markup(f"*Denied* as a repeat of {first}, which a person denied"))
        )
    blocks += _titled("Why", view.why, 2 * room)
    return blocks + _titled("What to do instead", view.instead, 2 * room)


def _shares(lines: list[str], room: int) -> Block:
    """A long line is shortened before it pushes the next one out."""
    share = max(room // len(lines), min(room, _SHORTEST_SHARE))
    if sum(b.cost(line) + 2 for line in lines) > room:
        lines = [b.clip(line, share - 2) for line in lines]
    return b.plain("\n".join(lines), room)


def _why_asked(view: View, room: int) -> list[Block]:
    ruling, blocks = view.ruling, []
    if ruling and (view.question or view.status.final):  # Between rounds, it is the last action's.
        if ruling.spot_check:
            blocks.append(b.section(b.markup(f"🎲 *Spot check.* {words.SPOT_CHECK}")))
        if ruling.reasons:
            heading = b.heading(words.rules_heading(view.question is not None))
            blocks += [heading, b.section(_shares(list(ruling.reasons), room))]
    return blocks


def _looked_up(view: View, found: Lookups, room: int) -> list[Block]:
    """Its heading is markup, which no text of an agent's or a source's can be."""
    text = "\n".join(found.lines)
    blocks = [b.heading(words.LOOKED_UP), *([b.section(b.plain(text, room))] if text else [])]
    if (cut := b.cost(text) > room) or found.shortened:
        what = "Shortened." if cut else words.more_looked_up(found.shortened)
        where = "*Explain more*" if view.question else f"`signoff explain {view.id}`"
        blocks.append(
            b.context(b.plain(what, min(room, 300)), b.markup(f"There is more in {where}."))
        )
    return blocks


def _overflow(layout: Layout, parts_posted: int, around: Surroundings, room: int) -> list[Block]:
    view = layout.view
    show = f"`signoff show {view.id}`"
    if layout.complete(parts_posted):
        where = "Too long for this card, so *read it in the thread*:"
    elif not view.question:
        where = f"Too long for this card; read it with {show}:"
    else:
        soon = "until it is posted in the thread" if layout.parts else "here"
        page = _page(view, around, "Answer on its page")
        where = (
            f"Too long for this card, so *Approve is withheld* {soon}. "
            f"{f'{page}, or read' if page else 'Read'} it with {show}, "
            f"and answer with `signoff approve {view.id} --as NAME --round {view.round}`:"
        )
    names = b.plain(", ".join(layout.moved), min(room, 400))
    return [b.section(b.markup(where)), b.section(names)]


def _question(
    layout: Layout, question: Question, approvable: bool, around: Surroundings, room: int
) -> list[Block]:
    lapse = "*Approved on timeout*" if question.approves_on_timeout else "Expires"
    who = f"Waiting for {b.mentions(around.mentions)}. " if around.mentions else ""
    progress = [b.plain(f"Approvals: {question.quorum}", max(room, 200))]
    if question.voters:
        progress.append(b.markup(f"so far {b.mentions(question.voters)}"))
    offered = {*question.answers, "explain", *(["grant"] if layout.grantable else [])}
    if not approvable:
        offered -= {"approve", "grant", "override"}
    about = f"{layout.view.id}:{layout.view.round}"
    buttons = [
        b.button(action, label, about, style)
        for action, (label, style) in _BUTTONS.items()
        if action in offered
    ]
    return [
        b.section(b.markup(f"{who}{lapse} {b.when(question.expires_at)}.")),
        b.context(*progress),
        {"type": "actions", "block_id": layout.warned, "elements": buttons},
    ]


def _footer(view: View, around: Surroundings, room: int) -> Block:
    page = _page(view, around, "Open in Signoff")
    tier = f"Tier {view.tier} · " if view.tier and not (view.ruling and view.ruling.denied) else ""
    return b.context(
        *([b.markup(page)] if page else []),
        b.plain(f"{tier}Policy {view.policy}", min(room, 200)),
        b.markup(f"`{view.id}`"),
    )


def _page(view: View, around: Surroundings, label: str) -> str:
    url = around.public_url
    return b.link(url, f"/inbox/decisions/{view.id}", label) if url else ""
