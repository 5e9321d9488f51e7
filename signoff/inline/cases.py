"""One decision in process, with the lookups and the run that it is judged by."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import Self

from signoff.inline.history import history_of
from signoff.machine import steps
from signoff.machine.edges import Edge, Transition, move
from signoff.machine.events import Reason
from signoff.machine.recheck import recheck
from signoff.policies.known import Known, in_process
from signoff.policies.lookups import changed, kept, look_up
from signoff.policies.policy import Policy
from signoff.policies.privacy import in_context
from signoff.policies.runs import entry_for, with_run
from signoff.schemas.actions import Action
from signoff.schemas.decision import Decision, Status
from signoff.schemas.values import plain

WATCHERS: ContextVar[tuple[list["Case"], ...]] = ContextVar("watchers", default=())


def now() -> datetime:
    return datetime.now(UTC)


@contextmanager
def approvals() -> Iterator[list["Case"]]:
    """Collects those given within, however deep, that a run or a lookup bears on."""
    found: list[Case] = []
    token = WATCHERS.set((*WATCHERS.get(), found))
    try:
        yield found
    finally:
        WATCHERS.reset(token)


def with_inner_lookups(asking: Decision) -> Decision:
    """For its approver, who also reads what the policies inside looked up for this very action."""
    assert asking.action is not None
    cases = (case for watcher in WATCHERS.get() for case in watcher if case.approves(asking.action))
    inner = {name: one for case in cases for name, one in case.decision.lookups.items()}
    return asking.model_copy(update={"lookups": inner | asking.lookups}) if inner else asking


class Case:
    """It enters its run when it is first judged, so that those who race are judged in turn."""

    def __init__(self, decision: Decision, policy: Policy) -> None:
        self.decision = decision
        self._reads_run = bool(policy._readers_of_earlier[True])
        self._known = in_process()
        self._run = None
        if self._reads_run and (name := decision.request.run):
            self._history = history_of(policy)  # Before `in_context` copies it.
            self._run = self._history.open(decision.agent, name)
        self._writes = self._moves = 0
        self._started = self._overruled = False
        self.policy = in_context(policy)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._run:
            if not self.decision.ended:  # Something raised, and it must not seem to wait for ever.
                self._write(status="failed")
            self._history.close(self._run)
        if (self._run or self.decision.lookups) and self.decision.approved:
            for watcher in WATCHERS.get():
                watcher.append(self)

    def take(self, done: Transition) -> None:
        if done.decision is not self.decision:
            self.decision = done.decision
            if self._run and (self._writes or self.decision.ended):
                self._write()

    def review(self) -> None:
        if not (self._reads_run or self.policy.lookups):
            self.take(steps.approve(self.decision, self.policy, now(), known=self._known))
            return
        with self._knowing() as known:
            self.decision = steps.approve(self.decision, self.policy, now(), known=known).decision
            self._write()

    def settle(self, waiting: Decision, answer: Callable[[Decision], Transition]) -> None:
        """Take an answer that approves. There is no claim here, so it is rechecked now."""
        with self._held():
            if not self._in_doubt():
                self.take(answer(waiting))
                return
        with self._knowing() as known:
            again = recheck(waiting, self.policy, now(), known, new_policy=False)
            fresh = kept(self.policy, waiting, known)
            if again.decision.ended:
                self.take(again)
            elif again.refusal:
                self.take(move(waiting, now(), Edge.FAIL, _untold(again.refusal)))
            elif stale := tuple(changed(waiting, fresh, known)):
                self.take(move(waiting, now(), Edge.FAIL, _changed(stale), stale=stale))
            else:
                self.take(answer(again.decision))

    def approves(self, action: Action) -> bool:
        own = self.decision.action
        return self._stands and own is not None and own.same_as(action)

    def objection(self) -> Reason | None:
        """Why its approval no longer holds, now that another policy has taken its time over it."""
        if not self._stands or not self._in_doubt():
            return None
        assert self.decision.ended_at is not None
        # Nothing is claimed in process, so no approval is too old to be rechecked.
        within = now() - self.decision.ended_at + timedelta(days=1)
        terms = self.decision.terms.model_copy(update={"claim_within": within})
        with self._knowing() as known:
            live = self.decision.model_copy(update={"terms": terms})
            again = recheck(live, self.policy, now(), known, new_policy=False)
            why = _untold(again.refusal) if again.refusal else None
            if again.decision.stale:
                why = _changed(again.decision.stale)
            elif again.decision.revoked:
                why = Reason("its approval no longer holds", again.decision.revoked)
            if why:  # Before the lock goes, or two could each be refused for the other.
                self.overrule(Status.FAILED)
        return why

    def overrule(self, ending: Status | None) -> None:
        """An outer policy ended it otherwise or, with None, has put an edit in its place."""
        if self._started or not self._stands:
            return
        self._overruled = True
        if ending:
            self._write(status=ending.value)
        elif self._run:
            self._run.write(self.decision.id, None)

    @contextmanager
    def executing(self) -> Iterator[None]:
        """After an interrupt nobody knows how far the tool got, so that stays unknown."""
        self._started = True
        self._write(execution="unknown")
        try:
            yield
        except Exception:
            self._write(execution="failed")
            raise
        self._write(execution="succeeded")

    @property
    def _stands(self) -> bool:
        return self.decision.approved and not self._overruled

    def _in_doubt(self) -> bool:
        if any(one.critical for one in self.decision.lookups.values()):
            return True
        action, run = self.decision.action, self._run
        if run is None or action is None or run.version - self._writes == self._moves:
            return False
        return self.policy._reads_earlier(action.name, shadows=False)

    def _held(self) -> AbstractContextManager[object]:
        return self._run.lock if self._run else nullcontext()

    @contextmanager
    def _knowing(self) -> Iterator[Known]:
        """The run stands still within. Lookups come before that, unless they read it themselves."""
        action, known = self.decision.action, self._known
        assert action is not None
        if not (run_first := self._reads_run and self.policy._looks_up_by_earlier):
            known = self._look_up(action, known)
        with self._held():
            if self._run is None:
                known = with_run(known, None, None)
            elif run_first or self.policy._reads_earlier(action.name):
                known = self._run.seen_by(self.decision.id, known)
                self._moves = self._run.version - self._writes
            yield self._look_up(action, known) if run_first else known

    def _look_up(self, action: Action, known: Known) -> Known:
        request = self.decision.request
        return look_up(self.policy, request, action, now(), known) if self.policy.lookups else known

    def _write(self, **instead: str) -> None:
        if self._run:
            entry = entry_for(self.decision) | instead
            entry["action"] = plain(entry["action"])  # The caller may change the one that it gets.
            self._run.write(self.decision.id, entry)
            self._writes += 1


def _untold(problem: str) -> Reason:
    return Reason("it could not be judged again after the wait", problem)


def _changed(paths: tuple[str, ...]) -> Reason:
    return Reason("critical values changed during the wait, so ask again", ", ".join(paths))
