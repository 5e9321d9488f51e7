"""The alert on unknown outcomes goes by the oldest claim, not by how many tools are running."""

from contextlib import closing

import pytest

from signoff.store.claims import oldest_unknown
from signoff.store.connection import Connection
from tests.support.stack import Stack


def test_the_age_is_that_of_the_earliest_claim_that_has_no_outcome(tmp_path):
    with (
        Stack(tmp_path, "policies: {auto: {default_tier: 1}}", slack=False) as stack,
        closing(Connection(stack.url)) as redis,
    ):
        stack.worker()
        older, newer = (stack.ended(stack.submit("auto", "go")) for _ in range(2))
        assert oldest_unknown(redis, redis.now()) == 0
        claimed = [stack.client.claim(decision.id, decision.action) for decision in (newer, older)]

        for decision in claimed:
            now = redis.now()
            age = (now - decision.claim.at).total_seconds()
            assert oldest_unknown(redis, now) == pytest.approx(age, abs=0.0006)
            stack.client.outcome(decision.id, success=True)

        assert oldest_unknown(redis, redis.now()) == 0
