"""Slack takes about a post a second in a channel, some hundreds a minute in all, and 50 updates a
minute. A 429 may be for any of these, so it shuts the whole method."""

from signoff.store.keys import digest
from signoff.store.rate_limits import RateLimit, Window

_REDRAW_SECONDS = 1.5
_AGENTS_SHARE = (2, 5.0)
"""Redraws of one agent's bursts, and in how many seconds. It leaves 8 of 20 updates to others."""


class Pacing:
    def __init__(self, pace: float) -> None:
        self._pace = pace
        self.ids: dict[str, str] = {}
        """Of the channels that policies name, as Slack's replies give them."""

    def post(self, channel: str, addressed: str) -> RateLimit:
        """A name and an id may be one channel, so a call counts under each that is known."""
        spellings = (channel, self.ids.get(channel), addressed)
        limits = {f"post:{one}": (1, 1.05) for one in spellings if one} | {"post": (100, 20)}
        return RateLimit(name=f"post:{channel}", windows=self._windows(limits), gate="post")

    def update(self, *, answered: bool) -> RateLimit:
        """The others leave room in the same window, so that no backlog makes a person wait."""
        name, calls = ("answered", 25) if answered else ("update", 20)
        return RateLimit(name=name, windows=self._windows({"update": (calls, 30.5)}), gate="update")

    def redraw(self, burst_id: str, agent: str, *, answered: bool) -> RateLimit:
        """A burst's changes collect in a line of their own, at any pace, and go in one update."""
        name, limit = f"burst:{burst_id}", self.update(answered=answered)
        own = Window(name=name, calls=1, seconds=_REDRAW_SECONDS)
        share = () if answered else self._windows({f"bursts:{digest(agent)}": _AGENTS_SHARE})
        return RateLimit(name=name, windows=(*limit.windows, own, *share), gate=limit.gate)

    def _windows(self, limits: dict[str, tuple[int, float]]) -> tuple[Window, ...]:
        return tuple(
            Window(name=n, calls=c, seconds=s / self._pace) for n, (c, s) in limits.items()
        )
