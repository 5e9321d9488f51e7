"""How `signoff up` invites whoever started it into the web inbox."""

from collections import Counter

from signoff.channels.words import prose
from signoff.cli.connect import login
from signoff.errors import Unavailable
from signoff.policies.directory import Directory
from signoff.policies.names import is_group, provider_group, spelling
from signoff.policies.people import identity
from signoff.settings import Settings
from signoff.store import logins
from signoff.store.connection import Connection


def likeliest(directory: Directory, user: str) -> str:
    """This machine's user if the file names them, or else the first who is named most often."""
    everyone = directory.everyone
    named = [
        everyone.people.get(spelling(member), member)
        for need in everyone.needs
        for member in need.role.members
        if not (is_group(member) or provider_group(member))
    ]
    same = [name for name in named if identity(name, everyone) == identity(user, everyone)]
    return Counter(same or named or [user]).most_common(1)[0][0]


def invitation(
    redis: Connection, settings: Settings, directory: Directory, server: str, name: str | None
) -> str:
    """It holds a secret, so it is for printing and never for the log."""
    server, user = settings.public_url or server, login()
    if settings.oidc_issuer and not name:
        return f"The inbox is at {server}/inbox, with single sign-on."
    name = name or likeliest(directory, user)
    try:
        link = logins.create_link(redis, server, name, by=user)
    except Unavailable as error:
        return f"The inbox is at {server}/inbox, but no link to it could be made: {error}"
    minutes = int(logins.LINK_LASTS.total_seconds()) // 60
    return (
        f"Open the inbox as {prose(name)}: {link.url}\n"
        f"That link works once, for {minutes} minutes. `signoff login --as NAME` prints another."
    )
