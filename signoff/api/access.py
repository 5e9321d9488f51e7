"""Who is calling, and what they may see."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from signoff.channels.desk import Desk
from signoff.channels.view import masked_copy
from signoff.client.direct import Direct
from signoff.errors import Forbidden, NotFound
from signoff.schemas.decision import Decision
from signoff.store import keys, tokens
from signoff.store.tokens import Kind, Token

_bearer = HTTPBearer(auto_error=False, description="From `signoff token create`.")


@dataclass(frozen=True)
class Caller:
    token: Token
    store: Direct
    desk: Desk
    secret: str = field(repr=False)

    def again(self) -> "Caller":
        """After a wait, during which the token may have been revoked."""
        return _caller(self.store, self.desk, self.secret)

    def must_be(self, kind: Kind) -> None:
        if self.token.kind != kind:
            raise Forbidden(f"this needs an {kind}'s token, and yours is an {self.token.kind}'s")

    def sees(self, decision: Decision) -> bool:
        if not self.token.covers(decision.policy):
            return False
        if self.token.kind == "agent":
            return decision.agent == self.token.name
        return self.desk.involves(decision, self.token.name)

    def find(self, decision_id: str) -> Decision:
        """Another's decision looks just like one that does not exist."""
        if self.sees(decision := self.store.get(decision_id)):
            return decision
        raise NotFound(f"no decision {decision_id!r}")

    def view(self, decision: Decision) -> Decision:
        return decision if self.token.kind == "agent" else masked_copy(decision)

    def candidates(self, status: str | None, before: str | None) -> Iterator[Decision]:
        """The smallest index that holds all that a listing could show, newest first."""
        if self.token.kind == "approver":
            index = keys.status(status) if status else keys.ALL
        elif status in ("proposing", "selecting", "reviewing", "waiting"):
            index = keys.open_for(self.token.name)
        else:
            index = keys.agent(self.token.name)
        return self.store.newest(index, before=before)


def _caller(store: Direct, desk: Desk, secret: str | None) -> Caller:
    if not secret or (token := tokens.find(store, secret)) is None:
        why = "the token is unknown or revoked" if secret else "send Authorization: Bearer TOKEN"
        raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})
    return Caller(token, store, desk, secret)


def _authenticate(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Caller:
    state = request.app.state
    return _caller(state.store, state.desk, given.credentials if given else None)


Calling = Annotated[Caller, Depends(_authenticate)]
