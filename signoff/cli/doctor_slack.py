"""What `signoff doctor` finds of Slack. It posts nothing."""

from collections.abc import Sequence
from contextlib import suppress
from http.client import HTTPException

from signoff.channels.slack.addresses import SCOPES, owner_of
from signoff.channels.slack.api import Slack, SlackError
from signoff.channels.slack.membership import obstacle
from signoff.channels.slack.sockets import sockets
from signoff.channels.slack.user_groups import is_person
from signoff.channels.slack.websocket import SocketError, WebSocket
from signoff.cli.doctor_findings import Findings
from signoff.errors import SignoffError
from signoff.policies.directory import Directory
from signoff.policies.lint import asked_in_slack
from signoff.policies.names import is_group, may_be_group, may_be_slack_id
from signoff.policies.people import addresses_in, every_name
from signoff.policies.policy import Policy
from signoff.schemas.evaluation import Requirements, Role
from signoff.settings import Settings, reveal
from signoff.store.connection import Connection

_MOST_ADDRESSES = 25  # Half of a minute's look-ups. The rest are left for clicks.


def check_slack(settings: Settings, policies: dict[str, Policy]) -> Findings:
    slack = Slack.configured(settings, timeout=5)
    if slack is None:
        yield "warning", "SLACK_BOT_TOKEN is not set, so people answer from the command line"
        return
    try:
        yield "ok", f"signed in to {slack.call('auth.test').get('team')}"
    except SlackError as error:
        yield "error", f"{error}; check {'the network' if error.passing else 'SLACK_BOT_TOKEN'}"
        return
    if app_token := reveal(settings.slack_app_token):
        yield from _socket_mode(settings, app_token)
    elif settings.slack_signing_secret:
        yield "ok", "clicks arrive at /slack/events, which Slack must be able to reach"
    else:
        yield "error", "no click can arrive; set SLACK_APP_TOKEN or SLACK_SIGNING_SECRET"
    for policy in policies.values():
        if not policy.approval.channel:
            but = " but what its rules send" if any(r.channel for r in policy.rules) else ""
            yield (
                "warning",
                f"the policy {policy.name} has no approval.channel, so it posts nothing{but}",
            )
    yield from _channels(slack, policies)
    yield from _groups(slack, policies)
    yield from _addresses(slack, policies)


def _groups(slack: Slack, policies: dict[str, Policy]) -> Findings:
    members = {m for policy in policies.values() for role in policy.roles.values() for m in role}
    for group in sorted(filter(may_be_group, members)):
        try:
            slack.call("usergroups.users.list", usergroup=group)
        except SlackError as error:
            if is_person(group, error):
                yield "ok", f"{group} is taken for a person's name, not for a user group"
            elif is_group(group):
                yield "error", f"the user group {group} cannot be read: {error}"
            else:
                yield "warning", f"cannot tell whether {group} is a user group: {error}"


def _addresses(slack: Slack, policies: dict[str, Policy]) -> Findings:
    shared = next(iter(policies.values()), Policy())  # Each has all of the roles and people.
    everyone = Directory(roles=shared.roles, people=shared.people).everyone
    asked = sorted({role for policy in policies.values() for role in asked_in_slack(policy)})
    roles = [shared._role(name) for name in asked]
    listed, granted = sorted(addresses_in(roles, everyone)), _scopes(slack)
    if granted is not None and (lacking := [one for one in SCOPES if one not in granted]):
        yield from _first_manifest(lacking, roles, everyone)
        return
    for address in listed[:_MOST_ADDRESSES]:
        try:
            owner = owner_of(slack, address)
        except SlackError as error:
            if error.code == "missing_scope":
                yield from _first_manifest(SCOPES, roles, everyone)
            else:
                yield "warning", f"cannot tell who owns the e-mail addresses in roles: {error}"
            return
        if owner.active:
            yield "ok", f"{address} is the member {owner.id}"
        else:
            who = "a bot, or a deactivated account," if owner.id else "no member"
            yield "warning", f"{who} has the address {address}, so no click counts for it"
    if more := listed[_MOST_ADDRESSES:]:
        yield (
            "warning",
            f"{len(more)} more addresses were not checked. Slack looks up about 50 a minute, so "
            "join them to their ids under people, or use a user group",
        )


def _scopes(slack: Slack) -> set[str] | None:
    """The token's, which come in a header. None if Slack does not say."""
    from slack_sdk.errors import SlackClientError

    with suppress(SlackClientError, OSError, HTTPException, ValueError):
        for name, value in slack.client.auth_test().headers.items():
            if name.lower() == "x-oauth-scopes":
                return set(str(value).replace(",", " ").split())
    return None


def _first_manifest(lacking: Sequence[str], roles: list[Role], everyone: Requirements) -> Findings:
    """An app that was made from it works, unless a role has nobody whom it could recognise."""
    scopes = " and ".join(lacking)
    yield (
        "warning",
        f"the app lacks {scopes}, with which whoever owns an e-mail address in a role is "
        "mentioned and can click, and is known by it when a request is on their behalf; add that "
        "under OAuth & Permissions, and install the app again",
    )
    for role in roles:
        names = (*role.members, *every_name(role.members, everyone))
        others = any(is_group(name) or may_be_slack_id(name) for name in names)
        if addresses_in([role], everyone) and not others:
            yield (
                "error",
                f"nobody in the role {role.name} can answer in Slack, since it lists e-mail "
                f"addresses and no ids; give the app {scopes}",
            )
    yield (
        "warning",
        "the app may also lack the Home tab, which lists what waits for each person; turn it on "
        "under App Home, and subscribe to the bot event app_home_opened",
    )


def _channels(slack: Slack, policies: dict[str, Policy]) -> Findings:
    sections = (one for p in policies.values() for one in (p.approval, p.escalation, *p.rules))
    unchecked: dict[str, list[str]] = {}
    for channel in sorted({section.channel for section in sections if section and section.channel}):
        try:
            if why := obstacle(slack, channel):
                yield "error", f"the bot cannot post in {channel}: {why}"
            else:
                yield "ok", f"the bot can post in {channel}"
        except SlackError as error:
            scopes = "give the app the scopes channels:read and groups:read"
            why = scopes if error.code == "missing_scope" else str(error)
            unchecked.setdefault(why, []).append(channel)
    for why, channels in unchecked.items():
        yield "warning", f"cannot tell whether the bot can post in {', '.join(channels)}; {why}"


def _socket_mode(settings: Settings, app_token: str) -> Findings:
    try:
        # Closed at once, since Slack may send a click to any of an app's connections.
        WebSocket(Slack(app_token, settings.slack_api_url, timeout=5)).close()
    except SocketError as error:
        yield "error", f"no click can arrive, since Socket Mode cannot connect: {error}"
    else:
        yield "ok", "Socket Mode connects from here"
    with suppress(SignoffError):  # Redis has rows of its own.
        redis = Connection(settings.find_redis()).unconfirmed()
        servers = sockets(redis, redis.now())
        for state in servers:
            yield "ok" if state.connected else "error", state.summary
        if not servers:
            yield "warning", "no server takes clicks; start `signoff serve` or `signoff up`"
