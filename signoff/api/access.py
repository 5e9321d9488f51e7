"""Who is calling, and what they may see."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import wraps
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from signoff.api.turns import LARGE, Line, ServerStore
from signoff.audit.search import Query
from signoff.channels.desk import Desk
from signoff.channels.view import masked_copy
from signoff.errors import Forbidden, NotFound
from signoff.schemas.decision import Decision
from signoff.store import keys, tokens
from signoff.store.tokens import Expired, Kind, Token

_TRUSTED_FOR = 0.25
"""Seconds. A call that was not held up is spared a second look at its token."""
_bearer = HTTPBearer(auto_error=False, description="From `signoff token create`.")


@dataclass(frozen=True)
class Caller:
    token: Token
    store: ServerStore
    desk: Desk
    line: Line
    secret: str = field(repr=False)
    checked_at: float = field(default_factory=time.monotonic)

    def again(self) -> "Caller":
        """After a wait, during which the token may have been revoked, or have expired."""
        return replace(self, token=_token(self.store, self.secret), checked_at=time.monotonic())

    def still(self) -> "Caller":
        """Before a write, since a caller can hold back a body until their token is no good."""
        held_up = time.monotonic() > self.checked_at + _TRUSTED_FOR
        return self.again() if held_up else self

    def must_be(self, *kinds: Kind) -> None:
        if self.token.kind not in kinds:
            needed = " or ".join(f"an {kind}'s" for kind in kinds)
            raise Forbidden(f"this needs {needed} token, and yours is an {self.token.kind}'s")

    def sees(self, decision: Decision) -> bool:
        if not self.token.covers(decision.policy):
            return False
        if self.token.kind == "agent":
            return decision.agent == self.token.name
        return self.token.kind == "auditor" or self.desk.involves(decision, self.token.name)

    def find(self, decision_id: str) -> Decision:
        """Another's decision looks just like one that does not exist."""
        if self.sees(decision := self.store.get(decision_id)):
            return decision
        raise NotFound(f"no decision {decision_id!r}")

    def view(self, decision: Decision) -> Decision:
        if self.token.kind != "agent":
            return masked_copy(decision)
        # They were fetched with the operator's credentials, for whatever the agent chose to name.
        return decision.model_copy(update={"lookups": {}}) if decision.lookups else decision

    def within(self, query: Query) -> Query:
        """Narrowed to about what they see, which saves reading the rest. `sees` still decides."""
        kind, name = self.token.kind, self.token.name
        query = replace(query, policies=self.token.policies)
        if kind == "agent" and query.agent not in (None, name):
            return replace(query, until=datetime.min.replace(tzinfo=UTC))  # Nothing.
        if kind == "agent":
            return replace(query, agent=name)
        return replace(query, asked=name) if kind == "approver" else query

    def index(self, status: str | None) -> str:
        """The smallest that holds all that a listing could show."""
        if self.token.kind != "agent":
            return keys.status(status) if status else keys.ALL
        if status in ("proposing", "selecting", "reviewing", "waiting"):
            return keys.open_for(self.token.name)
        return keys.agent(self.token.name)


def _token(store: ServerStore, secret: str) -> Token:
    why = "the token is unknown or revoked" if secret else "send Authorization: Bearer TOKEN"
    try:
        if secret and (token := tokens.find(store, secret)):
            return token
    except Expired as error:
        why = str(error)
    raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})


async def _authenticate(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Caller:
    state, secret = request.app.state, given.credentials if given else ""
    token = await run_in_threadpool(_token, state.store, secret)
    return Caller(token, state.store, state.desk, state.turns.line_of(token), secret)


Calling = Annotated[Caller, Depends(_authenticate)]


def in_turn(route: Callable[..., Response]) -> Callable[..., Awaitable[Response]]:
    """Run a route when its `caller` has a turn."""

    @wraps(route)
    async def waiting(caller: Caller, **given: Any) -> Response:
        large = len(given.get("body", b"")) > LARGE
        return await caller.line.run(lambda: route(caller.still(), **given), large=large)

    return waiting
