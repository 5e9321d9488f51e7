"""A recheck can add a warning within a round, and a screen can be behind. So buttons carry a mark
of the warnings that stood above them. It is their block's id, which an older server ignores."""

from collections.abc import Sequence
from datetime import datetime

from signoff.channels.shown import having_read, warnings_of
from signoff.machine.answers import Act
from signoff.machine.edges import Transition
from signoff.policies.people import Person
from signoff.schemas.decision import Decision
from signoff.store.keys import digest

_START = "answers:"


def mark(decision: Decision) -> str:
    return _mark(list(warnings_of(decision)))


def unless_unread(marked: str, act: Act) -> Act:
    """An approval that counts only if the mark covers every warning."""
    if not marked.startswith(_START):  # The first release drew it.
        return act

    def guarded(decision: Decision, person: Person, now: datetime) -> Transition:
        names = list(warnings_of(decision))
        earlier = (names[:count] for count in range(len(names) + 1))
        read = next((some for some in earlier if _mark(some) == marked), [])
        return having_read(frozenset(read), act)(decision, person, now)

    return guarded


def _mark(names: Sequence[str]) -> str:
    return _START + digest(*names)[:16]
