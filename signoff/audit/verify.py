"""Verifies many trails, in Redis or in an export, holding one decision at a time."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import NamedTuple

from pydantic import ValidationError

from signoff.audit import operations
from signoff.audit.export import End, hash_of
from signoff.audit.formats import Row, columns_in, from_line, is_blank
from signoff.audit.trails import Entry, chain_fault, inspect, seal_fault, unsealed_fault
from signoff.schemas.record import Chain, Record
from signoff.store import history
from signoff.store.connection import Connection
from signoff.store.decisions import Store
from signoff.store.history import Filter, Stored
from signoff.store.operations import NAME, entries, read
from signoff.store.sealing import Keyring

DECISION_ID = re.compile(r"d[0-9a-f]{19}")


class Problem(NamedTuple):
    decision: str | None
    """None if it concerns the whole."""
    cause: str


@dataclass
class Tally:
    decisions: int = 0
    events: int = 0
    sealed: int = 0
    """Decisions whose hashes hold and that have a seal."""
    awaiting_seal: int = 0
    """Sound decisions whose newest events no worker has sealed yet."""
    unsigned: int = 0
    """Decisions that were exported without the key."""
    operations: int = 0
    """Entries in the trail of operations, which take no part in the counts above."""
    operations_awaiting_seal: int = 0


class _Line(NamedTuple):
    decision: str | None
    number: int
    row: Row | None


def verify_redis(
    url: str,
    key: str | None = None,
    old_keys: Sequence[str] = (),
    *,
    database_url: str | None = None,
) -> list[Problem]:
    """Everything that `signoff audit verify` would report. Empty if all is well."""
    verifier = Verifier(key, old_keys)
    with closing(Store(url, database_url=database_url)) as redis:
        found = history.scan(redis, Filter(), events=True)
        return [
            *verifier.stored(found),
            *verifier.unlisted(redis),
            *verifier.operations(redis),
            *verifier.unchecked(),
        ]


class Verifier:
    def __init__(self, key: str | None, old_keys: Sequence[str] = ()) -> None:
        self._key, self._keyring = key, Keyring(key, old_keys)
        self._old_keys = old_keys
        self.keyed = bool(key)
        self._sealed_operations = False
        self.tally = Tally()

    def stored(self, found: Iterable[Stored]) -> Iterator[Problem]:
        for stored in found:
            events, fault = inspect(stored)
            self.tally.decisions += 1
            self.tally.events += len(stored.events)
            if not fault and isinstance(stored.record, Record):
                fault = self._seal(events, stored.record.chain, stored.at)
            if fault:
                yield Problem(stored.id, fault)

    def named(self, redis: Connection, ids: Iterable[str]) -> Iterator[Problem]:
        for decision_id in ids:
            found = list(history.read(redis, [decision_id], events=True))
            yield from self.stored(found)
            if not found:
                cause = self.removal(redis, decision_id)
                cause = f": {cause}" if cause else "; retention has no record of that"
                yield Problem(decision_id, f"there is no such decision, or it was removed{cause}")

    def removal(self, redis: Connection, decision_id: str) -> str | None:
        """What the trail of operations says of a decision that is not there."""
        said = operations.removal_of(decision_id, entries(redis))
        if said and any(Verifier(self._key, self._old_keys).operations(redis)):
            return f"{said}, but that trail fails verification"
        return said

    def operations(self, redis: Connection) -> Iterator[Problem]:
        trail = read(redis)
        events, fault = operations.inspect(trail)
        self.tally.operations += len(trail.lines)
        if not fault and trail.chain:
            fault = self._seal_of_operations(events, trail.chain, trail.at)
        if fault:
            yield _problem(NAME, fault)

    def unlisted(self, redis: Connection) -> Iterator[Problem]:
        for decision_id in history.unlisted(redis):
            cause = "it was removed from the index, so lists and exports omit it"
            yield Problem(decision_id, cause)
        if lost := history.missing(redis):
            cause = f"the database lacks {lost:,} of the decisions that were archived"
            yield Problem(None, f"{cause}, and retention did not remove them")

    def unchecked(self) -> Iterator[Problem]:
        """To be asked last: it is said once, and not for each of a million decisions."""
        if not self._key and (self.tally.sealed or self._sealed_operations):
            whose = (
                f"{self.tally.sealed:,} of the decisions" if self.tally.sealed else operations.TITLE
            )
            yield Problem(
                None,
                f"the seals of {whose} cannot be checked; "
                "set SIGNOFF_AUDIT_KEY to the key that the workers have",
            )

    def exported(self, lines: Iterable[str]) -> Iterator[Problem]:
        """Raises InvalidRequest if the text is no export at all."""
        previous, finished, signed = None, True, None
        for decision_id, group in groupby(_rows(lines), key=lambda line: line.decision):
            end, fault = self._piece(decision_id or "", list(group))
            if end and self._key and not fault:
                if signed not in (None, bool(end.signature)):
                    fault = "only part of the export is signed: signatures were removed"
                signed = bool(end.signature)
            if fault:
                yield _problem(decision_id, fault)
            if end and decision_id:
                yield from _out_of_place(decision_id, end, previous)
            previous, finished = decision_id or previous, end is None or end.last
        if not self.tally.decisions and previous != NAME:
            yield Problem(None, "the export holds no events: nothing matched, or it was cut off")
        elif not finished:
            yield Problem(previous, "the export is cut off after this decision")

    def _piece(self, decision_id: str, lines: Sequence[_Line]) -> tuple[End | None, str | None]:
        """One decision's `End`, if that can be relied on, and its first fault."""
        rows = [line.row for line in lines if line.row]
        events = sum("hash" in row for row in rows)
        if decision_id == NAME:
            self.tally.operations += events
        else:
            self.tally.decisions += bool(rows)
            self.tally.events += events
        if damaged := [line.number for line in lines if not line.row]:
            return None, f"line {damaged[0]:,} is damaged or cut off"
        ends = [row.pop("end") for row in rows if "end" in row]
        if not ends:
            return None, f"its trail is cut off after line {lines[-1].number:,}"
        try:
            end = End.model_validate(ends[0])
        except ValidationError:
            return None, "the `end` of its last event is damaged"
        if end.digest != end.stamped(decision_id, None).digest:
            return None, "the `end` of its last event was changed"
        if end.fault:
            return end, f"when it was exported, {end.fault}"
        # Facts that the end does not vouch for are left in their event, whose hash then fails.
        facts = [hash_of(row.pop("facts")) for row in rows if end.facts and "facts" in row]
        names = [(r.pop("decision"), r.pop("policy", ""), r.pop("agent", "")) for r in rows]
        if fault := chain_fault(*names[0], rows, end):
            return end, fault
        if odd := [place for place, name in enumerate(names, 1) if name != names[0]]:
            return end, f"the policy or agent of event {odd[0]} was changed"
        if len(ends) > 1:
            return end, "the `end` of its last event is duplicated"
        if end.facts and facts != [end.facts]:
            return end, "its facts were changed, removed or duplicated"
        self.tally.unsigned += not end.signature
        forged = self._key and end.signature and not end.signed_by(decision_id, self._keyring)
        if forged and not self._keyring.missing(end):  # Then the seal's fault names the key.
            return end, (
                "its signature does not match: it was rewritten, or signed with another key, "
                "which is missing from SIGNOFF_OLD_AUDIT_KEYS"
            )
        check = self._seal_of_operations if decision_id == NAME else self._seal
        return end, check(rows, end, end.read_at, vouched=bool(end.signature))

    def _seal(
        self, events: Sequence[Entry], chain: Chain, read_at: datetime, *, vouched: bool = True
    ) -> str | None:
        self.tally.sealed += bool(chain.seal or chain.sealed)
        if not self._key:
            return None
        fault = seal_fault(events, chain, self._keyring)
        fault = fault or unsealed_fault(events, chain, read_at, vouched=vouched)
        self.tally.awaiting_seal += not fault and chain.sealed < chain.length
        return fault

    def _seal_of_operations(
        self, events: Sequence[Entry], chain: Chain, read_at: datetime, *, vouched: bool = True
    ) -> str | None:
        self._sealed_operations |= bool(chain.seal or chain.sealed)
        if not self._key:
            return None
        fault = seal_fault(events, chain, self._keyring)
        fault = fault or operations.unsealed_fault(events, chain, read_at, vouched=vouched)
        self.tally.operations_awaiting_seal += 0 if fault else chain.length - chain.sealed
        return fault


def _problem(name: str | None, fault: str) -> Problem:
    """Programs take `decision` for an id."""
    return Problem(None, f"{operations.TITLE}: {fault}") if name == NAME else Problem(name, fault)


def _out_of_place(decision_id: str, end: End, previous: str | None) -> Iterator[Problem]:
    if previous is None:
        if not end.first:
            yield Problem(end.follows, "the start of the export is missing, up to this decision")
    elif end.follows > previous:
        yield Problem(end.follows, f"it was removed or moved: it belongs before {decision_id}")
    elif end.follows != previous:
        yield Problem(decision_id, f"it was duplicated or moved: it does not follow {previous}")


def _rows(lines: Iterable[str]) -> Iterator[_Line]:
    header, columns, decision_id = None, None, None
    for number, line in enumerate(lines, 1):
        if is_blank(line):
            continue
        if header is None:
            header, columns = line.strip(), columns_in(line)
        if columns and line.strip() == header:  # Each part made with --after has it again.
            continue
        if row := from_line(line, columns):
            decision_id = row["decision"]
        elif named := DECISION_ID.search(line, 0, 50):
            decision_id = named[0]
        yield _Line(decision_id, number, row)
