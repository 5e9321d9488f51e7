"""Why someone who is signed in holds no role, and what in the configuration would give them one."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from signoff.api.web.visitors import Visitor
from signoff.policies.directory import Directory
from signoff.policies.names import provider_group, spelling, subject_name
from signoff.store import directory
from signoff.store.logins import Login

_MOST_GROUPS = 20


class NoRole(NamedTuple):
    reasons: tuple[str, ...]
    fixes: tuple[str, ...]
    """Pieces of YAML, any one of which would do."""


def why(visitor: Visitor) -> NoRole | None:
    """None if they hold a role."""
    if visitor.desk.standing(visitor.name, visitor.vouched).roles:
        return None
    login, published = visitor.login, directory.read(visitor.store)
    groups = [name for name in login.vouched if provider_group(name)]
    reasons = [f"No role lists {visitor.name}, the name that you are signed in under."]
    fixes = [_entry("roles", "ROLE", visitor.name)]
    if not published.roles:
        reasons = ["No worker has loaded a configuration that has roles. Is one running?"]
    if login.subject:
        reasons += _of_the_account(login, published, groups)
        if login.unverified:
            joined = _entry("people", "PERSON", login.unverified, subject_name(login.subject))
            fixes.append(f"# If a role lists that address, and it is really theirs:\n{joined}")
    if groups:
        meant = _mistaken(published, groups)
        reasons += [f"The file has {_bare(one)}, but a group is written {one}." for one in meant]
        fixes.append(_entry("roles", "ROLE", (meant or groups)[0]))
    return NoRole(tuple(reasons), tuple(fixes))


def uncounted(login: Login) -> Iterator[str]:
    """What the identity provider said of them that gives no role."""
    if login.unverified:
        yield (
            f"The identity provider has not verified your e-mail address, {login.unverified}, so "
            "it gives you no role. It counts only with the claim email_verified set to true."
        )
    if login.too_many_groups:
        yield (
            "You are in too many groups for the identity provider to list them, so they give you "
            "no role. Whoever runs it can send only the groups that are assigned to Signoff, or "
            "use app roles."
        )


def _of_the_account(login: Login, published: Directory, groups: list[str]) -> Iterator[str]:
    if published.disputes(str(login.subject), login.email):
        yield (
            f"Your subject is {login.subject}, but by the addresses under people that is someone "
            f"else. If it is you, add {login.email} to that person."
        )
    yield from uncounted(login)
    if not (login.email or login.unverified):
        yield "The identity provider sent no e-mail address."
    if groups:
        more = f" and {len(groups) - _MOST_GROUPS} more" if len(groups) > _MOST_GROUPS else ""
        yield f"No role lists any of your groups: {', '.join(groups[:_MOST_GROUPS])}{more}."
    elif not login.too_many_groups:
        yield (
            "The identity provider sent no groups. If it should have, check "
            "SIGNOFF_OIDC_GROUPS_CLAIM and SIGNOFF_OIDC_SCOPES."
        )


def _mistaken(published: Directory, groups: list[str]) -> list[str]:
    """Those that the file has without their prefix, as a role or as a member."""
    written = {spelling(one) for role, of in published.roles.items() for one in (role, *of)}
    return [group for group in groups if spelling(_bare(group)) in written][:_MOST_GROUPS]


def _bare(group: str) -> str:
    return group.partition(":")[2]


def _entry(section: str, key: str, *names: str) -> str:
    return f"{section}:\n  {key}: {json.dumps(names)}"
