"""Who someone is, and which of a decision's roles they hold."""

import html
import re
import string
import unicodedata
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import lru_cache

import regex

from signoff.schemas.decision import Decision
from signoff.schemas.evaluation import Need, Requirements, Role

_INVISIBLE = regex.compile(r"\p{Default_Ignorable_Code_Point}")
_MENTION = re.compile(r"<\s*(?:@!?|mailto:)\s*([^<>|\s]+)\s*(?:\|[^<>]*)?>", re.IGNORECASE)


def may_be_group(member: str) -> bool:
    """Whether Slack is asked about it. That has the last word, since SARAH has this shape too."""
    return re.fullmatch(r"S[A-Z0-9]{3,}", member) is not None


def may_be_name(member: str) -> bool:
    """Whether something that may be a group could also be a person, as SARAH and SAM2 could."""
    return member.rstrip(string.digits)[1:].isalpha()


def is_group(member: str) -> bool:
    """Whether it is taken for the id of a Slack user group, where Slack has not said."""
    if not may_be_group(member):
        return False
    # Ids have nine or more random characters. Some have no digit, but those have few vowels.
    letters = member.rstrip(string.digits)
    vowels = sum(letter in "AEIOUY" for letter in letters)
    return not may_be_name(member) or (len(member) >= 9 and 4 * vowels < len(letters))


@dataclass(frozen=True)
class Person:
    """Someone who answers."""

    name: str
    via: str
    round: int | None = None
    """The round that they were shown. None stands for the current one."""
    groups: Mapping[str, Set[str] | None] = field(default_factory=dict)
    """The members of each Slack user group, or None where Slack could not say."""
    vouched: frozenset[str] = frozenset()
    """What the channel has proof of, spelled as a role's members: other names, and groups."""

    def holds(self, role: Role | None, requirements: Requirements) -> bool:
        me = identity(self.name, requirements)
        return role is not None and any(
            identity(name, requirements) == me
            for member in role.members
            for name in self._names(member)
        )

    def _names(self, member: str) -> Iterable[str]:
        if (found := self.groups.get(member)) is not None:
            return found
        return () if is_group(member) else (member,)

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


@lru_cache(maxsize=1024)
def spelling(name: str) -> str:
    """A name without its case, and without what makes it a mention: <@U01|ann>, @ann, mailto:."""
    seen = _INVISIBLE.sub("", unicodedata.normalize("NFKC", html.unescape(name))).strip()
    mention = _MENTION.search(seen)
    return (mention[1] if mention else seen).casefold().removeprefix("mailto:").lstrip("@ ")


def groups_in(roles: Iterable[Role]) -> set[str]:
    """The members that Slack may know as user groups."""
    return {member for role in roles for member in role.members if may_be_group(member)}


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
