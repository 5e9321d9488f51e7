"""Whether the bot can post in a channel, found out without posting."""

import re
from collections.abc import Iterator

from signoff.channels.slack.api import Slack, SlackError

_CHANNEL_ID = re.compile(r"[CG][A-Z0-9]+")
_PERSON = re.compile(r"[UWD][A-Z0-9]+|@.+")
_INVITE = "check the channel, and type `/invite @signoff` in it"


def obstacle(slack: Slack, channel: str) -> str | None:
    """What would stop a post there, and the fix. Raises SlackError if Slack does not say."""
    if _PERSON.fullmatch(channel):  # A direct message needs no invitation.
        return None
    if not _CHANNEL_ID.fullmatch(channel):
        joined = channel.removeprefix("#").lower() in _joined(slack)
        return None if joined else f"it is a member of no channel with that name; {_INVITE}"
    try:
        found = slack.call("conversations.info", channel=channel).get("channel", {})
    except SlackError as error:
        if error.code != "channel_not_found":
            raise
        return f"the channel does not exist, or is private; {_INVITE}"
    if found.get("is_archived"):
        return "the channel is archived; choose another"
    return None if found.get("is_member") else f"it is not a member; {_INVITE}"


def _joined(slack: Slack) -> Iterator[str]:
    """Slack looks up no channel by name."""
    params = {"types": "public_channel,private_channel", "exclude_archived": "true", "limit": 999}
    while True:
        page = slack.call("users.conversations", **params)
        yield from (channel.get("name") for channel in page.get("channels", ()))
        if not (cursor := page.get("response_metadata", {}).get("next_cursor")):
            return
        params["cursor"] = cursor
