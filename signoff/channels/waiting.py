"""What waits for whom, kept in the server's memory for the web inbox and Slack's Home tab."""

from signoff.channels.desk import Desk


class Waiting:
    def __init__(self, desk: Desk) -> None:
        self._desk = desk
