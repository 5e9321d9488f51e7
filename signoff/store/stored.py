"""A decision as it is read from either store."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from signoff.errors import SignoffError
from signoff.schemas.decision import Event
from signoff.schemas.record import FORMAT, Record
from signoff.schemas.values import decode, encode


class Unreadable(SignoffError):
    """A stored record is damaged, or was written by a later version."""


class Stored(NamedTuple):
    id: str
    record: Record | Unreadable
    events: list[bytes]
    """The lines as they are stored, read at the same instant as the record."""
    at: datetime
    """That instant, by Redis's clock."""
    raw: bytes = b""
    """The record as it is stored, if it is on its way to the archive."""


def parse_record(decision_id: str, raw: bytes, outlets: bytes | None = None) -> Record:
    try:
        data = decode(raw)
        if data["format"] > FORMAT:
            raise Unreadable(
                f"decision {decision_id} is stored in format {data['format']}, and this version "
                f"reads up to {FORMAT}; upgrade Signoff"
            )
        return Record.read(data | {"outlets": decode(outlets)} if outlets else data)
    except (ValueError, KeyError, TypeError):
        raise Unreadable(f"the stored record of decision {decision_id} is damaged") from None


def parse_events(decision_id: str, lines: Iterable[bytes]) -> list[Event]:
    try:
        return [Event.model_validate(decode(line)) for line in lines]
    except ValueError:
        raise Unreadable(f"the audit trail of decision {decision_id} is damaged") from None


def stored_outlets(record: Record) -> bytes:
    lanes = record.outlets.items()
    return encode({name: lane.model_dump(exclude_defaults=True) for name, lane in lanes})
