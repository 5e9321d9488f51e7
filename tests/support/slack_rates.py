"""Slack's rate limits: about a post a second to each channel, and 50 updates a minute."""

import math

POST_BURST = 3
UPDATES_A_MINUTE = 50


class RateLimits:
    def __init__(self):
        self._drained_at = {}
        self._updates = []

    def retry_after(self, method, channel, now):
        """Whole seconds that this call must wait, or 0, in which case it is counted."""
        if method == "chat.postMessage":
            drained_at = max(now, self._drained_at.get(channel, now))
            if (wait := drained_at - now - (POST_BURST - 1)) > 0:
                return math.ceil(wait)
            self._drained_at[channel] = drained_at + 1
        elif method == "chat.update":
            self._updates = [then for then in self._updates if then > now - 60]
            if len(self._updates) >= UPDATES_A_MINUTE:
                return math.ceil(self._updates[0] + 60 - now)
            self._updates.append(now)
        return 0
