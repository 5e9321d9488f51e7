"""Who is signed in."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from typing import Annotated, Any, Literal

from fastapi import Depends, Request, Response

from signoff.api.turns import Line, ServerStore
from signoff.channels.desk import Desk
from signoff.schemas.decision import Decision

Tone = Literal["good", "warning", "bad"]


@dataclass(frozen=True)
class Visitor:
    name: str
    vouched: frozenset[str]
    auditor: bool
    """Sees every decision. An operator is one too."""
    operator: bool
    csrf: str
    store: ServerStore
    desk: Desk
    line: Line

    def sees(self, decision: Decision) -> bool:
        return self.auditor or self.desk.involves(decision, self.name, self.vouched)

    def tell(self, text: str, tone: Tone = "good") -> None:
        """Leave a notice for the next page."""
        raise NotImplementedError

    def notices(self) -> list[tuple[Tone, str]]:
        """Each is given once."""
        raise NotImplementedError

    def again(self) -> "Visitor | None":
        """For a stream: as they are now, or None if the login has ended."""
        raise NotImplementedError


async def _visitor(request: Request) -> Visitor:
    """Any method but GET must also show that it comes from one of our pages."""
    raise NotImplementedError


Visiting = Annotated[Visitor, Depends(_visitor)]


def in_turn(route: Callable[..., Response]) -> Callable[..., Awaitable[Response]]:
    """Run a route on a thread, when its `visitor` has a turn."""

    @wraps(route)
    async def waiting(visitor: Visitor, **given: Any) -> Response:
        return await visitor.line.run(lambda: route(visitor, **given))

    return waiting
