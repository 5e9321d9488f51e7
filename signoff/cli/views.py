"""Decisions, drawn for a terminal."""

from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from signoff.channels import words
from signoff.channels.view import view_of, withdrawn
from signoff.cli.output import Entries, local, out, sheet, status, table
from signoff.schemas.decision import Decision, Event, Usage
from signoff.schemas.llm import CacheUse
from signoff.schemas.view import View


def summary(decisions: Iterable[Decision]) -> Table:
    wide = out.width >= 110
    extra = ("Created", "Policy") if wide else ()
    rows = table(
        "Id", "Status", *extra, "Agent", "Action", "Tier", keep=("Id", "Status", "Created")
    )
    notes = []
    for d in decisions:
        if why := withdrawn(d):
            notes.append(f"{d.id}  {why}")
        rows.add_row(
            d.id,
            _standing(d) + Text(f", {d.execution}" if d.execution else ""),
            *((local(d.created_at), words.prose(d.policy)) if wide else ()),
            words.prose(d.agent),
            words.label(d.action.name) if d.action else "",
            str(d.tier or ""),
        )
    if notes:
        rows.caption, rows.caption_justify = Text("\n".join(["", *notes])), "left"
    return rows


def _standing(decision: Decision) -> Text:
    state = words.withdrawal(decision)
    return Text(f"{decision.status}, {state}", "red") if state else status(decision.status)


def tokens(usage: Usage, events: Sequence[Event]) -> str:
    said, cache = f"{usage.input_tokens} tokens in, {usage.output_tokens} out", CacheUse.of(events)
    return f"{said}; {cache.read} read from cache, {cache.written} written" if any(cache) else said


def detail(decision: Decision, view: View | None = None, events: Sequence[Event] = ()) -> Table:
    view = view or view_of(decision)
    question, usage, delivery = view.question, decision.usage, decision.delivery
    # Between two rounds, the ruling is still that of the earlier action.
    ruling = view.ruling if question or view.status.final else None
    changed = f"round {view.round}, by {words.prose(view.changed_by or '')}"
    return sheet(
        {
            "Decision": Text(f"{view.id}  ") + _standing(decision),
            words.withdrawal(decision).title(): Text(view.withdrawn, "bold red"),
            "Warnings": Text("\n".join(view.warnings), "bold yellow"),
            "Why": view.reason,
            "Spot check": words.SPOT_CHECK if ruling and ruling.spot_check else "",
            words.rules_heading(question is not None): ruling.descriptions if ruling else "",
            "Instead": view.instead,
            "Repeats": f"the denial of {view.repeats}" if view.repeats else "",
            "Outcome": view.outcome,
            "Agent": view.agent,
            "Policy": view.policy,
            "Goal": view.goal,
            "Action": Text(view.action, "bold"),
            "Does": view.purpose,
            "Arguments": Entries(view.arguments),
            words.FOLDER: view.folder and words.claimed(view.folder),
            "Note": words.FLOW_NOTE if view.flow else "",
            words.LOOKED_UP: Entries(_looked_up(view)),
            "Changed": Entries([changed, *view.changes]) if view.changes else "",
            words.dated("Reasoning", view.edited): view.reasoning,
            "Tier": ruling.summary if ruling and not ruling.is_reason else "",
            "Risk": ruling.risks if ruling else "",
            "Checks passed": ruling.passed_checks if ruling else "",
            "Shadow rules": ruling.shadows if ruling else "",
            "Approvals": question.quorum if question else "",
            "Expires": local(question.expires_at) if question else "",
            "Slack": _slack(delivery.state, delivery.error) if delivery else "",
            "Model": f"{decision.model}: {tokens(usage, events)}" if decision.model else "",
        }
    )


def _looked_up(view: View) -> list[str]:
    if (found := view.lookups) is None:
        return []
    more = f"{words.more_looked_up(found.shortened)} See `signoff explain {view.id}`."
    return [*found.lines, more] if found.shortened else found.lines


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
    view = view_of(decision, explained=True)
    rows = {words.heading(key): Entries(lines) for key, lines in (view.explanation or {}).items()}
    return sheet({**rows, words.DIFF: Entries([entry for entry in view.arguments if entry.marks])})
