"""Whom a card mentions: those whose answer it still needs."""

from signoff.channels.slack.api import Slack
from signoff.policies.people import identity, is_group, progress
from signoff.policies.requirements import principals
from signoff.schemas.decision import Decision, Status
from signoff.store.decisions import Store


def mentions_for(store: Store, slack: Slack, decision: Decision) -> tuple[str, ...]:
    """Slack ids, for `Surroundings.mentions`. None unless it waits. It never raises."""
    from signoff.channels.slack.members import slack_ids

    requirements = decision.requirements
    if decision.status is not Status.WAITING or requirements is None:
        return ()
    roles = [need.role for need, voters in progress(decision) if len(voters) < need.quorum]
    if decision.escalated and requirements.escalate_to:
        roles.insert(0, requirements.escalate_to)
    names = [*principals(decision.request), *(vote.by for vote in decision.votes)]
    names += () if requirements.editor_may_approve else decision.modified_by
    excused = {identity(name, requirements) for name in names}

    def needed(members: list[str] | tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in members if identity(name, requirements) not in excused)

    found: list[str] = []
    for role in roles:
        # Both before and after, since someone may be excused by their address or by their id.
        rest = role.model_copy(update={"members": needed(role.members)})
        found += needed(slack_ids(store, slack, requirements, rest))
    return tuple(sorted(dict.fromkeys(found), key=is_group, reverse=True))
