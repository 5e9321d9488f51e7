"""The archive: copies go in by the batch, and every failure becomes one clear error."""

import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Connection,
    Engine,
    delete,
    exists,
    func,
    literal,
    select,
    update,
)
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from signoff.machine.edges import id_prefix
from signoff.policies.runs import entry_for
from signoff.schemas.record import Record
from signoff.schemas.values import dumps
from signoff.store import keys, runs
from signoff.store.archive import engines, schema, search, summaries
from signoff.store.archive.access import Copy, DatabaseDown, WrongDatabase
from signoff.store.archive.tables import decisions, identity, insert, plain, removals
from signoff.store.connection import Connection as Redis
from signoff.store.stored import Stored, stored_outlets

Index = Callable[[Connection, Sequence[Stored]], None]

_ANSWERS_WITHIN = 4
_WAITS_FOR_A_TRY = 0.25
_IDENTITY = select(identity, exists(select(decisions.c.id)).label("filled"))
_REMOVALS_LAST = 7 * 86400 * 10**6
_column = decisions.c
_LEFT = (_column.id, _column.head, _column.key_digest, _column.run_digest)
"""What Redis needs in order to forget a decision."""


class Receipt(NamedTuple):
    name: str
    writes: int
    """How many batches have been put."""
    follows: int
    """How many had been before this one."""
    refused: Collection[str] = ()
    """Ids whose copy is later than what was offered, and does not continue it."""


class Span(NamedTuple):
    """The ids between two others. `policy` and `status` are names, and `agent` is a digest."""

    after: str = ""
    before: str | None = None
    policy: str | None = None
    agent: str | None = None
    status: str | None = None
    run: str | None = None

    def where(self) -> list[ColumnElement[bool]]:
        equal = {
            _column.policy: self.policy and plain(self.policy),
            _column.agent_digest: self.agent,
            _column.status: self.status and str(self.status),
            _column.run_digest: self.run,
        }
        return [
            *([_column.id > plain(self.after)] if self.after else []),
            *([_column.id < plain(self.before)] if self.before else []),
            *(column == value for column, value in equal.items() if value),
        ]


class Archive:
    def __init__(self, url: str, redis: Redis | None = None) -> None:
        """Given `redis`, every use first checks that this is the database which that relies on."""
        where = engines.parse(url)
        self.address = engines.address(where)
        self.failed_at = -math.inf
        """When it last could not be used, on the monotonic clock."""
        self._engine = engines.engine_for(where)
        self._redis = redis
        self._migrated = False
        self._trying = threading.Lock()

    @property
    def engine(self) -> Engine:
        """With its tables up to date. `reading` and `writing` also make its errors clear."""
        if not self._migrated:
            with self._translating():
                with engines.patience(_ANSWERS_WITHIN), self._engine.connect() as connection:
                    current = schema.is_current(connection, self.address)
                if not current:
                    with self._engine.execution_options(writes=True).begin() as connection:
                        schema.migrate(connection, self.address)
            self._migrated = True
        return self._engine

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Raises Unavailable if the database is down, or is not the one that Redis relies on."""
        with ExitStack() as stack:
            with self._one_at_a_time_if_failing():
                connection, _ = stack.enter_context(self._opened(self.engine))
            yield connection

    @contextmanager
    def _one_at_a_time_if_failing(self) -> Iterator[None]:
        """Or those who wait for it would take all the server's threads from new decisions."""
        with ExitStack() as stack:
            if self.failed_at > -math.inf:
                if not self._trying.acquire(timeout=_WAITS_FOR_A_TRY):
                    raise DatabaseDown(f"the database at {self.address} does not answer")
                stack.callback(self._trying.release)
            yield

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, and only one at a time among all processes."""
        with self._opened(self.engine.execution_options(writes=True)) as (connection, _):
            if connection.dialect.name == "postgresql":  # Or a frozen worker would stop all others.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            connection.execute(update(identity).values(writes=identity.c.writes))
            if not schema.is_current(connection, self.address):  # Another may have migrated it.
                raise WrongDatabase(f"the database at {self.address} has gone back a schema")
            yield connection
            connection.commit()

    def receipt(self) -> Receipt:
        with self._opened(self.engine) as (_, found):
            return Receipt(found.name, found.writes, found.writes)

    def as_it_is(self) -> tuple[Receipt, bool]:
        """Whatever Redis relies on, and whether it has any decisions. It is named if need be."""
        with self._translating(), self.engine.execution_options(writes=True).begin() as connection:
            if not connection.execute(_IDENTITY).first():
                writes = connection.scalar(select(func.max(_column.written))) or 0
                named = {"name": secrets.token_hex(8), "writes": writes}
                connection.execute(insert(connection, identity), named)
            found = connection.execute(_IDENTITY).one()
            return Receipt(found.name, found.writes, found.writes), found.filled

    def put(self, batch: Sequence[Stored], indexes: Sequence[Index] = ()) -> Receipt:
        """Copy ended decisions, and pass those that are new or have changed to each index."""
        with self.writing() as connection:
            name, before = connection.execute(select(identity)).one()
            there = select(_column.id, _column.version, _column.nonce, _column.ended_at)
            rows = connection.execute(there.where(_column.id.in_([one.id for one in batch])))
            held = {row.id: (row.version, row.nonce, row.ended_at) for row in rows}
            changed, refused = [], []
            for one in batch:
                record, (version, nonce, ended) = _record(one), held.get(one.id, (-1, "", None))
                # Either of the first two means that Redis was restored from a backup.
                if ended not in (None, record.decision.ended_at):
                    refused.append(one.id)
                elif record.version < version:
                    trail = connection.scalar(select(_column.trail).where(_column.id == one.id))
                    if str(trail).encode().split(b"\n")[: len(one.events)] != one.events:
                        refused.append(one.id)
                elif (record.version, record.nonce) != (version, nonce):
                    changed.append(one)  # A failover that loses a write uses its version again.
            if changed:
                connection.execute(update(identity).values(writes=before + 1))
                new = insert(connection, decisions)
                upsert = new.on_conflict_do_update(index_elements=["id"], set_=dict(new.excluded))
                connection.execute(upsert, [_row(one, before + 1) for one in changed])
                for index in indexes:
                    index(connection, changed)
        return Receipt(name, before + bool(changed), before, refused)

    def remove(self, ids: Sequence[str], at: int) -> None:
        with self.writing() as connection:
            noted = select(literal(at, BigInteger), *_LEFT).where(_column.id.in_(ids))
            connection.execute(removals.insert().from_select(list(removals.c), noted))
            connection.execute(delete(removals).where(removals.c.at < at - _REMOVALS_LAST))
            search.forget(connection, ids)
            summaries.forget(connection, ids)
            connection.execute(delete(decisions).where(_column.id.in_(ids)))

    def get(self, ids: Sequence[str], *, events: bool = False) -> dict[str, Copy]:
        columns = [_column.id, _column.record, _column.outlets, *[_column.trail] * events]
        return {
            name: Copy(
                record.encode(),
                outlets and outlets.encode(),
                trail[0].encode().split(b"\n") if trail and trail[0] else [],
            )
            for name, record, outlets, *trail in self._all(
                select(*columns).where(_column.id.in_(ids))
            )
        }

    def sizes(self, ids: Sequence[str], *, events: bool = False) -> dict[str, int]:
        size = _column.size + _column.trail_size if events else _column.size
        wanted = _column.id.in_([plain(name) for name in ids])
        return dict(self._all(select(_column.id, size).where(wanted)))

    def ids(self, most: int, *, newest: bool = False, **span: Any) -> list[str]:
        """Takes the fields of `Span`."""
        found = select(_column.id).where(*Span(**span).where()).limit(most)
        return [row.id for row in self._all(found.order_by(_column.id.desc() if newest else "id"))]

    def count(self, **span: Any) -> int:
        counted = select(func.count()).select_from(decisions).where(*Span(**span).where())
        return int(self._all(counted)[0][0])

    def run(self, digest: str, most: int, most_bytes: int) -> dict[str, bytes] | None:
        """Each decision's entry in a run, or None if there are more than that."""
        members = select(_column.id, _column.run_entry).where(_column.run_digest == digest)
        some = members.limit(most + 1).subquery()
        with self.reading() as connection:
            sums = select(func.count(), func.sum(func.length(some.c.run_entry)))
            count, length = connection.execute(sums).one()
            if count > most or (length or 0) > most_bytes:
                return None
            return {name: entry.encode() for name, entry in connection.execute(members)}

    def runs_within(self, digests: Collection[str], ids: Sequence[str]) -> set[str]:
        """Those of the runs that have no decisions but these."""
        others = select(_column.id).where(_column.id.not_in(ids)).limit(1)
        with self.reading() as connection:
            return {
                digest
                for digest in digests
                if not connection.scalar(others.where(_column.run_digest == digest))
            }

    def ended_by(self, edge: datetime, after: str, most: int) -> Sequence[Any]:
        """A decision begins before it ends, so the order of ids bounds the search."""
        span = Span(after, id_prefix(edge)).where()
        found = select(*_LEFT).where(*span, _column.ended_at <= edge)
        return self._all(found.order_by(_column.id).limit(most))

    def removed_after(self, heard: int, about: int) -> Sequence[Any]:
        """The next few whole batches that retention removed, but for any that were put again."""
        at = removals.c.at
        later = select(removals).where(at > heard, ~exists().where(_column.id == removals.c.id))
        with self.reading() as connection:
            rows = connection.execute(later.order_by(at).limit(about)).all()
            return rows and connection.execute(later.where(at <= rows[-1].at).order_by(at)).all()

    def written(self, decision_id: str) -> int:
        """The batch that last put it, or 0 if it is not here."""
        with self.reading() as connection:
            return connection.scalar(select(_column.written).where(_column.id == decision_id)) or 0

    def written_after(self, done: int, about: int, last: int) -> tuple[Sequence[Any], int]:
        """The rows of the next few batches, up to the `last`, and the batch that they end with."""
        later = select(_column.written).where(_column.written > done).order_by(_column.written)
        with self.reading() as connection:
            last = min(last, connection.scalar(later.offset(about).limit(1)) or last)
            found = select(_column.id, _column.key_digest, _column.run_digest)
            rows = connection.execute(found.where(_column.written.between(done + 1, last)))
            return rows.all(), last

    def close(self) -> None:
        self._engine.dispose()

    def _all(self, query: Any) -> Sequence[Any]:
        with self.reading() as connection:
            return connection.execute(query).all()

    @contextmanager
    def _opened(self, engine: Engine) -> Iterator[tuple[Connection, Any]]:
        # Redis first: it hears of a batch only once that is committed.
        name, writes, held = self._relied_on()
        with self._translating(), ExitStack() as stack:
            with engines.patience(_ANSWERS_WITHIN):
                connection = stack.enter_context(engine.connect())
                found = connection.execute(_IDENTITY).first()
            if found and name not in (None, found.name.encode()):
                raise self._wrong("is not the one that decisions were archived in")
            if not found or (held and not found.filled and self._should_hold_some(connection)):
                raise self._wrong("has been emptied")
            if found.writes < writes:
                raise self._wrong("lacks the decisions archived last, as an old backup would")
            self.failed_at = -math.inf
            yield connection, found

    def _relied_on(self) -> tuple[bytes | None, int, int]:
        if self._redis is None:
            return None, 0, 0
        name, writes, held = self._redis.call("HMGET", keys.ARCHIVE, "name", "writes", "held")
        return name, int(writes or 0), int(held or 0)

    def _should_hold_some(self, connection: Connection) -> bool:
        """Retention may have taken the last just now, or before Redis went back in time."""
        assert self._redis is not None
        held, heard = self._redis.call("HMGET", keys.ARCHIVE, "held", "expired")
        unheard = select(exists().where(removals.c.at > int(heard or 0)))
        return bool(int(held or 0)) and not connection.scalar(unheard)

    def _wrong(self, fault: str) -> WrongDatabase:
        return WrongDatabase(
            f"the database at {self.address} {fault}; check SIGNOFF_DATABASE_URL, restore the "
            "database, or give up what it lacks with `signoff archive accept`"
        )

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            # Its tables may have gone, so the next use looks at them again.
            self.failed_at, self._migrated = time.monotonic(), False
            # Only the first line: PostgreSQL's details can quote a row.
            cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
            raise DatabaseDown(
                f"cannot use the database at {self.address}; start it, or check "
                f"SIGNOFF_DATABASE_URL ({cause[:200]})"
            ) from None


def _record(one: Stored) -> Record:
    assert isinstance(one.record, Record)
    return one.record


def _row(one: Stored, written: int) -> dict[str, Any]:
    record = _record(one)
    decision, request = record.decision, record.decision.request
    raw, trail = one.raw or record.stored(), b"\n".join(one.events)
    return {
        "id": one.id,
        "policy": plain(request.policy),
        "agent": plain(request.agent),
        "agent_digest": keys.agent(request.agent).removeprefix(keys.AGENT),
        "status": decision.status.value,
        "created_at": decision.created_at,
        "ended_at": decision.ended_at,
        "claimed": decision.claim is not None,
        "version": record.version,
        "nonce": record.nonce,
        "written": written,
        "size": len(raw),
        "trail_size": len(trail),
        "head": plain(record.chain.head),
        "key_digest": request.key and keys.digest(request.agent, request.key),
        "run_digest": runs.digest_of(decision),
        "run_entry": request.run and dumps(entry_for(decision)),
        "outlets": stored_outlets(record).decode() if record.outlets else None,
        "record": raw.decode(),
        "trail": trail.decode(),
    }
