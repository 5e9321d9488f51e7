"""`doctor` finds out whether the bot can post in each channel, and posts nothing."""

import pytest

from tests.support.stack import Stack

CONFIG = """
roles: {finance: [U01ALICE]}
policies:
  fine: {approval: {channel: C0FINE, role: finance}, escalation: {channel: C0OUTSIDE}}
  named: {approval: {channel: '#refunds', role: finance}}
  misnamed: {approval: {channel: '#refnds', role: finance}}
  archived: {approval: {channel: C0OLD, role: finance}}
  missing: {approval: {channel: C0MISSING, role: finance}}
  direct: {approval: {channel: U01ALICE, role: finance}}
"""


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path, CONFIG) as stack:
        stack.slack.channels = [
            {"id": "C0FINE", "name": "fine", "is_member": True},
            {"id": "C0REFUNDS", "name": "refunds", "is_member": True},
            {"id": "C0OUTSIDE", "name": "outside", "is_member": False},
            {"id": "C0OLD", "name": "old", "is_member": True, "is_archived": True},
        ]
        yield stack


def test_doctor_names_each_channel_that_the_bot_cannot_post_in(stack):
    done = stack.cli("doctor", "--json")

    errors = [row["detail"].split(": ")[0] for row in done.rows if row["result"] == "error"]
    barred = ("#refnds", "C0MISSING", "C0OLD", "C0OUTSIDE")
    assert errors == [f"the bot cannot post in {channel}" for channel in barred]
    assert not [call for call in stack.slack.calls if call.method.startswith("chat.")]


def test_an_app_without_the_scopes_to_look_gets_one_warning(stack):
    for method in ("conversations.info", "users.conversations"):
        stack.slack.fail(method, "missing_scope", times=None)

    done = stack.cli("doctor", "--json")

    assert done.returncode == 0
    assert [row["result"] for row in done.rows if "channels:read" in row["detail"]] == ["warning"]
