"""Who someone is, and which of a decision's roles they hold."""

import html
import re
import unicodedata
from collections.abc import Mapping, Set
from dataclasses import dataclass, field

import regex

from signoff.schemas.decision import Decision
from signoff.schemas.evaluation import Need, Requirements, Role

_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_MENTION = re.compile(r"<\s*(?:@!?|mailto:)\s*([^<>|\s]+)\s*(?:\|[^<>]*)?>", re.IGNORECASE)


def is_group(member: str) -> bool:
    """Whether it is the id of a Slack user group."""
    return re.fullmatch(r"S[A-Z0-9]{3,}", member) is not None


@dataclass(frozen=True)
class Person:
    """Someone who answers."""

    name: str
    via: str
    round: int | None = None
    """The round that they were shown. None stands for the current one."""
    groups: Mapping[str, Set[str] | None] = field(default_factory=dict)
    """The members of each Slack user group, or None where Slack could not say."""

    def holds(self, role: Role | None, requirements: Requirements) -> bool:
        me = identity(self.name, requirements)
        return role is not None and any(
            identity(name, requirements) == me
            for member in role.members
            for name in ((self.groups.get(member) or ()) if is_group(member) else (member,))
        )

    def meets(self, decision: Decision, requirements: Requirements) -> tuple[int, ...]:
        """The needs that their approval counts towards. Escalation widens the first."""
        stands_in = decision.escalated and self.holds(requirements.escalate_to, requirements)
        return tuple(
            index
            for index, need in enumerate(requirements.needs)
            if self.holds(need.role, requirements) or (index == 0 and stands_in)
        )


def identity(name: str, requirements: Requirements) -> str:
    """One spelling for each person, whichever of their names is used and in whatever case."""
    folded = spelling(name)
    return spelling(requirements.people.get(folded, folded))


def spelling(name: str) -> str:
    """A name without its case, and without what makes it a mention: <@U01|ann>, @ann, mailto:."""
    seen = _INVISIBLE.sub("", unicodedata.normalize("NFKC", html.unescape(name))).strip()
    mention = _MENTION.search(seen)
    return (mention[1] if mention else seen).casefold().removeprefix("mailto:").lstrip("@ ")


def groups_in(decision: Decision) -> set[str]:
    """The Slack user groups whose members must be known to take an answer."""
    if decision.ended or (requirements := decision.requirements) is None:
        return set()
    return {name for role in roles_in(requirements) for name in role.members if is_group(name)}


def roles_in(requirements: Requirements) -> list[Role]:
    others = (requirements.override, requirements.escalate_to)
    return [*(need.role for need in requirements.needs), *filter(None, others)]


def progress(decision: Decision) -> list[tuple[Need, list[str]]]:
    """Each need, and who has approved towards it in this round."""
    needs = decision.requirements.needs if decision.requirements else ()
    return [
        (need, [vote.by for vote in decision.votes if index in vote.meets])
        for index, need in enumerate(needs)
    ]
