"""Goes through the decisions that someone may see, newest first, for a limited time."""

import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from typing import Any, Literal

from signoff.api.web.visitors import Visitor
from signoff.audit.search import Query, search
from signoff.machine.edges import id_prefix
from signoff.schemas.decision import Decision
from signoff.schemas.evaluation import Evaluation, Requirements
from signoff.schemas.values import decode
from signoff.store import keys
from signoff.store.decisions import Store

PERIODS = {"1": "Last 24 hours", "7": "Last 7 days", "30": "Last 30 days", "all": "All time"}
Days = Literal["1", "7", "30", "all"]

_STRETCH, _PATIENCE = 5000, 2.0
"""The clock is read after so many decisions in Redis, and the search stops after these seconds."""


def since(store: Store, days: Days) -> datetime | None:
    return None if days == "all" else store.now() - timedelta(days=int(days))


def back_by(store: Store, count: int, start: datetime | None, before: str = "") -> datetime | None:
    """The moment since which Redis has so many decisions. None if it has no more since `start`."""
    span = (f"({before}" if before else "+", f"({id_prefix(start)}" if start else "-")
    found = store.call("ZREVRANGEBYLEX", keys.ALL, *span, "LIMIT", count - 1, 2)
    if len(found) < 2:
        return None
    return datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(found[0][1:14], 16))


def _may_see(visitor: Visitor, required: bytes) -> bool:
    try:
        requirements = Requirements.model_validate(decode(required))
    except ValueError:  # Only reading all of it can tell.
        return True
    only: dict[str, Any] = {"evaluation": Evaluation(tier=3, reason="", requirements=requirements)}
    return visitor.sees(Decision.model_construct(**only))


class Seen:
    """`page` is about how many will be taken."""

    def __init__(self, visitor: Visitor, query: Query, *, before: str = "", page: int) -> None:
        if not visitor.auditor:
            may_see = lru_cache(256)(partial(_may_see, visitor))
            query = replace(query, asked=visitor.name, vouched=visitor.vouched, may_see=may_see)
        self._visitor, self._query, self._before, self._page = visitor, query, before, page
        self.stopped_at: datetime | None = None
        """Set if the time ran out. Every decision since then has been given."""

    def __iter__(self) -> Iterator[Decision]:
        # A stretch is counted in all decisions, so where one ends tells nothing of what matched.
        store, before, until = self._visitor.store, self._before, time.monotonic() + _PATIENCE
        while True:
            edge = back_by(store, _STRETCH, self._query.since, before)
            query = replace(self._query, since=edge or self._query.since)
            found = search(store, query, before=before or None, page=self._page)
            yield from filter(self._visitor.sees, found)
            if edge is None or time.monotonic() > until:
                self.stopped_at = edge
                return
            before = id_prefix(edge)
