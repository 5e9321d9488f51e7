"""Who is signed in."""

import hmac
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Annotated, Any, Literal

from fastapi import Depends, Request, Response
from fastapi.concurrency import run_in_threadpool

from signoff.api.turns import LARGE, Line, ServerStore
from signoff.api.web import cookies
from signoff.channels.desk import Desk
from signoff.errors import Forbidden, Unavailable
from signoff.policies.names import spelling
from signoff.schemas.decision import Decision
from signoff.store import logins

Tone = Literal["good", "warning", "bad"]

READS = ("GET", "HEAD")
_MOST_FIELDS = 10_000


class SignedOut(Exception):
    """The request has no login, or one that has ended."""


@dataclass(frozen=True)
class Visitor:
    name: str
    vouched: frozenset[str]
    auditor: bool
    """Sees every decision. An operator is one too."""
    operator: bool
    login: logins.Login
    csrf: str = field(repr=False)
    store: ServerStore
    desk: Desk
    line: Line
    secret: str = field(repr=False)
    posted: int | None = None
    """How many bytes, if the request is one that may write."""

    def sees(self, decision: Decision) -> bool:
        return self.auditor or self.desk.involves(decision, self.name, self.vouched)

    def tell(self, text: str, tone: Tone = "good") -> None:
        """Leave a notice for the next page."""
        with suppress(Unavailable):  # What it tells of is done, and must not look as if it failed.
            logins.leave_notice(self.store, self.secret, (tone, text))

    def notices(self) -> list[tuple[Tone, str]]:
        """Each is given once."""
        with suppress(Unavailable):
            return [(tone, text) for tone, text in logins.take_notices(self.store, self.secret)]
        return []

    def again(self) -> "Visitor | None":
        """For a stream: as they are now, or None if the login has ended."""
        now = _as_they_are(self.desk, self.secret)
        return None if now is None else replace(self, **now)


def _as_they_are(desk: Desk, secret: str) -> dict[str, Any] | None:
    """The fields that a change to the configuration can alter, in the middle of a login."""
    if (login := logins.find(desk.store, secret)) is None:
        return None
    name = desk.name_for(login.subject, login.email) if login.subject else login.name
    standing = desk.standing(name, vouched := frozenset(login.vouched))
    rights = {"auditor": standing.auditor, "operator": standing.operator}
    return {"name": name, "vouched": vouched, "login": login, **rights}


async def signed_in(request: Request) -> Visitor:
    """Raises SignedOut."""
    state, secret = request.app.state, cookies.read(request, "login")
    if not secret or (now := await run_in_threadpool(_as_they_are, state.desk, secret)) is None:
        raise SignedOut
    return Visitor(
        **now,
        csrf=hmac.new(secret.encode(), b"csrf", "sha256").hexdigest(),
        store=state.store,
        desk=state.desk,
        line=state.turns.line_for("approver", spelling(now["name"])),
        secret=secret,
    )


async def _visitor(request: Request) -> Visitor:
    """Any method but GET must also show that it comes from one of our pages."""
    visitor = request.state.visitor = await signed_in(request)
    if request.method in READS:
        return visitor
    size = request.state.posted
    form = await request.form(max_files=0, max_fields=_MOST_FIELDS, max_part_size=size)
    if not hmac.compare_digest(
        str(form.get("csrf")).encode(errors="replace"), visitor.csrf.encode()
    ):
        raise Forbidden(
            "That form is not from this login, so nothing was done. "
            "Open the page again, and send it from there."
        )
    return replace(visitor, posted=size)


Visiting = Annotated[Visitor, Depends(_visitor)]


def in_turn(route: Callable[..., Response]) -> Callable[..., Awaitable[Response]]:
    """Run a route on a thread, when its `visitor` has a turn. One that may write runs only once."""

    @wraps(route)
    async def waiting(visitor: Visitor, **given: Any) -> Response:
        if visitor.posted is None:
            return await visitor.line.run(lambda: route(visitor, **given))

        def write() -> Response:
            if (still := visitor.again()) is None:  # The login may have been ended as they waited.
                raise SignedOut
            return route(still, **given)

        return await visitor.line.run(write, large=visitor.posted > LARGE, once=True)

    return waiting
