"""Slips in `roles`, `people`, `auditors` and `operators`. Workers start in spite of them."""

import re
from collections.abc import Iterable, Iterator
from difflib import get_close_matches

from signoff.policies.config import Place, Problem
from signoff.policies.directory import Directory
from signoff.policies.names import is_address, is_group, is_slack_id, provider_group, spelling
from signoff.policies.people import every_name
from signoff.schemas.config import ConfigSpec

_NEARLY_GROUP = re.compile(r"(?i)groups:|groups?\s+:|groups?[=/]")


def errors(spec: ConfigSpec) -> Iterator[Problem]:
    for place, name in _names(spec):
        if (group := provider_group(name)) and place[0] == "people":
            yield place, f"{name!r} is a group, and no person's name; list it in a role"
        elif group == provider_group("group:"):
            yield place, "names no group; write group:NAME, with no space"


def warnings(spec: ConfigSpec, asked_in_slack: Iterable[str]) -> Iterator[Problem]:
    for place, name in _names(spec):
        if _NEARLY_GROUP.match(name):
            yield place, f"{name!r} is taken for a person; a provider's group is group:NAME"
        elif name.count("@") > 1 and not provider_group(name):
            yield place, f"{name!r} is taken for one name; list each address by itself"
    yield from _overseers(spec)
    everyone = Directory.of(spec).everyone
    for role in sorted(asked_in_slack):
        for index, member in enumerate(spec.roles.get(role, ())):
            theirs = {member, *every_name([member], everyone), *_as_written(spec, member)}
            known = any(is_slack_id(name) or is_address(name) for name in theirs)
            if not (known or is_group(member) or provider_group(member)):
                problem = (
                    f"{member!r} cannot answer in Slack, which sends only a member's id; "
                    "write the id (U…) or their e-mail address, or join the two under people"
                )
                yield ("roles", role, index), problem


def _as_written(spec: ConfigSpec, member: str) -> Iterator[str]:
    """Their names under `people`, whose case may be all that marks a Slack id."""
    for person, names in spec.people.items():
        if spelling(member) in map(spelling, (person, *names)):
            yield from (person, *names)


def _names(spec: ConfigSpec) -> Iterator[tuple[Place, str]]:
    lists: dict[Place, tuple[str, ...]] = {
        **{("roles", role): members for role, members in spec.roles.items()},
        **{("people", person): names for person, names in spec.people.items()},
        ("auditors",): spec.auditors,
        ("operators",): spec.operators,
    }
    yield from ((("people", person), person) for person in spec.people)
    for place, names in lists.items():
        yield from (((*place, index), name) for index, name in enumerate(names))


def _overseers(spec: ConfigSpec) -> Iterator[Problem]:
    """Whatever is not a role's name is a person's, so a misspelt role would be let in as one."""
    listed = {spelling(name) for place, name in _names(spec) if place[0] in ("roles", "people")}
    roles = {role.casefold(): role for role in spec.roles}
    for place, name in _names(spec):
        if place[0] not in ("auditors", "operators"):
            continue
        if name in spec.roles:
            if not spec.roles[name]:
                yield place, f"the role {name!r} is empty, so it lets nobody in"
        elif spelling(name) in listed or provider_group(name) or is_address(name):
            continue
        elif close := get_close_matches(name.casefold(), roles, n=1, cutoff=0.75):
            yield (
                place,
                f"{name!r} is taken for a person; did you mean the role {roles[close[0]]!r}?",
            )
        elif not (is_slack_id(name) or is_group(name)):
            yield (
                place,
                f"{name!r} is no role and is in none; if it is a person, add them to people",
            )
