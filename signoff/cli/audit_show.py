"""`signoff audit show`: who decided, and what they saw."""

from collections.abc import Iterable, Sequence
from contextlib import closing, suppress

from rich.table import Table
from rich.text import Text

from signoff.audit.trails import Entry, deciding, dropped_by, inspect, judges, looked_up
from signoff.audit.verify import Verifier
from signoff.channels import words
from signoff.cli.connect import DecisionId, audit_key, open_store
from signoff.cli.output import AsJson, Entries, emit, err, local, out, sheet, status, table
from signoff.cli.views import tokens
from signoff.errors import NotFound
from signoff.schemas.decision import Event, Usage
from signoff.schemas.record import Record
from signoff.schemas.values import same
from signoff.settings import load_settings
from signoff.store import history

_SAID_APART = ("success", "lookups", "shadows")


def open_verifier() -> Verifier:
    return Verifier(audit_key(), load_settings().old_keys)


def show(decision_id: DecisionId, json: AsJson = False) -> None:
    """Show who decided, what they saw, and every event on the way."""
    verifier = open_verifier()
    with closing(open_store()) as store:
        stored = next(history.read(store, [decision_id], events=True), None)
        if stored is None:
            said = verifier.removal(store, decision_id)
            raise NotFound(f"no decision {decision_id[:80]!r}" + (f": {said}" if said else ""))
    problem = next(verifier.stored([stored]), None)
    entries, events = _readable(inspect(stored)[0])
    names = {}
    if isinstance(stored.record, Record):
        names = {"policy": stored.record.decision.policy, "agent": stored.record.decision.agent}
    if json:
        for event in events:
            emit({"decision": decision_id, **names, **event.model_dump()})
        if problem:
            err.print(f"warning: this trail fails verification: {words.prose(problem.cause)}")
        return
    if problem:
        trail = Text(f"fails verification: {words.prose(problem.cause)}", "bold red")
    elif verifier.keyed:
        trail = Text(
            "intact, " + ("awaiting its seal" if verifier.tally.awaiting_seal else "sealed")
        )
    else:
        seal = "the seal is not checked" if verifier.tally.sealed else "there is no seal"
        trail = Text(f"the hashes hold; without SIGNOFF_AUDIT_KEY, {seal}")
    answers = [Event.model_validate(entry) for entry in deciding(entries)]
    heading: dict[str, Text | str | list[str] | Entries] = {
        "Decision": Text(f"{decision_id}  ") + status(events[-1].status if events else ""),
        "Trail": trail,
        **{name.title(): words.prose(value) for name, value in names.items()},
    }
    summary = heading | _findings(events, answers) | _grounds(entries, events)
    out.print(sheet(summary), "", _timeline(events))


def _readable(entries: Iterable[Entry]) -> tuple[list[Entry], list[Event]]:
    """A damaged trail is when its other events are most wanted."""
    kept, events = [], []
    for entry in entries:
        with suppress(ValueError):
            events.append(Event.model_validate(entry))
            kept.append(entry)
    return kept, events


def _findings(events: Sequence[Event], answers: Sequence[Event]) -> dict[str, str | list[str]]:
    """All from the trail, since that is what verification covers."""
    ending = next((event for event in events if event.status.final), None)
    shown = next((event for event in reversed(events) if event.fingerprint and event.action), None)
    asked = next((event for event in reversed(events) if event.kind == "asked"), None)
    if asked and shown and asked.round != shown.round:
        asked = None  # A rule settled the edit, so nobody was shown it.
    usage = sum((event.usage for event in events if event.usage), Usage())
    models = ", ".join(dict.fromkeys(event.model for event in events if event.model))

    def each(*kinds: str) -> list[str]:
        return [f"{_who(e)}: {words.prose(e.reason)}" for e in events if e.kind in kinds]

    return {
        "Decided by": [f"{_who(event)} at {local(event.at)}" for event in answers],
        "Why": words.prose(ending.reason) if ending else "",
        "Revoked": [words.prose(event.reason) for event in events if event.kind == "revoked"],
        "Modified": each("modified"),
        "Votes dropped": [
            words.prose(f"{name}, by the recheck at {local(event.at)}")
            for event in events
            for name in dropped_by(dict(event))
        ],
        "Action shown" if asked else "Action": _action(shown) if shown else "",
        "Warnings": _warnings(asked) if asked else "",
        "Tier": f"{shown.tier}, in round {shown.round}" if shown and shown.tier else "",
        "Rules": (words.prose(", ".join(shown.rules)) or "none matched") if shown else "",
        "Fingerprint": words.prose(shown.fingerprint or "") if shown else "",
        "Policy's text": words.prose(f"signoff policy show {shown.fingerprint}") if shown else "",
        "Model": models and words.prose(f"{models}: {tokens(usage, events)}"),
        "Execution": each("claimed", "outcome"),
        "Refused": [
            f"{_who(event)}, {words.prose(str(event.details.get('tried')))}: "
            + words.prose(event.reason)
            for event in events
            if event.kind == "refused"
        ],
    }


def _grounds(entries: Sequence[Entry], events: Sequence[Event]) -> dict[str, Entries]:
    """What each round was judged on, and whatever a recheck then found to be different."""
    rows: dict[str, list[str]] = {}
    known: dict[str, dict[str, object]] = {}
    round = 0
    ended = any(event.status.final for event in events)
    for entry, event in zip(entries, events, strict=True):
        if not (judges(entry) or event.kind in ("rechecked", "revoked")):
            continue
        found = looked_up(entry)
        if event.round != round:
            round, known = event.round, found
            rows[f"Looked up, round {round}"] = [_lookup(*one) for one in found.items()]
            # While it waits, they could sway an approver.
            rows[f"Shadow rules, round {round}"] = _shadows(event) if ended else []
        elif news := {name: one for name, one in found.items() if not same(one, known.get(name))}:
            again = rows.setdefault(f"Looked up again, round {round}", [])
            again.extend(f"{local(event.at)} {_lookup(*one)}" for one in news.items())
            known = known | news
    return {label: Entries(lines) for label, lines in rows.items()}


def _lookup(name: str, found: dict[str, object]) -> str:
    if "problem" in found:
        return words.no_value(name, str(found["problem"]))
    return _named(name, found.get("value"))


def _shadows(event: Event) -> list[str]:
    found = event.details.get("shadows")
    return [
        words.shadow(*(str(one.get(key)) for key in ("name", "outcome", "would")))
        for one in (found if isinstance(found, list) else ())
        if isinstance(one, dict)
    ]


def _who(event: Event) -> str:
    return words.prose(event.actor + (f" ({event.via})" if event.via else ""))


def _action(event: Event) -> list[str]:
    if event.action is None:
        return []
    arguments = event.action.arguments.items()
    return [words.title(event.action), *(f"  {_named(*argument)}" for argument in arguments)]


def _named(name: str, value: object) -> str:
    return f"{words.label(name)}: {words.literal(value)}"


def _warnings(event: Event) -> list[str]:
    found = event.details.get("warnings")
    return [words.prose(str(warning)) for warning in found] if isinstance(found, list) else []


def _timeline(events: Iterable[Event]) -> Table:
    rows = table("When", "Round", "Event", "Who", "What", keep=("When", "Event"))
    action = None
    for event in events:
        lines = [words.prose(event.reason)]
        if event.action and not (action and action.same_as(event.action)):
            action = event.action
            lines += _action(event)
        if event.kind == "asked":
            lines.append(words.prose(f"rules: {', '.join(event.rules) or 'none matched'}"))
        if event.kind in ("asked", "rechecked", "revoked"):
            lines.append(words.prose(f"fingerprint: {event.fingerprint}"))
        said = event.details.items()
        lines += (_named(name, value) for name, value in said if value and name not in _SAID_APART)
        kind = status(words.prose(event.kind))
        rows.add_row(local(event.at), str(event.round), kind, _who(event), "\n".join(lines))
    return rows
