"""A decision's audit trail as people read it. Details stay out, and with them shadow results."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from signoff.channels import words
from signoff.policies.masking import Mask
from signoff.schemas.decision import SYSTEM, Decision, Event

_TITLES = {
    "override": "Approved as an override",
    "timeout": "Approved by the time-out",
    "posted": "Posted in Slack",
    "undelivered": "Not delivered to Slack",
    "rechecked": "Judged again",
    "refused": "Not taken",
    "late": "Delivered late",
}
_CHANNELS = {
    "web": "on the web",
    "slack": "in Slack",
    "terminal": "in a terminal",
    "http": "by API",
    "grant": "by a grant",
}


@dataclass(frozen=True)
class Moment:
    at: datetime
    title: str
    who: str
    """With the channel. Empty for what Signoff did."""
    text: str
    together: bool
    """Whether it is part of one answer to several decisions."""
    times: int = 1


def timeline_of(decision: Decision, events: Iterable[Event]) -> list[Moment]:
    """Oldest first. What happened several times running is told once."""
    mask = Mask.of(decision)
    found: list[Moment] = []
    for event in events:
        moment = _moment(event, mask)
        if found and replace(found[-1], at=moment.at, times=1) == moment:
            moment = replace(moment, times=found.pop().times + 1)
        found.append(moment)
    return found


def _moment(event: Event, mask: Mask) -> Moment:
    """Its reason was masked as it was written, but a recheck may have added names since."""
    who = "" if event.actor == SYSTEM and not event.via else words.prose(event.actor)
    said = event.details.get("reason")
    text = f"{event.reason}: {said}" if said and isinstance(said, str) else event.reason
    return Moment(
        at=event.at,
        title=_TITLES.get(event.kind, event.kind.capitalize()),
        who=f"{who} {_CHANNELS.get(event.via or '', '')}".strip(),
        text=words.prose(mask.notice(text)),
        together=bool(event.details.get("together")),
    )
