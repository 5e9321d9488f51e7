"""Sums up decisions as they are archived."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from signoff.report.rounds import tell
from signoff.report.stories import summary_of
from signoff.store.stored import Stored, Unreadable

if TYPE_CHECKING:
    from sqlalchemy import Connection

_MOST_TOKENS = 2**40  # So that no sum overflows.


def index(connection: "Connection", batch: Sequence[Stored]) -> None:
    """Called in the transaction that copies them, and again for one that has changed."""
    from signoff.store.archive import summaries

    summaries.keep(connection, [one.id for one in batch], list(_rows(batch)))


def _rows(batch: Sequence[Stored]) -> Iterator[dict[str, Any]]:
    """None for a decision that the columns cannot hold exactly, which is then read whole."""
    from signoff.store.archive.summaries import TOKENS
    from signoff.store.archive.tables import plain

    for stored in batch:
        if isinstance(stored.record, Unreadable):
            continue
        with suppress(Unreadable):
            decision = stored.record.decision
            telling = tell(decision, stored.events)
            story, summary = telling.story, summary_of(decision, telling)
            tokens = {name: getattr(summary, name) for name in TOKENS}
            fit = all(type(n) is int and 0 <= n < _MOST_TOKENS for n in tokens.values())
            if fit and plain(names := story.policy + summary.agent) == names:
                yield {
                    "id": stored.id,
                    # Answers count in their order, and these others may need their records.
                    "alone": bool(story.asking or story.blocked or story.revoked),
                    "policy": story.policy,
                    "status": decision.status.value,
                    "agent": summary.agent,
                    "at": summary.first_at,
                    **tokens,
                    "waits": summary.waits,
                    "case_action": summary.case_action,
                    "case_run": summary.case_run,
                    "story": summary.story,
                }
