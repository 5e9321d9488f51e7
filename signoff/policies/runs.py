"""A run's history, as rules see it in `earlier`. Each driver keeps it in its own way."""

from collections.abc import Iterable
from typing import Any

from signoff.policies.known import Known
from signoff.schemas.decision import Decision
from signoff.schemas.defaults import as_run

MAX_DECISIONS = 1000
MAX_BYTES = 2_000_000
TOO_LONG = (
    f"the run is too long: the limit is {MAX_DECISIONS:,} earlier decisions, "
    f"and {MAX_BYTES // 10**6} MB for their actions"
)


def entry_for(decision: Decision) -> dict[str, Any]:
    """One with no action yet has a nameless one, so that it breaks no rule that reads a name."""
    request = decision.request
    shown: dict[str, Any] = {"name": "", "persona": None, "arguments": {}}
    if action := decision.action or request.action:
        action = action if request._came_alone else as_run(request.space, action)
        shown = {"name": action.name, "persona": action.persona, "arguments": action.arguments}
    return {
        "action": shown,
        "status": decision.status.value,
        "execution": decision.execution,
        "created_at": decision.created_at,
    }


def with_run(known: Known, run: str | None, others: Iterable[dict[str, Any]] | None) -> Known:
    """`others` are the entries of the run's other decisions, or None if it is too large."""
    if run is None:
        return known.lacking(("earlier",), "the request names no run")
    if others is None or len(entries := list(others)) > MAX_DECISIONS:
        return known.lacking(("earlier",), TOO_LONG)
    return known.having(earlier=sorted(entries, key=lambda entry: entry["created_at"]))
