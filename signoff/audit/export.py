"""Writes trails out, one event a line. Each decision's last line also holds its `End`."""

import hashlib
import hmac
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple, Self

from pydantic import AwareDatetime, ConfigDict

from signoff.audit.formats import Format, Row, to_line
from signoff.audit.trails import inspect
from signoff.schemas.record import Chain, Record
from signoff.schemas.values import encode_sorted
from signoff.store.history import Filter, Stored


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
    digest: str = ""
    signature: str = ""

    def stamped(self, decision_id: str, key: str | None) -> Self:
        body = self.model_dump(exclude_defaults=True, exclude={"digest", "signature"})
        digest = hashlib.sha256(encode_sorted([decision_id, body])).hexdigest()
        # The prefix keeps a signature from ever serving as a seal.
        signed = f"export:{digest}".encode()
        signature = hmac.new(key.encode(), signed, "sha256").hexdigest() if key else ""
        return self.model_copy(update={"digest": digest, "signature": signature})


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
) -> Iterator[Piece]:
    """`continuing` says that these go on the end of a file, and so are not its start."""
    follows, first, filters = wanted.after or "", not continuing, filters_of(wanted)
    for stored, following in pairwise(chain(found, [None])):
        assert stored is not None
        events, fault = inspect(stored)
        record = stored.record if isinstance(stored.record, Record) else None
        end = End(
            **(record.chain.model_dump(exclude={"wants_seal"}) if record else {}),
            read_at=stored.at,
            follows=follows,
            first=first,
            last=following is None,
            filters=filters,
            fault=fault or "",
        ).stamped(stored.id, key)
        names = {"decision": stored.id}
        if record:
            names |= {"policy": record.decision.policy, "agent": record.decision.agent}
        # The names lead each line, and a forged event cannot replace them or pose as the end.
        rows: list[Row] = [names | event | names for event in events] or [dict(names)]
        if fault:
            rows = [{name: row[name] for name in row if name != "end"} for row in rows]
        rows[-1]["end"] = end.model_dump(exclude_defaults=True)
        data = "".join([to_line(row, format) for row in rows]).encode()
        yield Piece(stored.id, data, len(events), bool(record and not record.decision.ended), end)
        follows, first = stored.id, False
