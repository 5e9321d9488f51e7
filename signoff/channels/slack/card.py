"""The card, drawn from the record alone, so that drawing it twice does no harm."""

from dataclasses import dataclass

from signoff.channels import entries, words
from signoff.channels.slack import blocks as b
from signoff.channels.slack.blocks import Block
from signoff.policies.masking import Mask
from signoff.schemas.decision import Decision, Status

_ARGUMENT_ROOM = 4000
_NAME_ROOM = 500
_SHORTEST_SHARE = 100
_SECTIONS_A_PART = 3
MAX_PARTS = 12
"""At about 8 kB each. Nobody reads more than that in a thread."""

_HEADERS = {
    Status.APPROVED: "✅ Approved",
    Status.DENIED: "⛔ Denied",
    Status.EXPIRED: "⌛ Expired",
    Status.CANCELLED: "🚫 Cancelled",
    Status.FAILED: "⚠️ Failed",
    Status.ABSTAINED: "No action taken (abstained)",
    Status.SELECTING: "✏️ Modified: the model is proposing again",
    Status.REVIEWING: "✏️ Modified: being checked again",
}


@dataclass(frozen=True)
class Layout:
    """Where the arguments go. Each is whole on the card, or whole in the thread."""

    on_card: list[str]
    moved: list[str]
    """The labels of the arguments that are not on the card."""
    parts: list[list[Block]]
    """The thread's messages. Empty if it would take too many."""

    def complete(self, parts_posted: int) -> bool:
        return not self.moved or 0 < len(self.parts) <= parts_posted


def lay_out(decision: Decision, *, brief: bool = False) -> Layout:
    if decision.action is None:
        return Layout([], [], [])
    if brief:
        return Layout([], ["the arguments"], [])
    on_card, moved, room = [], {}, _ARGUMENT_ROOM
    if b.cost(title := words.title(decision.action)) > _NAME_ROOM:
        moved["the action's name"] = f"Action {title}"
    request = decision.request
    arguments = entries.arguments(
        decision.action, Mask.of(decision), request.space, request.snapshot
    )
    for name, line in arguments.items():
        if len(line) <= room and (spent := b.cost(line) + 2) <= min(room, b.SECTION):
            on_card.append(line)
            room -= spent
        else:
            moved[name] = line
    groups: list[list[Block]] = []
    if sum(map(len, moved.values())) <= MAX_PARTS * _SECTIONS_A_PART * b.SECTION:
        pieces = b.pack(moved.values())
        groups = [pieces[i : i + _SECTIONS_A_PART] for i in range(0, len(pieces), _SECTIONS_A_PART)]
    parts = [
        [b.heading(f"Arguments in full, part {number} of {len(groups)}"), *group]
        for number, group in enumerate(groups, 1)
    ]
    return Layout(on_card, list(moved), parts if len(parts) <= MAX_PARTS else [])


def fallback(decision: Decision) -> str:
    """The notification's text. Slack treats it as markup, so it holds little of the agent's."""
    name = decision.action.name if decision.action else ""
    about = f": {name}" if name.isascii() and name.isidentifier() and len(name) <= 80 else ""
    return f"{_header(decision)}{about}"


def superseded(decision: Decision, round: int) -> list[Block]:
    """What stays of a card once a later round has one of its own."""
    change = next((change for change in decision.changes if change.round == round), None)
    by = f" by {b.mention(change.by)}" if change else ""
    return [
        b.section(b.markup(f"✏️ *Round {round} was modified*{by}. A newer card replaces this one.")),
        b.context(b.markup(f"`{decision.id}`")),
    ]


def draw(decision: Decision, layout: Layout, parts_posted: int = 0) -> list[Block]:
    """Prose gives way until the card fits. Arguments never do."""
    for room in (1000, 400, 150, 60):
        blocks = _draw(decision, layout, parts_posted, room)
        if b.size(blocks) <= b.MESSAGE:
            break
    return blocks


def _header(decision: Decision) -> str:
    if decision.status is Status.WAITING:
        return "🚨 Escalation: approval needed" if decision.tier == 4 else "Approval needed"
    if decision.approved and decision.tier == 2:
        return "✅ Approved automatically, for your information"
    return _HEADERS[decision.status]


def _draw(decision: Decision, layout: Layout, parts_posted: int, room: int) -> list[Block]:
    mask, request = Mask.of(decision), decision.request

    def titled(title: str, *lines: str) -> list[Block]:
        text = "\n".join(filter(None, lines))
        return [b.heading(title), b.section(b.plain(text, room))] if text else []

    def said(text: str) -> str:
        return words.prose(mask.text(text))

    blocks: list[Block] = [{"type": "header", "text": b.plain(_header(decision))}]
    if warnings := words.warnings(decision, mask):
        blocks.append(b.section(_shares([f"⚠ {warning}" for warning in warnings], 2 * room)))
    if decision.ended and decision.tier != 2:
        why = decision.reason
        if decision.decided_by:
            lead, _, why = why.partition(": ")  # The lead names people by their bare ids.
            how = " as an override" if lead.endswith(" as an override") else ""
            verdict = f"*{decision.status.title()}* by {b.mentions(decision.decided_by)}{how}"
            blocks.append(b.section(b.markup(verdict)))
        blocks += titled("Why", said(why))
        blocks += titled("What to do instead", said(decision.instead))

    blocks += titled("Outcome", said(words.execution(decision)))

    behalf = f", on behalf of {request.on_behalf_of}" if request.on_behalf_of else ""
    fields = [b.markup("*Action*"), b.markup("*Agent*")]
    fields.append(b.plain(words.title(decision.action) if decision.action else "", _NAME_ROOM))
    fields.append(b.plain(words.prose(request.agent + behalf), min(room, _NAME_ROOM)))
    blocks.append({"type": "section", "fields": fields})
    does = words.purpose(decision, mask)
    blocks += titled("First step" if words.is_flow(decision) else "What it does", does)
    if words.is_flow(decision):
        blocks.append(b.context(b.markup(f"⚠ {words.FLOW_NOTE}")))
    blocks += titled("Goal", said(request.goal))
    if layout.on_card or layout.moved:
        blocks += [b.heading("Arguments"), *b.pack(layout.on_card)]
    if layout.moved:
        blocks += _overflow(decision, layout, parts_posted, room)
    if decision.changes:
        by = b.mention(decision.changes[-1].by)
        changed = words.last_change(decision, mask)
        blocks.append(b.context(b.markup(f"*Round {decision.round}: changed by* {by}")))
        blocks.append(b.section(b.plain("\n".join(changed), room)))
    blocks += titled(words.dated("Reasoning", decision), said(decision.reasoning))
    blocks.append(b.context(b.plain(words.tier(decision), room), *_confidence(decision)))
    blocks += _assessment(decision, room)
    if decision.status is Status.WAITING:
        blocks += _question(decision, layout.complete(parts_posted), room)
    footer = b.plain(f"Policy {words.prose(request.policy)}", min(room, 200))
    return [*blocks, b.context(footer, b.markup(f"`{decision.id}`"))]


def _shares(lines: list[str], room: int) -> Block:
    """A long line is shortened before it pushes the next one out."""
    share = max(room // len(lines), min(room, _SHORTEST_SHARE))
    if sum(b.cost(line) + 2 for line in lines) > room:
        lines = [b.clip(line, share - 2) for line in lines]
    return b.plain("\n".join(lines), room)


def _assessment(decision: Decision, room: int) -> list[Block]:
    risks = [f"Risk: {risk}" for risk in words.risks(decision)]
    found = [_shares(risks, room)] if risks else []
    if passed := words.passed_checks(decision):
        found.append(b.plain(f"Checks passed: {passed}", room))
    return [b.context(element) for element in found]


def _confidence(decision: Decision) -> list[Block]:
    claimed = decision.rationale.confidence if decision.rationale else None
    label = words.dated("Claimed confidence", decision)
    return [] if claimed is None else [b.plain(f"{label}: {claimed:.0%}")]


def _overflow(decision: Decision, layout: Layout, parts_posted: int, room: int) -> list[Block]:
    show = f"`signoff show {decision.id}`"
    if layout.complete(parts_posted):
        where = "Too long for this card, so *read it in the thread*:"
    elif decision.status is not Status.WAITING:
        where = f"Too long for this card; read it with {show}:"
    else:
        soon = "until it is posted in the thread" if layout.parts else "here"
        where = (
            f"Too long for this card, so *Approve is withheld* {soon}. Read it with {show}, "
            f"and answer with `signoff approve {decision.id} --as NAME --round {decision.round}`:"
        )
    names = b.plain(", ".join(layout.moved), min(room, 400))
    return [b.section(b.markup(where)), b.section(names)]


def _question(decision: Decision, approvable: bool, room: int) -> list[Block]:
    requirements = decision.requirements
    assert requirements is not None
    assert decision.expires_at is not None
    progress = [b.plain(f"Approvals: {words.quorum(decision)}", max(room, 200))]
    if decision.votes:
        progress.append(b.markup(f"so far {b.mentions(vote.by for vote in decision.votes)}"))
    lapse = "Approved on timeout" if requirements.on_timeout == "approve" else "Expires"
    offered = {
        "approve": ("Approve", approvable, {"style": "primary"}),
        "deny": ("Deny", True, {"style": "danger"}),
        "modify": ("Modify", requirements.can_modify, {}),
        "explain": ("Explain more", True, {}),
        "override": ("Override", approvable and requirements.override is not None, {}),
    }
    buttons = [
        {
            "type": "button",
            "action_id": action,
            "text": b.plain(label),
            "value": f"{decision.id}:{decision.round}",
            **style,
        }
        for action, (label, shown, style) in offered.items()
        if shown
    ]
    return [
        b.context(*progress, b.markup(f"{lapse} {b.when(decision.expires_at)}")),
        {"type": "actions", "block_id": "answers", "elements": buttons},
    ]
