"""What the agent asked earlier in a decision's run, as far as one person may see that."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from signoff.channels import words
from signoff.channels.summary import Pair, line_of
from signoff.schemas.decision import Decision, Status
from signoff.store import runs
from signoff.store.batches import batches
from signoff.store.decisions import Store

_MOST_SHOWN = 20
_MOST_READ = 200
_MOST_BATCHES = 3  # Of about a megabyte each.
_LONGEST_RUN = 100_000


@dataclass(frozen=True)
class Step:
    id: str | None
    """None if its page is not theirs to open."""
    at: datetime
    status: Status
    action: str
    arguments: tuple[Pair, ...]
    execution: str


@dataclass(frozen=True)
class Earlier:
    steps: list[Step | None]
    """The latest, oldest first. None stands for one that this person may not see."""
    older: bool = False
    """Whether the run goes back further than was read."""


def earlier_than(decision: Decision, store: Store, sees: Callable[[Decision], bool]) -> Earlier:
    if not decision.request.run:
        return Earlier([])
    ids = [one for one in runs.oldest(store, decision, _LONGEST_RUN) if one < decision.id][::-1]
    steps: list[Step | None] = []
    unread = len(ids)
    for batch in islice(batches(store, ids[:_MOST_READ]) if ids else (), _MOST_BATCHES):
        unread -= len(batch)
        for one in store.readable(batch):
            if len(steps) == _MOST_SHOWN:
                return Earlier(steps[::-1], older=True)
            if sees(one):
                steps.append(_step(one, one.id, line_of(one)))
            elif one.policy == decision.policy and _asked_nobody(one):
                steps.append(_step(one, None, line_of(one, also_masked_as=decision)))
            else:
                steps.append(None)
    return Earlier(steps[::-1], older=unread > 0)


def _asked_nobody(decision: Decision) -> bool:
    """One that is still open may yet be put to another role, and one that was modified has been."""
    return decision.ended and not (decision.requirements or decision.changes or decision.repeats)


def _step(decision: Decision, id: str | None, arguments: tuple[Pair, ...]) -> Step:
    action = decision.action if decision.fingerprint else None
    return Step(
        id=id,
        at=decision.created_at,
        status=decision.status,
        action=words.title(action) if action else "No action",
        arguments=arguments,
        execution=words.withdrawal(decision) or decision.execution or "",
    )
