"""Decisions, drawn for a terminal."""

from collections.abc import Iterable

from rich.table import Table
from rich.text import Text

from signoff.channels import entries, words
from signoff.channels.explanation import explain
from signoff.cli.output import Entries, local, out, sheet, status, table
from signoff.policies.masking import Mask
from signoff.schemas.decision import Decision, Event, Status


def summary(decisions: Iterable[Decision]) -> Table:
    wide = out.width >= 110
    extra = ("Created", "Policy") if wide else ()
    rows = table(
        "Id", "Status", *extra, "Agent", "Action", "Tier", keep=("Id", "Status", "Created")
    )
    for d in decisions:
        rows.add_row(
            d.id,
            status(d.status) + Text(f", {d.execution}" if d.execution else ""),
            *((local(d.created_at), words.prose(d.policy)) if wide else ()),
            words.prose(d.agent),
            words.label(d.action.name) if d.action else "",
            str(d.tier or ""),
        )
    return rows


def detail(decision: Decision) -> Table:
    mask, request, action = Mask.of(decision), decision.request, decision.action
    found, usage, delivery = decision.evaluation, decision.usage, decision.delivery
    waiting = decision.status is Status.WAITING

    def said(text: str) -> str:
        return words.prose(mask.text(text))

    # Until a worker has applied the policy, nobody knows what in the goal must be masked.
    goal = said(request.goal) if decision.fingerprint else ""
    behalf = f", on behalf of {request.on_behalf_of}" if request.on_behalf_of else ""
    # Between two rounds, the tier is still that of the earlier action.
    governed = waiting or decision.ended
    shows_tier = governed and not (found is not None and found.reason in decision.reason)
    arguments = entries.arguments(action, mask, request.space, request.snapshot) if action else {}
    changed = words.last_change(decision, mask)
    if changed:
        changed.insert(0, f"round {decision.round}, by {words.prose(decision.changes[-1].by)}")
    return sheet(
        {
            "Decision": Text(f"{decision.id}  ") + status(decision.status),
            "Warnings": Text("\n".join(words.warnings(decision, mask)), "bold yellow"),
            "Why": said(decision.reason),
            "Instead": said(decision.instead),
            "Repeats": f"the denial of {decision.repeats}" if decision.repeats else "",
            "Outcome": said(words.execution(decision)),
            "Agent": words.prose(request.agent + behalf),
            "Policy": words.prose(request.policy),
            "Goal": goal,
            "Action": Text(words.title(action), "bold") if action else "",
            "Does": words.purpose(decision, mask) if decision.fingerprint else "",
            "Arguments": Entries(list(arguments.values())),
            "Note": words.FLOW_NOTE if words.is_flow(decision) else "",
            "Changed": Entries(changed),
            words.dated("Reasoning", decision): said(decision.reasoning),
            "Tier": words.tier(decision).removeprefix("Tier ") if shows_tier else "",
            "Risk": words.risks(decision) if governed else "",
            "Checks passed": words.passed_checks(decision) if governed else "",
            "Approvals": words.quorum(decision) if waiting else "",
            "Expires": local(decision.expires_at) if waiting and decision.expires_at else "",
            "Slack": _slack(delivery.state, delivery.error) if delivery else "",
            "Model": f"{decision.model}: {usage.input_tokens} tokens in, {usage.output_tokens} out"
            if decision.model
            else "",
        }
    )


def _slack(state: str, error: str) -> str:
    text = {
        "pending": "not posted",
        "retrying": "the card is not delivered yet",
        "delivered": "the card is delivered",
        "partial": "the card is delivered without all of the arguments",
        "failed": "the card could not be delivered",
        "off": "not configured",
    }[state]
    return f"{text}: {words.prose(error)}" if error else text


def timeline(events: Iterable[Event]) -> Table:
    rows = table("When", "Event", "Who", "Why", keep=("When", "Event"))
    for event in events:
        who = words.prose(event.actor) + (f" ({event.via})" if event.via else "")
        rows.add_row(local(event.at), status(event.kind), who, words.prose(event.reason))
    return rows


def explanation(decision: Decision) -> Table:
    return sheet({heading: Entries(lines) for heading, lines in explain(decision).items()})
