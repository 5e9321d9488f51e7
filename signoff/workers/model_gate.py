"""What stands between a job and the model: the cap on calls a minute, and the hold after a 429."""

from datetime import datetime, timedelta

from signoff.errors import LlmError
from signoff.schemas.decision import Decision, Selection
from signoff.schemas.record import Job, Record
from signoff.store import keys
from signoff.store.decisions import Write
from signoff.store.jobs import Ticket
from signoff.store.rate_limits import RateLimit, Window, join_line
from signoff.workers.leases import Leases, Loaded

_NAME = "model"
_SINCE = keys.rate_limit(_NAME, "since")
_HOLD_UNLESS_TOLD = 2.0
_FORGET_AFTER = 30


class ModelGate:
    def __init__(self, leases: Leases, calls_per_minute: int | None) -> None:
        self._leases = leases
        self._cap = calls_per_minute or 0
        self._spare = self._cap // 10

    def take(self, ticket: Ticket, loaded: Loaded) -> Record | None:
        """Lease the job if the model may be called now, or else put it in line."""
        hopeful = not self._cap  # Then the save itself checks the gate, at no cost.

        def attempt(record: Record, job: Job, now: datetime) -> Write | None:
            nonlocal hopeful
            if job.state != "sent":
                return None
            limit, guards = self._limit(record.decision.agent), []
            if hopeful:
                guards, hopeful = [limit.unhindered], False
            elif not self._enter(limit, record, job):
                return join_line(record, job, now, limit=limit)
            leased = job.model_copy(update={"state": "leased", "at": now + self._leases.lease})
            return Write(record.with_job(ticket.lane, leased), guards=guards)

        saved = self._leases.change(ticket, attempt, loaded)
        return saved if saved and saved.step and saved.step.state == "leased" else None

    def heard(self, leased: Record, error: LlmError | None, patience: timedelta) -> datetime | None:
        """Note how a call went. After a 429, return since when no call has got through."""
        store = self._leases.store
        if not (error and error.rate_limited and error.retryable):
            if leased.decision.selection != Selection() or (leased.step and leased.step.released):
                store.call("DEL", _SINCE)
            return None
        hold = _HOLD_UNLESS_TOLD if error.retry_after is None else max(0.25, error.retry_after)
        if hold > patience.total_seconds():  # Each decision had better fail than wait that out.
            return None
        self._leases.rate_limits.shut(self._limit(leased.decision.agent), hold)
        *_, since = store.batch(
            ("SET", _SINCE, store.now().isoformat(), "NX"),
            ("EXPIRE", _SINCE, round(hold) + _FORGET_AFTER),
            ("GET", _SINCE),
            atomic=True,
        )
        return datetime.fromisoformat(since.decode())

    def _limit(self, agent: str) -> RateLimit:
        windows = [_minute(_NAME, self._cap - self._spare)] if self._cap else []
        if self._spare:  # This one only counts the agent's calls.
            windows.append(_minute(keys.digest(_NAME, agent), self._cap))
        return RateLimit(name=_NAME, windows=tuple(windows))

    def _enter(self, limit: RateLimit, record: Record, job: Job) -> bool:
        """A backlog would spend a minute's calls at once, so a tenth is kept for quiet agents."""
        enter = self._leases.rate_limits.enter
        if enter(limit, record, job):
            return True
        if not self._spare:
            return False
        own = _minute(keys.digest(_NAME, record.decision.agent), self._spare + 2)
        windows = (_minute(_NAME, self._cap), _minute(f"{_NAME}:spare", self._spare), own)
        return enter(RateLimit(name=f"{_NAME}:spare", windows=windows, gate=_NAME), record, job)


def held_since(decision: Decision, since: datetime | None) -> Decision:
    """Time spent held back counts towards `retry_for`, as if its own calls had been refused."""
    notes = decision.selection or Selection()
    if since is None or notes.failing_since:
        return decision
    notes = notes.model_copy(update={"failing_since": max(since, decision.created_at)})
    return decision.model_copy(update={"selection": notes})


def _minute(name: str, calls: int) -> Window:
    return Window(name=name, calls=calls, seconds=60)
