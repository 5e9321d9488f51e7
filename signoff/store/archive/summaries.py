"""What reports add up: a small row for each decision, whose meaning is in `report.stories`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Connection,
    Row,
    Select,
    Table,
    Text,
    cast,
    delete,
    except_,
    func,
    literal_column,
    null,
    select,
    text,
)

from signoff.schemas.values import encode
from signoff.store import keys
from signoff.store.archive.tables import Id, decisions, metadata, plain

TOKENS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_written_tokens")

# It repeats what filters need, since to join the wide rows of `decisions` would read them all.
summaries = Table(
    "summaries",
    metadata,
    Column("id", Id, primary_key=True),
    Column("alone", Boolean, nullable=False),  # It is never added to others.
    Column("policy", Id, nullable=False),
    Column("status", Id, nullable=False),
    Column("agent", Id, nullable=False),
    Column("at", BigInteger, nullable=False),
    *(Column(name, BigInteger, nullable=False) for name in TOKENS),
    Column("waits", Text, nullable=False),
    Column("case_action", BigInteger),
    Column("case_run", BigInteger),
    Column("story", Id, nullable=False),
    sqlite_with_rowid=False,
)
_c = summaries.c
_INSERT_ALL = text(
    "INSERT INTO summaries "
    "SELECT * FROM json_populate_recordset(CAST(NULL AS summaries), CAST(:rows AS json))"
)


def keep(connection: Connection, ids: Sequence[str], rows: Sequence[dict[str, Any]]) -> None:
    """Replace these decisions' rows. One that has none is read whole."""
    forget(connection, ids)
    if connection.dialect.name == "postgresql":  # One statement costs much less than one a row.
        connection.execute(_INSERT_ALL, {"rows": encode(rows).decode()})
    elif rows:
        connection.execute(summaries.insert(), rows)


def forget(connection: Connection, ids: Sequence[str]) -> None:
    """Called in the transaction that removes these decisions, before their rows go."""
    connection.execute(delete(summaries).where(_c.id.in_(ids)))


@dataclass(frozen=True)
class Page:
    """The archived decisions with ids beyond `after`, up to and with `last`."""

    after: str
    last: str
    policy: str | None
    agent: str | None
    status: str | None
    without: Sequence[str] = ()

    def nth(self, connection: Connection, number: int) -> str | None:
        """The id at that place, whatever the filters."""
        ids = select(decisions.c.id).where(*self._span(decisions)).order_by(decisions.c.id)
        found: str | None = connection.scalar(ids.offset(number - 1).limit(1))
        return found

    def start(self, connection: Connection) -> int | None:
        """When the oldest was submitted."""
        times = select(_c.at).where(*self._span(summaries)).order_by(_c.id)
        found: int | None = connection.scalar(times.limit(1))
        return found

    def lacking(self, connection: Connection) -> list[str]:
        """Those that have no row, of any policy and status."""
        ids = [select(table.c.id).where(*self._span(table)) for table in (decisions, summaries)]
        counts = (one.with_only_columns(func.count(), maintain_column_froms=True) for one in ids)
        archived, summed = connection.execute(select(*(n.scalar_subquery() for n in counts))).one()
        if archived == summed:
            return []
        if self.agent:
            ids[0] = ids[0].where(decisions.c.agent_digest == keys.digest(self.agent))
        return list(connection.scalars(except_(*ids)))

    def singly(self, connection: Connection, *, only_alone: bool) -> Sequence[Row[Any]]:
        """In the columns of a Summary."""
        tokens = (_c[name] for name in TOKENS)
        rows = self._select(_c.id, _c.story, _c.agent, _c.at, _c.at, literal_column("1"), *tokens)
        rows = rows.add_columns(_c.waits, _c.case_action, _c.case_run).order_by(_c.id)
        return connection.execute(rows.where(_c.alone) if only_alone else rows).all()

    def grouped(self, connection: Connection, offset: int) -> Sequence[Row[Any]]:
        """Those that are not alone, by story, agent and day, `offset` seconds east of UTC."""
        tokens = (cast(func.sum(_c[name]), BigInteger) for name in TOKENS)
        times = (func.min(_c.at), func.max(_c.at))
        rows = self._select(func.min(_c.id), _c.story, _c.agent, *times, func.count(), *tokens)
        rows = rows.add_columns(literal_column("''"), null(), null()).where(~_c.alone)
        day = (_c.at + offset) // 86_400
        return connection.execute(rows.group_by(day, _c.agent, _c.story)).all()

    def _span(self, table: Table) -> tuple[ColumnElement[bool], ...]:
        return table.c.id > self.after, table.c.id <= self.last

    def _select(self, *columns: Any) -> Select[Any]:
        wanted = {"policy": self.policy, "agent": self.agent, "status": self.status}
        same = (_c[name] == plain(value) for name, value in wanted.items() if value is not None)
        rows = select(*columns).where(*self._span(summaries), *same)
        return rows.where(_c.id.not_in(self.without)) if self.without else rows
