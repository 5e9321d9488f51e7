"""Whether the trail of operations is as it was written, and what it says of a missing decision."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

from signoff.audit.trails import Entry, age_fault, chain_fault
from signoff.schemas.record import Chain
from signoff.store.chain import event_in
from signoff.store.operations import NAME, Removal, Trail

TITLE = "the trail of operations"


def inspect(trail: Trail) -> tuple[list[Entry], str | None]:
    """The entries that can be read, and the first fault that shows without the key."""
    parsed = [event_in(line) for line in trail.lines]
    events = [event for event in parsed if event]
    if trail.chain is None:
        return events, "its record in Redis is damaged"
    if None in parsed:
        return events, f"event {parsed.index(None) + 1} is damaged"
    if not parsed:
        return events, None if trail.chain == Chain() else "all its events were removed"
    return events, chain_fault(NAME, "", "", events, trail.chain)


def unsealed_fault(
    events: Sequence[Entry], chain: Chain, read_at: datetime, *, vouched: bool = True
) -> str | None:
    """An operator may lack the key, so an entry of any kind may wait a while for a worker."""
    for event in events[chain.sealed :]:
        unsealed = f"event {event['seq']} is not sealed"
        if not vouched:
            return f"{unsealed}, and the export is not signed; export with SIGNOFF_AUDIT_KEY"
        if fault := age_fault(event, read_at):
            return f"{unsealed}, and {fault}"
    return None


def removal_of(decision_id: str, entries: Iterable[Entry]) -> str | None:
    """In words, the latest removal by retention that spans this id. It may not have been in it."""
    for entry in reversed([entry for entry in entries if entry.get("kind") == "removed"]):
        with suppress(ValueError, KeyError, TypeError):
            removal = Removal.model_validate(entry["details"])
            if removal.first <= decision_id <= removal.last:
                when = datetime.fromisoformat(entry["details"]["until"])
                place = f"event {entry['seq']} of" if "seq" in entry else "soon to be in"
                return (
                    f"retention removed {removal.count:,} of that period, from {removal.first} to "
                    f"{removal.last}, by {when:%Y-%m-%d %H:%M} UTC ({place} {TITLE})"
                )
    return None
