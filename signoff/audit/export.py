"""Writes trails out, one event a line. Each decision's last line also holds its `End`."""

import hashlib
import hmac
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple, Self

from pydantic import AwareDatetime, ConfigDict

from signoff.audit import operations
from signoff.audit.formats import COLUMNS, WITH_FACTS, Format, Row, to_line
from signoff.audit.trails import Entry, inspect
from signoff.policies.masking import Mask
from signoff.schemas.record import Chain, Record
from signoff.schemas.values import encode_sorted
from signoff.store.history import Filter, Stored
from signoff.store.operations import NAME, Trail
from signoff.store.sealing import Keyring


class End(Chain):
    """Where a decision's chain ends, and where the decision stands in its export."""

    model_config = ConfigDict(extra="forbid")

    read_at: AwareDatetime
    follows: str = ""
    """The decision before it, so that none can be dropped or moved."""
    first: bool = False
    last: bool = False
    filters: dict[str, str] | None = None
    fault: str = ""
    """What was wrong in Redis. The file alone might not show it, since it holds no record."""
    facts: str = ""
    """The hash of the `facts` beside it, if the export carries them."""
    digest: str = ""
    signature: str = ""

    def stamped(self, decision_id: str, key: str | None) -> Self:
        body = self.model_dump(exclude_defaults=True, exclude={"digest", "signature"})
        digest = hashlib.sha256(encode_sorted([decision_id, body])).hexdigest()
        # The prefix keeps a signature from ever serving as a seal.
        signed = f"export:{digest}".encode()
        signature = hmac.new(key.encode(), signed, "sha256").hexdigest() if key else ""
        return self.model_copy(update={"digest": digest, "signature": signature})

    def signed_by(self, decision_id: str, keyring: Keyring) -> bool:
        return any(self.stamped(decision_id, key) == self for key in keyring.by_id.values())


def hash_of(facts: object) -> str:
    return hashlib.sha256(encode_sorted(facts)).hexdigest()


class Piece(NamedTuple):
    """One decision's lines."""

    id: str
    data: bytes
    events: int
    open: bool
    end: End


def filters_of(wanted: Filter) -> dict[str, str] | None:
    given = {name: str(value) for name, value in vars(wanted).items() if value and name != "after"}
    return given or None


def export(
    found: Iterable[Stored],
    wanted: Filter,
    format: Format,
    key: str | None,
    *,
    continuing: bool = False,
    facts: bool = False,
) -> Iterator[Piece]:
    """`continuing` says that these go on the end of a file, and so are not its start."""
    follows, first, filters = wanted.after or "", not continuing, filters_of(wanted)
    for stored, following in pairwise(chain(found, [None])):
        assert stored is not None
        events, fault = inspect(stored)
        record = stored.record if isinstance(stored.record, Record) else None
        more = {"facts": _facts(record)} if facts else {}
        end = End(
            **(record.chain.model_dump(exclude={"wants_seal"}) if record else {}),
            read_at=stored.at,
            follows=follows,
            first=first,
            last=following is None,
            filters=filters,
            fault=fault or "",
            facts=hash_of(more["facts"]) if facts else "",
        ).stamped(stored.id, key)
        names = {"decision": stored.id}
        if record:
            names |= {"policy": record.decision.policy, "agent": record.decision.agent}
        data = _lines(names, events, end, format, **more)
        yield Piece(stored.id, data, len(events), bool(record and not record.decision.ended), end)
        follows, first = stored.id, False


def export_operations(trail: Trail, format: Format, key: str | None) -> Iterator[Piece]:
    """The trail of operations, in the place of a decision. Nothing, if it has no entry yet."""
    events, fault = operations.inspect(trail)
    if events or fault:
        ends = trail.chain.model_dump(exclude={"wants_seal"}) if trail.chain else {}
        end = End(**ends, read_at=trail.at, first=True, last=True, fault=fault or "")
        end = end.stamped(NAME, key)
        yield Piece(NAME, _lines({"decision": NAME}, events, end, format), len(events), False, end)


def _facts(record: Record | None) -> Any:
    """None until a worker has applied the policy, since only that says what else to mask."""
    if record is None or not record.decision.fingerprint:
        return None
    return Mask.of(record.decision).data(record.decision.request.snapshot.facts)


def _lines(
    names: dict[str, str], events: Sequence[Entry], end: End, format: Format, **more: object
) -> bytes:
    # The names lead each line, and a forged event cannot replace them or pose as the end.
    rows: list[Row] = [names | event | names for event in events] or [dict(names)]
    if end.fault:
        rows = [{name: row[name] for name in row if name not in ("end", "facts")} for row in rows]
    rows[-1] |= {"end": end.model_dump(exclude_defaults=True), **more}
    columns = WITH_FACTS if end.facts else COLUMNS
    return "".join([to_line(row, format, columns) for row in rows]).encode()
