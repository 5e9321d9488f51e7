"""The archive: copies go in by the batch, and every failure becomes one clear error."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Connection, Engine, delete, select, update
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from signoff.errors import Unavailable
from signoff.policies.runs import entry_for
from signoff.schemas.record import Record
from signoff.schemas.values import dumps
from signoff.store import keys
from signoff.store.archive import engines, schema, search, summaries
from signoff.store.archive.tables import decisions, identity, insert, plain
from signoff.store.stored import Stored, stored_outlets

Index = Callable[[Connection, Sequence[Stored]], None]


class Archive:
    def __init__(self, url: str) -> None:
        where = engines.parse(url)
        self.address = engines.address(where)
        self._engine = engines.engine_for(where)
        self._migrated = False

    @property
    def engine(self) -> Engine:
        """With its tables up to date. `reading` and `writing` also make its errors clear."""
        if not self._migrated:
            with self._translating():
                with self._engine.connect() as connection:
                    current = schema.is_current(connection, self.address)
                if not current:
                    with self._engine.execution_options(writes=True).begin() as connection:
                        schema.migrate(connection, self.address)
            self._migrated = True
        return self._engine

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Raises Unavailable if the database is down, or is not the one that Redis relies on."""
        with self._translating(), self.engine.connect() as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction, and only one at a time among all processes."""
        with self._translating(), self.engine.execution_options(writes=True).begin() as connection:
            connection.execute(update(identity).values(writes=identity.c.writes + 1))
            yield connection

    def put(self, batch: Sequence[Stored], indexes: Sequence[Index] = ()) -> None:
        """Copy ended decisions, and pass those that are new or have changed to each index."""
        with self.writing() as connection:
            columns = (decisions.c.id, decisions.c.version, decisions.c.nonce)
            there = select(*columns).where(decisions.c.id.in_([one.id for one in batch]))
            held = {row.id: row for row in connection.execute(there)}
            changed = [one for one in batch if _replaces(one, held.get(one.id))]
            if changed:
                new = insert(connection, decisions)
                upsert = new.on_conflict_do_update(index_elements=["id"], set_=dict(new.excluded))
                connection.execute(upsert, [_row(one) for one in changed])
                for index in indexes:
                    index(connection, changed)

    def remove(self, ids: Sequence[str]) -> None:
        with self.writing() as connection:
            search.forget(connection, ids)
            summaries.forget(connection, ids)
            connection.execute(delete(decisions).where(decisions.c.id.in_(ids)))

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, OSError) as error:
            # Only the first line: PostgreSQL's details can quote a row.
            cause = str(error.orig if isinstance(error, DBAPIError) else error).partition("\n")[0]
            raise Unavailable(
                f"cannot use the database at {self.address}; start it, or check "
                f"SIGNOFF_DATABASE_URL ({cause[:200]})"
            ) from None


def _replaces(one: Stored, held: Any) -> bool:
    """A failover that loses a write uses its version again, and then Redis has the last word."""
    assert isinstance(record := one.record, Record)
    if held is None or record.version > held.version:
        return True
    return bool(record.version == held.version and record.nonce != held.nonce)


def _row(one: Stored) -> dict[str, Any]:
    assert isinstance(record := one.record, Record)
    decision, request = record.decision, record.decision.request
    return {
        "id": one.id,
        "policy": plain(request.policy),
        "agent": plain(request.agent),
        "agent_digest": keys.agent(request.agent).rpartition(":")[2],
        "status": decision.status.value,
        "created_at": decision.created_at,
        "ended_at": decision.ended_at,
        "claimed": decision.claim is not None,
        "version": record.version,
        "nonce": record.nonce,
        "run_digest": request.run and keys.digest(request.agent, request.run),
        "run_entry": request.run and dumps(entry_for(decision)),
        "outlets": stored_outlets(record).decode() if record.outlets else None,
        "record": (one.raw or record.stored()).decode(),
        "trail": b"\n".join(one.events).decode(),
    }
