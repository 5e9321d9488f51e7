"""One approval, one execution: ask, wait, claim, report. Every guarded call takes these steps.

They keep nothing between them, so any process that has a decision's id can take the next one.
Only the standard library is imported here, and its slow parts only where they are used, so that a
short-lived hook can start quickly.
"""

import math
import os
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from signoff.errors import SignoffError, Unavailable

if TYPE_CHECKING:
    import asyncio

    from signoff.schemas.decision import Decision

T = TypeVar("T")

_PATIENCE = 60.0
_RETRY_FOR = 5.0
_RETRY_EVERY = 0.5


class Backend(Protocol):
    """A way to reach Signoff. Any object will do for a decision if it has `id`, `ended`,
    `approved`, `action`, `status`, `reason` and `instead`."""

    def submit(self, request: Any) -> "Decision": ...
    def get(self, decision_id: str) -> "Decision": ...
    def cancel(self, decision_id: str) -> "Decision": ...
    def claim(self, decision_id: str, body: Any) -> "Decision": ...
    def outcome(self, decision_id: str, body: Any) -> "Decision": ...
    def poll(self, decision_id: str, seconds: float) -> "Decision": ...
    async def poll_async(self, decision_id: str, seconds: float) -> "Decision": ...
    def close(self) -> None: ...


class NotApproved(SignoffError):
    """The call did not run. `decision` says how it ended, and the message is fit for a model."""

    def __init__(self, decision: "Decision") -> None:
        instead = f"\nDo this instead: {decision.instead}" if decision.instead else ""
        super().__init__(f"The call did not run ({decision.status}): {decision.reason}{instead}")
        self.decision = decision

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.decision,)


@dataclass(frozen=True)
class Steps:
    """Bodies are sent as plain data, unless the backend wants them read into something else."""

    backend: Backend
    claim_body: Callable[[dict[str, Any]], Any] = dict
    outcome_body: Callable[[dict[str, Any]], Any] = dict

    def ask(self, request: Any) -> "Decision":
        return self.backend.submit(request)

    def wait(self, decision: "Decision | str", timeout: float | None) -> "Decision":
        """The decision once it has ended, or as it is after so many seconds."""
        decision, vigil = self._found(decision), _Vigil(timeout)
        while not decision.ended and vigil.left:
            try:
                decision = vigil.heard(self.backend.poll(decision.id, vigil.next_poll))
            except Unavailable as error:
                time.sleep(vigil.endure(error))
        return decision

    def claim(self, decision: "Decision | str", snapshot: object = None) -> Any:
        """The approved action, which only this caller may run. Raises NotApproved or Conflict."""
        if not (decision := self._found(decision)).approved:
            raise NotApproved(decision)
        body = {"action": decision.action, "snapshot": snapshot, "key": os.urandom(16).hex()}
        _insisting(partial(self.backend.claim, decision.id, self.claim_body(body)))
        return decision.action

    def report(self, decision_id: str, failure: str | None, caveat: str = "") -> None:
        """It has run, so a report that fails must not look like a call that failed."""
        body = self.outcome_body({"success": failure is None, "detail": failure or caveat})
        try:
            _insisting(partial(self.backend.outcome, decision_id, body))
        except SignoffError as error:
            import logging

            details = {"decision": decision_id, "error": str(error)}
            logging.getLogger("signoff").warning("outcome not recorded", extra=details)

    def decide(self, request: Any, timeout: float | None) -> "Decision":
        """Ask and wait. What nobody waits for any more is withdrawn, so that nobody is asked."""
        decision = self.ask(request)
        try:
            decision = self.wait(decision, timeout)
        finally:
            decision = self._withdrawn(decision)
        return decision

    async def wait_async(self, decision: "Decision", timeout: float | None) -> "Decision":
        import asyncio

        vigil = _Vigil(timeout)
        while not decision.ended and vigil.left:
            try:
                decision = vigil.heard(await self.backend.poll_async(decision.id, vigil.next_poll))
            except Unavailable as error:
                await asyncio.sleep(vigil.endure(error))
        return decision

    async def decide_async(self, request: Any, timeout: float | None) -> "Decision":
        decision = await _undoable(partial(self.ask, request), self._withdrawn)
        try:
            decision = await self.wait_async(decision, timeout)
        finally:
            if not decision.ended:
                decision = await _to_the_end(self._withdrawn, decision)
        return decision

    def _found(self, decision: "Decision | str") -> "Decision":
        return self.backend.get(decision) if isinstance(decision, str) else decision

    def _withdrawn(self, decision: "Decision") -> "Decision":
        with suppress(Unavailable):
            return decision if decision.ended else self.backend.cancel(decision.id)
        return decision


@dataclass
class Execution:
    """Claims as it is entered and reports as it is left, by `with` or `async with`."""

    steps: Steps
    decision: "Decision"
    snapshot: object = None
    action: Any = None
    failure: str | None = None
    """Set it if the call failed without raising."""

    def __enter__(self) -> Self:
        self.action = self.steps.claim(self.decision, self.snapshot)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        """After an interrupt, nobody knows how far the call got, so nothing is reported."""
        if error is None or issubclass(error, Exception) or self.failure:
            # By its type alone: its message may hold anything, and would end up in Slack.
            self.steps.report(self.decision.id, self.failure or getattr(error, "__name__", None))

    async def __aenter__(self) -> Self:
        unused = partial(self.steps.report, self.decision.id, "it was cancelled before it ran")
        return await _undoable(self.__enter__, lambda _: unused())

    async def __aexit__(self, error: type[BaseException] | None, *_: object) -> None:
        await _to_the_end(self.__exit__, error)

    async def end_async(self, failure: str | None) -> None:
        await _to_the_end(self.steps.report, self.decision.id, failure)


class _Vigil:
    """How a wait sits out an outage."""

    def __init__(self, timeout: float | None) -> None:
        self._deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        self._down_since: float | None = None

    @property
    def left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    @property
    def next_poll(self) -> float:
        """After a failure it returns at once, which shows that the outage is over."""
        return 0 if self._down_since else self.left

    def heard(self, decision: T) -> T:
        self._down_since = None
        return decision

    def endure(self, error: Unavailable) -> float:
        """How long to pause before the next try, unless it is time to give up."""
        self._down_since = self._down_since or time.monotonic()
        if not self.left or time.monotonic() - self._down_since >= _PATIENCE:
            raise error
        return min(self.left, _RETRY_EVERY)


def _insisting(call: Callable[[], T]) -> T:
    """For calls that are safe to repeat when their reply was lost."""
    vigil = _Vigil(_RETRY_FOR)
    while True:
        try:
            return call()
        except Unavailable as error:
            time.sleep(vigil.endure(error))


def _to_the_end(call: Callable[..., T], *args: object) -> "asyncio.Future[T]":
    """In a thread that goes on if the task is cancelled, which anyio does at every `await`."""
    import asyncio

    work = partial(copy_context().run, call, *args)
    return asyncio.shield(asyncio.get_running_loop().run_in_executor(None, work))


async def _undoable(call: Callable[[], T], undo: Callable[[T], object]) -> T:
    """A thread cannot be cancelled, so if its task is, let it finish and then take that back."""
    import asyncio
    from concurrent.futures import Future

    made: Future[T] = Future()

    def make() -> None:
        try:
            made.set_result(call())
        except BaseException as error:
            made.set_exception(error)

    try:
        await _to_the_end(make)
    except asyncio.CancelledError:
        await _to_the_end(lambda: made.exception() or undo(made.result()))
        raise
    return made.result()
