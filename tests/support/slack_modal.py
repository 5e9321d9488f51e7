"""Buttons inside a dialog, whose clicks name no channel and no message."""

import time

from tests.support.slack_surfaces import Message
from tests.support.waiting import until


def buttons(view):
    return Message("", "", view.raw["blocks"], "").buttons


def press(user, view, label):
    """Click a button in a dialog, and return the app's ack."""
    assert label in buttons(view), f"no {label!r} among {list(buttons(view))} on {view}"
    payload = user._payload(
        "block_actions",
        actions=[{**buttons(view)[label], "action_ts": f"{time.time():.6f}"}],
        container={"type": "view", "view_id": view.raw["id"]},
        view={**view.raw, "state": {"values": {}}},
    )
    return user.send(payload)


def becomes(slack, view, text):
    """Wait until the dialog has been replaced by one that holds the text, and return that."""

    def later():
        return [v for v in slack.views if v.raw["id"] == view.raw["id"] and v is not view]

    return until(
        lambda: [shown for shown in later() if text in shown.text],
        what=lambda: f"{text!r} among {later()}; violations: {slack.violations}",
    )[-1]
