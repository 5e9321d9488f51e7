"""The card, drawn from the view alone, so that drawing it twice does no harm."""

from dataclasses import dataclass

from signoff.channels import lookups, words
from signoff.channels.slack import blocks as b
from signoff.channels.slack.blocks import Block
from signoff.channels.view import view_of
from signoff.schemas.decision import Decision, Status
from signoff.schemas.view import Entry, Lookups, Question, View

_ARGUMENT_ROOM = 4000
_NAME_ROOM = 500
_FOLDER_ROOM = 200
_SHORTEST_SHARE = 100
_SECTIONS_A_PART = 3
_OURS = 2 * lookups.ROOM  # Escaping takes its part.
_ROOMS = ((1000, _OURS), (400, _OURS), (150, _OURS), (60, _OURS), (60, 1000), (60, 400), (60, 120))
"""For each piece of prose, and for what was looked up and what the rules say."""
MAX_PARTS = 12
"""At about 8 kB each. Nobody reads more than that in a thread."""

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
    "approve": ("Approve", {"style": "primary"}),
    "deny": ("Deny", {"style": "danger"}),
    "modify": ("Modify", {}),
    "explain": ("Explain more", {}),
    "override": ("Override", {}),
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

    def complete(self, parts_posted: int) -> bool:
        return not self.moved or 0 < len(self.parts) <= parts_posted


def lay_out(decision: Decision, *, brief: bool = False) -> Layout:
    view = view_of(decision)
    if brief and view.action:
        return Layout(view, [], ["the arguments"], [])
    on_card, moved, room = [], [], _ARGUMENT_ROOM
    if b.cost(view.action) > _NAME_ROOM:
        moved.append(Entry("the action's name", view.action, f"Action {view.action}"))
    for entry in view.arguments:
        if len(entry.text) <= room and (spent := b.cost(entry.text) + 2) <= min(room, b.SECTION):
            on_card.append(entry)
            room -= spent
        else:
            moved.append(entry)
    groups: list[list[Block]] = []
    if sum(len(entry.text) for entry in moved) <= MAX_PARTS * _SECTIONS_A_PART * b.SECTION:
        pieces = _arguments(moved)
        groups = [pieces[i : i + _SECTIONS_A_PART] for i in range(0, len(pieces), _SECTIONS_A_PART)]
    parts = [
        [b.heading(f"Arguments in full, part {number} of {len(groups)}"), *group]
        for number, group in enumerate(groups, 1)
    ]
    labels = [entry.label for entry in moved]
    return Layout(view, on_card, labels, parts if len(parts) <= MAX_PARTS else [])


def _arguments(entries: list[Entry]) -> list[Block]:
    """Diffs come last and together, so that any number of them takes few blocks."""
    others = b.pack(entry.text for entry in entries if not entry.marks)
    return others + b.boxed(entry.text for entry in entries if entry.marks)


def fallback(decision: Decision, *, around: Surroundings = NOWHERE) -> str:
    """The notification's text. Slack treats it as markup, so it holds little of the agent's."""
    name = decision.action.name if decision.action else ""
    about = f": {name}" if name.isascii() and name.isidentifier() and len(name) <= 80 else ""
    icon = _icon(decision.status, decision.tier, words.withdrawal(decision))
    return f"{icon}{words.headline(decision)}{about}"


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
        blocks = _draw(layout.view, layout, parts_posted, room, ours)
        if b.size(blocks) <= b.MESSAGE:
            break
    return blocks


def _icon(status: Status, tier: int | None, withdrawn: str) -> str:
    if withdrawn:
        return "🚫 "
    return "🚨 " if status is Status.WAITING and tier == 4 else _ICONS.get(status, "")


def _draw(view: View, layout: Layout, parts_posted: int, room: int, ours: int) -> list[Block]:
    def titled(title: str, text: str) -> list[Block]:
        return [b.heading(title), b.section(b.plain(text, room))] if text else []

    header = _icon(view.status, view.tier, view.withdrawn) + view.headline
    blocks: list[Block] = [{"type": "header", "text": b.plain(header)}]
    if view.withdrawn:
        blocks.append(b.section(b.plain(view.withdrawn, ours // 2)))
    if view.warnings:
        blocks.append(b.section(_shares([f"⚠ {warning}" for warning in view.warnings], 2 * room)))
    if view.status.final and view.tier != 2:
        if view.decided_by:
            how = " as an override" if view.overridden else ""
            verdict = f"*{view.status.title()}* by {b.mentions(view.decided_by)}{how}"
            blocks.append(b.section(b.markup(verdict)))
        blocks += titled("Why", view.why) + titled("What to do instead", view.instead)
    blocks += titled("Outcome", view.outcome)
    blocks += _why_asked(view, ours)

    fields = [b.markup("*Action*"), b.markup("*Agent*")]
    fields += [b.plain(view.action, _NAME_ROOM), b.plain(view.agent, min(room, _NAME_ROOM))]
    blocks.append({"type": "section", "fields": fields})
    blocks += titled("First step" if view.flow else "What it does", view.purpose)
    if view.flow:
        blocks.append(b.context(b.markup(f"⚠ {words.FLOW_NOTE}")))
    blocks += titled("Goal", view.goal)
    if layout.on_card or layout.moved:
        blocks += [b.heading("Arguments"), *_arguments(layout.on_card)]
    if layout.moved:
        blocks += _overflow(view, layout, parts_posted, room)
    if view.folder:
        shown = b.plain(view.folder, max(room, _FOLDER_ROOM))
        blocks += [b.heading(words.claimed(words.FOLDER)), b.section(shown)]
    if view.lookups:
        blocks += _looked_up(view, view.lookups, ours)
    if view.changed_by is not None:
        by = b.mention(view.changed_by)
        blocks.append(b.context(b.markup(f"*Round {view.round}: changed by* {by}")))
        blocks.append(b.section(b.plain("\n".join(view.changes), room)))
    blocks += titled(words.dated("Reasoning", view.edited), view.reasoning)
    blocks += _assessment(view, room)
    if view.question:
        blocks += _question(view, view.question, layout.complete(parts_posted), room)
    footer = b.plain(f"Policy {view.policy}", min(room, 200))
    return [*blocks, b.context(footer, b.markup(f"`{view.id}`"))]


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
        if ruling.descriptions:
            heading = b.heading(words.rules_heading(view.question is not None))
            blocks += [heading, b.section(_shares(ruling.descriptions, room))]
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


def _assessment(view: View, room: int) -> list[Block]:
    ruling = view.ruling
    first = [b.plain(words.tier(ruling.summary, ruling.denied) if ruling else "", room)]
    if view.confidence is not None:
        label = words.dated("Claimed confidence", view.edited)
        first.append(b.plain(f"{label}: {view.confidence:.0%}"))
    blocks = [b.context(*first)]
    if ruling and ruling.risks:
        blocks.append(b.context(_shares([f"Risk: {risk}" for risk in ruling.risks], room)))
    if ruling and ruling.passed_checks:
        blocks.append(b.context(b.plain(f"Checks passed: {ruling.passed_checks}", room)))
    return blocks


def _overflow(view: View, layout: Layout, parts_posted: int, room: int) -> list[Block]:
    show = f"`signoff show {view.id}`"
    if layout.complete(parts_posted):
        where = "Too long for this card, so *read it in the thread*:"
    elif not view.question:
        where = f"Too long for this card; read it with {show}:"
    else:
        soon = "until it is posted in the thread" if layout.parts else "here"
        where = (
            f"Too long for this card, so *Approve is withheld* {soon}. Read it with {show}, "
            f"and answer with `signoff approve {view.id} --as NAME --round {view.round}`:"
        )
    names = b.plain(", ".join(layout.moved), min(room, 400))
    return [b.section(b.markup(where)), b.section(names)]


def _question(view: View, question: Question, approvable: bool, room: int) -> list[Block]:
    progress = [b.plain(f"Approvals: {question.quorum}", max(room, 200))]
    if question.voters:
        progress.append(b.markup(f"so far {b.mentions(question.voters)}"))
    lapse = "Approved on timeout" if question.approves_on_timeout else "Expires"
    withheld = () if approvable else ("approve", "override")
    buttons = [
        {
            "type": "button",
            "action_id": action,
            "text": b.plain(label),
            "value": f"{view.id}:{view.round}",
            **style,
        }
        for action, (label, style) in _BUTTONS.items()
        if action in (*question.answers, "explain") and action not in withheld
    ]
    return [
        b.context(*progress, b.markup(f"{lapse} {b.when(question.expires_at)}")),
        {"type": "actions", "block_id": "answers", "elements": buttons},
    ]
