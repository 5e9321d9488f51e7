"""Spares a worker that runs two steps in a row from loading the record that it has just saved."""

import math
import threading
import time
from datetime import UTC, datetime, timedelta

from signoff.schemas.record import Record
from signoff.store.decisions import Store
from signoff.store.messages import message_id
from signoff.workers.leases import Loaded

_CARRY_TIME_FOR = 1.0


class Handover:
    """A record is reused only for the very message that was saved with it, and only once.

    That is as good as a slow load: if the record has changed since, the next save finds that out.
    """

    def __init__(self, store: Store, most: int) -> None:
        self._store = store
        self._most = most
        self._kept: dict[str, Record] = {}
        self._lock = threading.Lock()
        self._heard = (datetime.fromtimestamp(0, UTC), -math.inf)

    def keep(self, saved: Record) -> None:
        if (job := saved.step) and job.state == "sent" and job.ticket == saved.version:
            with self._lock:
                self._kept[message_id(saved.decision.id, job)] = saved
                if len(self._kept) > self._most:  # Most likely another worker took the oldest.
                    del self._kept[next(iter(self._kept))]

    def load(self, decision_id: str, message: str) -> Loaded:
        """The record, and Redis's time as of the latest real load, carried forward."""
        with self._lock:
            kept = self._kept.pop(message, None)
        then, heard_at = self._heard
        if kept and kept.step and (age := time.monotonic() - heard_at) < _CARRY_TIME_FOR:
            return kept, max(then + timedelta(seconds=age), kept.step.at)
        record, now = self._store.load(decision_id)
        self._heard = (now, time.monotonic())
        return record, now
