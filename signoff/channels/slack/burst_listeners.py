"""Clicks on the card of a burst."""

from slack_bolt import App

from signoff.channels.desk import Desk
from signoff.channels.slack.api import Slack


def listen(app: App, desk: Desk, slack: Slack) -> None:
    pass
