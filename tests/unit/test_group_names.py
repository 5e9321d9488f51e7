"""Telling people from Slack's user groups."""

import pytest

from signoff.channels.slack.blocks import mention
from signoff.policies.names import may_be_group


@pytest.mark.parametrize(
    "name", ["SARAH", "SAM2", "STEPHANIE", "SEBASTIAN", "SCHNEIDER", "SCHWARTZ", "SARAH2024"]
)
def test_a_name_in_capitals_is_shown_as_a_name_and_slack_is_still_asked(name):
    assert mention(name) == f"`{name}`"
    assert may_be_group(name)


@pytest.mark.parametrize("group", ["S0614TZR7", "SAZ94GDB8", "S0OPS", "SMFQKGHTA", "SKWQPXTB7"])
def test_a_groups_id_is_mentioned_with_or_without_digits(group):
    assert mention(group) == f"<!subteam^{group}>"
