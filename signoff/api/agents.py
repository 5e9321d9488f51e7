"""The routes for agents. Those that only read also serve approvers and auditors."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from signoff.api.access import Caller, Calling, in_turn
from signoff.api.bodies import Body, json_of, reply, takes
from signoff.api.errors import documented
from signoff.api.listing import Cursor, Limit, Lister, Listing, Page, Searching
from signoff.api.turns import LARGE
from signoff.audit import search
from signoff.errors import Forbidden
from signoff.logs import log
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Decision, Status
from signoff.schemas.request import Request, admit, read
from signoff.store.rechecks import Pending, Wait

_LONGEST_WAIT = 60


def _logged(event: str, decision: Decision) -> Decision:
    log.info(event, decision=decision.id, round=decision.round, status=decision.status.value)
    return decision


async def _once_ended(caller: Caller, decision_id: str, seconds: float) -> Response:
    """While it waits, it holds no thread, no connection to Redis, and not the decision."""
    loop, woken = asyncio.get_running_loop(), asyncio.Event()
    deadline, waited = loop.time() + seconds, False

    def look(last: bool) -> Response | None:
        decision = (caller.again() if waited else caller).find(decision_id)
        return reply(caller.view(decision)) if last or decision.ended else None

    with caller.store.watch(decision_id, partial(loop.call_soon_threadsafe, woken.set)):
        while not (response := await caller.line.run(partial(look, loop.time() >= deadline))):
            with suppress(TimeoutError):
                await asyncio.wait_for(woken.wait(), deadline - loop.time())
            woken.clear()
            waited = True
    return response


def routes(max_open: int, max_stored: int | None) -> APIRouter:
    router = APIRouter(prefix="/v1/decisions", tags=["agents"])
    post = partial(router.post, response_model=Decision)

    @post("", responses=documented(409, 413, 429), openapi_extra=takes(Request))
    @in_turn
    def submit(caller: Calling, body: Body) -> Response:
        """Submit a request. The token, not the body, says which agent is asking."""
        caller.must_be("agent")
        data = json_of(body)
        request = admit({**data, "agent": caller.token.name} if isinstance(data, dict) else data)
        if not caller.token.covers(request.policy):
            allowed = ", ".join(caller.token.policies)
            raise Forbidden(f"policy: this token is not for {request.policy!r}, but for {allowed}")
        decision = caller.store.submit(request, max_open=max_open, max_stored=max_stored)
        return reply(caller.view(_logged("submitted", decision)))

    @router.get("", response_model=Page, responses=documented())
    async def list_decisions(
        caller: Lister,
        status: Status | None = None,
        execution: Literal["unclaimed", "unknown", "succeeded", "failed"] | None = None,
        limit: Limit = 50,
        cursor: Cursor = None,
    ) -> Response:
        """List decisions, newest first. Pass `next` as `cursor` until it is null.

        A page may be short, or empty, and still have a `next`. The execution `unclaimed` is of
        those that were approved and never claimed.
        """
        if execution == "unclaimed":
            query = search.Query(status=status, unclaimed=True)
            return await Searching(caller, query, limit, cursor).response()

        def wanted(decision: Decision) -> bool:
            return status in (None, decision.status) and execution in (None, decision.execution)

        return await Listing(caller, caller.index(status), wanted, limit, cursor).response()

    @router.get("/{id}", response_model=Decision, responses=documented(404))
    async def get(
        caller: Calling, id: str, wait: Annotated[float, Query(ge=0, allow_inf_nan=False)] = 0
    ) -> Response:
        """Get a decision. With `wait`: once it ends, or after so many seconds, 60 at most."""
        if not wait:
            return await caller.line.run(lambda: reply(caller.view(caller.find(id))))
        return await _once_ended(caller, id, min(wait, _LONGEST_WAIT))

    @post("/{id}/cancel", responses=documented(404))
    @in_turn
    def cancel(caller: Calling, id: str) -> Response:
        """Cancel an open decision. One that has ended is returned as it is."""
        caller.must_be("agent")
        cancelled = caller.store.cancel(caller.find(id).id)
        return reply(caller.view(_logged("cancel asked", cancelled)))

    @post("/{id}/claim", responses=documented(404, 409, 413), openapi_extra=takes(ClaimBody))
    async def claim(caller: Calling, id: str, body: Body) -> Response:
        """Take the one right to run the approved action. Run it only after a 200."""
        caller.must_be("agent")
        wait = Wait(caller.store)

        def attempt() -> Response:
            decision_id, asked = caller.still().find(id).id, read(ClaimBody, json_of(body))
            claimed = caller.store.try_claim(decision_id, asked, wait)
            return reply(caller.view(_logged("claimed", claimed)))

        while True:  # While a worker judges it again, it holds no thread.
            with suppress(Pending):
                return await caller.line.run(attempt, large=len(body) > LARGE)
            await asyncio.sleep(wait.pause())

    @post("/{id}/outcome", responses=documented(404, 409, 413), openapi_extra=takes(OutcomeBody))
    @in_turn
    def outcome(caller: Calling, id: str, body: Body) -> Response:
        """Record how a claimed action went. An approver may settle one that is unknown."""
        caller.must_be("agent", "approver")
        decision_id, told = caller.find(id).id, read(OutcomeBody, json_of(body))
        settled = caller.store.outcome(decision_id, told, caller.token.name)
        return reply(caller.view(_logged("outcome recorded", settled)))

    return router
