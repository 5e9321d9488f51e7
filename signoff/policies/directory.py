"""Who is who across all policies: what someone is called, and what they may see and do."""

from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import Self

from pydantic import Field

from signoff.policies.names import (
    is_address,
    is_as_spelled,
    is_slack_id,
    may_be_group,
    provider_group,
    spelling,
    subject_name,
)
from signoff.policies.people import Person, every_name
from signoff.schemas.base import Model
from signoff.schemas.config import ConfigSpec
from signoff.schemas.evaluation import Need, Requirements, Role


@dataclass(frozen=True)
class Standing:
    auditor: bool = False
    """Sees every decision. An operator is one too."""
    operator: bool = False
    roles: tuple[str, ...] = ()


class Directory(Model):
    """The top-level keys of the same names."""

    roles: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    people: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    auditors: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()

    @classmethod
    def of(cls, spec: ConfigSpec) -> Self:
        return cls(**{name: getattr(spec, name) for name in cls.model_fields})

    @cached_property
    def everyone(self) -> Requirements:
        """The auditors, the operators and then each role, as if one decision needed them all."""
        roles = [Role(name="", members=self._members(of)) for of in (self.auditors, self.operators)]
        roles += [Role(name=name, members=members) for name, members in self.roles.items()]
        return Requirements(
            timeout=timedelta(minutes=1),
            needs=tuple(Need(role=role) for role in roles),
            people={spelling(one): who for who, of in self.people.items() for one in (who, *of)},
        )

    def _members(self, entries: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(member for entry in entries for member in self.roles.get(entry, (entry,)))

    def standing(self, person: Person) -> Standing:
        held = [person.holds(need.role, self.everyone) for need in self.everyone.needs]
        auditor, operator, *others = held
        roles = tuple(name for name, holds in zip(self.roles, others, strict=True) if holds)
        return Standing(auditor or operator, operator, roles)

    def name_for(self, subject: str, email: str | None) -> str:
        people = self.everyone.people
        address = spelling(email) if email and is_address(email) and is_as_spelled(email) else ""
        if subject in self._plain_names and not self.disputes(subject, address):
            return people.get(spelling(subject), subject)
        return people.get(name := address or subject_name(subject), name)

    def disputes(self, subject: str, address: str | None) -> bool:
        """Whether the subject is a name in the file, and `people` shows it to be someone else's."""
        if not (address and subject in self._plain_names):
            return False
        theirs, address = every_name([subject], self.everyone), spelling(address)
        if address in theirs or subject_name(subject) in theirs:
            return False
        return address in self.everyone.people or any(map(is_address, theirs))

    @cached_property
    def _plain_names(self) -> set[str]:
        """Those that a subject may be. The others are for Slack or a claim to vouch for."""
        listed = {member for need in self.everyone.needs for member in need.role.members}
        listed |= {name for person, names in self.people.items() for name in (person, *names)}
        kinds = (is_slack_id, may_be_group, provider_group, is_address)
        taken = {spelling(name) for name in listed if any(kind(name) for kind in kinds)}
        made = subject_name("")
        return {n for n in listed if spelling(n) not in taken and not spelling(n).startswith(made)}
