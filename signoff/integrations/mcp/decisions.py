"""The decisions that calls wait for. Equal calls share one, until it is used or withdrawn."""

import asyncio
import hashlib
import time
import uuid
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from signoff.errors import Unavailable
from signoff.integrations._adapter import Call, Gate, Permit, Refused
from signoff.integrations.mcp.messages import Json
from signoff.logs import log
from signoff.schemas.values import canonical, encode, same

Spawn = Callable[[Coroutine[Any, Any, Any]], asyncio.Task[Any]]

_LEAST_WAIT = 0.5  # Time for rules to answer, however much of the hold a slow server has used.
_QUICK = 0.05  # Rules mostly answer within this, and waiting on the same thread costs least.
_OVERTIME = 5.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0


def overtime(until: float) -> asyncio.Timeout:
    """A limit just past the hold, for a server or a Signoff that has stopped answering."""
    return asyncio.timeout(max(until - time.monotonic(), 0) + _OVERTIME)


def digest(*parts: object) -> bytes:
    """Equal for equal JSON, whatever the order of its keys or the spelling of its numbers."""
    return hashlib.sha256(encode(canonical(parts))).digest()


@dataclass
class _Shared:
    asked: asyncio.Task[Permit]
    calls: int = 0
    """How many wait for it now. With none, nothing watches it, so nothing can run."""


class Decisions:
    def __init__(self, gate: Gate, spawn: Spawn) -> None:
        self._gate, self._spawn = gate, spawn
        self._run = f"mcp-{uuid.uuid4().hex}"
        self._shared: dict[bytes, _Shared] = {}

    async def permit(
        self, name: str, arguments: Json, find: Callable[[], Awaitable[Json]], until: float
    ) -> Permit:
        """The claimed approval of this call, or Refused. `find` gives the tool as it is now."""
        key, tool = digest(name, arguments), await find()
        while True:
            shared = self._shared.get(key) or self._ask(key, self._call(name, arguments, tool))
            permit = await self._wait(key, shared, until)
            decision = permit.decision
            routine = not decision.decided_by and decision.tier in (1, 2)
            if self._take(key, shared) or not decision.approved:
                break
            if not routine:  # Rules can simply decide again. A person has said "once".
                raise Refused(
                    f"The call did not run: an identical call has just used its approval "
                    f"({decision.id}). See that call's result, and do not repeat it."
                )
        if decision.approved:
            now = tool if routine else await find()
            if not same(now.get("inputSchema"), permit.call.schema):
                raise Refused.because("the server changed this tool meanwhile; make the call again")
        return await permit.__aenter__()

    def withdraw_all(self) -> None:
        for key, shared in list(self._shared.items()):
            self._withdraw(key, shared)

    def _call(self, name: str, arguments: Json, tool: Json) -> Call:
        about = tool.get("description") or tool.get("title")
        description = about if isinstance(about, str) else ""
        return Call(
            (), name, arguments, description, tool.get("inputSchema"), self._run, parsed=False
        )

    def _ask(self, key: bytes, call: Call) -> _Shared:
        async def ask() -> Permit:
            try:
                return await asyncio.to_thread(self._gate.ask, call, _QUICK)
            except Exception:
                self._take(key, shared)  # Its callers may have left, and a repeat must try again.
                raise

        shared = self._shared[key] = _Shared(self._spawn(ask()))
        return shared

    async def _wait(self, key: bytes, shared: _Shared, until: float) -> Permit:
        """A permit of this call's own, for a decision that has ended."""
        shared.calls += 1
        try:
            async with overtime(until):
                permit = await asyncio.shield(shared.asked)
                permit = await self._gate.wait(permit, max(until - time.monotonic(), _LEAST_WAIT))
        except TimeoutError:
            raise Refused.because("Signoff did not answer in time; make the call again") from None
        except asyncio.CancelledError:
            if shared.calls == 1:
                self._withdraw(key, shared)
            raise
        except Exception as error:
            if not _outage(error):  # After one, a repeat finds the decision again.
                self._withdraw(key, shared)
            raise
        finally:
            shared.calls -= 1
        if not permit.decision.ended:
            log.info("call still waiting", decision=permit.decision.id)
            what = "waiting for approval" if permit.decision.tier else "being decided"
            raise Refused(
                f"Nothing ran: this call is still {what} (decision {permit.decision.id}), and "
                "will not run by itself. Repeat it with the same arguments to go on waiting."
            )
        return permit

    def _take(self, key: bytes, shared: _Shared) -> bool:
        """Whether this caller is the one that takes it. From now on, an equal call asks anew."""
        return self._shared.get(key) is shared and self._shared.pop(key) is shared

    def _withdraw(self, key: bytes, shared: _Shared) -> None:
        if self._take(key, shared):
            self._spawn(self._withdraw_when_up(shared.asked))

    async def _withdraw_when_up(self, asked: Awaitable[Permit]) -> None:
        """It sits out an outage, or a person would be left with a question that nobody asks."""
        with suppress(Refused):
            permit, pause = await asked, _FIRST_PAUSE
            while True:
                try:
                    return await asyncio.to_thread(self._gate.withdraw, permit)
                except Refused as error:
                    if not _outage(error):
                        raise
                await asyncio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)


def _outage(error: Exception) -> bool:
    return isinstance(error.__context__, Unavailable)
