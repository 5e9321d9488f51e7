"""The routes for agents. Those that only read also serve approvers."""

from functools import partial
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query, Response
from fastapi.concurrency import run_in_threadpool

from signoff.api.access import Calling
from signoff.api.bodies import json_of, read_body, reply, takes
from signoff.api.errors import documented
from signoff.errors import Forbidden
from signoff.logs import log
from signoff.schemas.base import Model
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Decision, Status
from signoff.schemas.request import Request, admit, read

_LONGEST_WAIT = 60
_MOST_SCANNED = 1000

Body = Annotated[bytes, Depends(read_body)]
"""After `Calling` in each route, so that no stranger's body is read."""


class Page(Model):
    decisions: tuple[Decision, ...]
    next: str | None


def _logged(event: str, decision: Decision) -> Decision:
    log.info(event, decision=decision.id, round=decision.round, status=decision.status.value)
    return decision


def routes(max_open: int, max_stored: int | None) -> APIRouter:
    router = APIRouter(prefix="/v1/decisions", tags=["agents"])
    post = partial(router.post, response_model=Decision)

    @post("", responses=documented(409, 413, 429), openapi_extra=takes(Request))
    def submit(caller: Calling, body: Body) -> Response:
        """Submit a request. The token, not the body, says which agent is asking."""
        caller.must_be("agent")
        data = json_of(body)
        request = admit({**data, "agent": caller.token.name} if isinstance(data, dict) else data)
        if not caller.token.covers(request.policy):
            allowed = ", ".join(caller.token.policies)
            raise Forbidden(f"policy: this token is not for {request.policy!r}, but for {allowed}")
        decision = caller.store.submit(request, max_open=max_open, max_stored=max_stored)
        return reply(_logged("submitted", decision))

    @router.get("", response_model=Page, responses=documented())
    def list_decisions(
        caller: Calling,
        status: Status | None = None,
        execution: Literal["unknown", "succeeded", "failed"] | None = None,
        limit: Annotated[int, Query(ge=1, le=200)] = 50,
        cursor: Annotated[str | None, Query(pattern="^d[0-9a-f]{19}$")] = None,
    ) -> Response:
        """List decisions, newest first. Pass `next` as `cursor` until it is null.

        A page may be short, or empty, and still have a `next`.
        """
        candidates = caller.candidates(status, cursor)
        found, last = [], None
        for decision in islice(candidates, _MOST_SCANNED):
            last = decision.id
            wanted = status in (None, decision.status) and execution in (None, decision.execution)
            if wanted and caller.sees(decision):
                found.append(caller.view(decision))
            if len(found) == limit:
                break
        more = next(candidates, None) is not None
        return reply(Page(decisions=tuple(found), next=last if more else None))

    @router.get("/{id}", response_model=Decision, responses=documented(404))
    async def get(
        caller: Calling, id: str, wait: Annotated[float, Query(ge=0, allow_inf_nan=False)] = 0
    ) -> Response:
        """Get a decision. With `wait`: once it ends, or after so many seconds, 60 at most."""
        decision = await run_in_threadpool(caller.find, id)
        if wait and not decision.ended:
            await caller.store.poll_async(id, min(wait, _LONGEST_WAIT))
            decision = await run_in_threadpool(lambda: caller.again().find(id))
        return reply(caller.view(decision))

    @post("/{id}/cancel", responses=documented(404))
    def cancel(caller: Calling, id: str) -> Response:
        """Cancel an open decision. One that has ended is returned as it is."""
        caller.must_be("agent")
        return reply(_logged("cancel asked", caller.store.cancel(caller.find(id).id)))

    @post("/{id}/claim", responses=documented(404, 409, 413), openapi_extra=takes(ClaimBody))
    def claim(caller: Calling, id: str, body: Body) -> Response:
        """Take the one right to run the approved action. Run it only after a 200."""
        caller.must_be("agent")
        claimed = caller.store.claim(caller.find(id).id, read(ClaimBody, json_of(body)))
        return reply(_logged("claimed", claimed))

    @post("/{id}/outcome", responses=documented(404, 409, 413), openapi_extra=takes(OutcomeBody))
    def outcome(caller: Calling, id: str, body: Body) -> Response:
        """Record how a claimed action went. An approver may settle one that is unknown."""
        decision_id, told = caller.find(id).id, read(OutcomeBody, json_of(body))
        settled = caller.store.outcome(decision_id, told, caller.token.name)
        return reply(caller.view(_logged("outcome recorded", settled)))

    return router
