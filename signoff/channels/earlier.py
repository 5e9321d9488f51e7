"""What the agent asked earlier in a decision's run, as far as one person may see that."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from signoff.channels import words
from signoff.channels.view import brief
from signoff.schemas.decision import Decision, Status
from signoff.store import runs
from signoff.store.batches import batches
from signoff.store.decisions import Store

_MOST_SHOWN = 20
_MOST_READ = 200
_MOST_BATCHES = 3  # Of about a megabyte each.
_LONGEST_RUN = 100_000
_LONGEST_BRIEF = 200


@dataclass(frozen=True)
class Step:
    id: str
    at: datetime
    status: Status
    action: str
    brief: str
    """The start of its arguments, masked as its own policy says."""
    execution: str


@dataclass(frozen=True)
class Earlier:
    steps: list[Step]
    """The latest, oldest first."""
    withheld: bool = False
    """Whether there are others that this person may not see."""
    older: bool = False
    """Whether the run goes back further than was read."""


def earlier_than(decision: Decision, store: Store, sees: Callable[[Decision], bool]) -> Earlier:
    if not decision.request.run:
        return Earlier([])
    ids = [one for one in runs.oldest(store, decision, _LONGEST_RUN) if one < decision.id][::-1]
    steps: list[Step] = []
    withheld, unread = False, len(ids)
    for batch in islice(batches(store, ids[:_MOST_READ]) if ids else (), _MOST_BATCHES):
        unread -= len(batch)
        for one in store.readable(batch):
            if not sees(one):
                withheld = True
            elif len(steps) == _MOST_SHOWN:
                return Earlier(steps[::-1], withheld, older=True)
            else:
                steps.append(_step(one))
    return Earlier(steps[::-1], withheld, older=unread > 0)


def _step(decision: Decision) -> Step:
    action = decision.action if decision.fingerprint else None
    line = brief(decision, action, decision.request.space) if action else ""
    return Step(
        id=decision.id,
        at=decision.created_at,
        status=decision.status,
        action=words.title(action) if action else "No action",
        brief=line if len(line) <= _LONGEST_BRIEF else line[: _LONGEST_BRIEF - 1] + "…",
        execution=words.withdrawal(decision) or decision.execution or "",
    )
