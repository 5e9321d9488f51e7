"""Whom to mention in Slack for a role."""

import re
from contextlib import suppress

from signoff.channels.slack.addresses import Addresses
from signoff.channels.slack.api import Slack
from signoff.errors import SignoffError
from signoff.policies.names import is_group, is_slack_id, provider_group
from signoff.policies.people import Owner, every_name, unjoined_addresses
from signoff.schemas.evaluation import Requirements, Role
from signoff.store.connection import Connection

_MOST_ADDRESSES = 25  # Half of a minute's look-ups. The rest are left for clicks.


def slack_ids(
    store: Connection, slack: Slack | None, requirements: Requirements, role: Role
) -> list[str]:
    """The ids of its members and user groups, in its order. Whoever has none is left out."""
    members = [member for member in role.members if not provider_group(member)]
    addresses = {member: sorted(unjoined_addresses([member], requirements)) for member in members}
    owners: dict[str, Owner] = {}
    with suppress(SignoffError):
        wanted = [address for theirs in addresses.values() for address in theirs]
        owners = Addresses(store, slack).owners(wanted[:_MOST_ADDRESSES])
    found: list[str] = []
    for member in members:
        if is_group(member) or re.fullmatch(r"[UW][A-Z0-9]{2,20}", member):
            found.append(member)
        else:
            ids = [name.upper() for name in every_name([member], requirements) if _is_id(name)]
            ids += [owners[one].id for one in addresses[member] if owners.get(one, Owner()).active]
            found += sorted(ids)[:1]
    return list(dict.fromkeys(found))


def _is_id(alias: str) -> bool:
    """An alias has lost its case, so one without a digit may as well be Wilhelmina."""
    return is_slack_id(alias) or bool(re.fullmatch(r"[uw](?=.*\d.*[a-z])[a-z0-9]{8,10}", alias))
