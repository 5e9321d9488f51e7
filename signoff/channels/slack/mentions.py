"""Whom a card mentions: those whose answer it still needs."""

from collections.abc import Iterable

from signoff.channels.slack.api import Slack
from signoff.channels.slack.members import slack_ids
from signoff.policies.names import is_group
from signoff.policies.people import (
    barred_editors,
    identity,
    names_behind,
    progress,
    unjoined_addresses,
)
from signoff.policies.requirements import principals
from signoff.schemas.decision import Decision, Status
from signoff.store.connection import Connection
from signoff.threads import Overdue, within

_PATIENCE = 0.5
"""Only a post notifies, and a rewrite does not, so a quick look-up is worth the wait."""


def mentions_for(store: Connection, slack: Slack | None, decision: Decision) -> tuple[str, ...]:
    """Slack ids, for `Surroundings.mentions`. Empty unless it waits. It never raises."""
    requirements = decision.requirements
    if decision.status is not Status.WAITING or requirements is None:
        return ()
    roles = [need.role for need, voters in progress(decision) if len(voters) < need.quorum]
    if decision.escalated and requirements.escalate_to:
        roles.insert(0, requirements.escalate_to)
    names = principals(decision.request)
    names += names_behind(decision.votes, requirements) + barred_editors(decision, requirements)
    excused = {identity(name, requirements) for name in names}

    def needed(members: Iterable[str]) -> list[str]:
        return [name for name in members if identity(name, requirements) not in excused]

    def ids(*, looked_up: bool) -> tuple[str, ...]:
        found: list[str] = []
        for role in roles:
            # Both before and after, since someone may be excused by their address or by their id.
            members = needed(role.members)
            if not looked_up:
                members = [one for one in members if not unjoined_addresses([one], requirements)]
            rest = role.model_copy(update={"members": tuple(members)})
            # A card mentions only the first few, and a group reaches the most people.
            theirs = needed(slack_ids(store, slack, requirements, rest))
            found += sorted(theirs, key=is_group, reverse=True)
        return tuple(dict.fromkeys(found))

    try:
        return within(_PATIENCE, lambda: ids(looked_up=True))
    except Overdue:
        return ids(looked_up=False)
