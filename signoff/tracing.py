"""One trace for each decision."""

from collections.abc import Sequence

from signoff.schemas.decision import Event
from signoff.schemas.record import Record


def parent() -> str:
    return ""


def saved(old: Record | None, new: Record, events: Sequence[Event]) -> None:
    pass
