"""A program written against a release keeps working: nothing public goes, or asks for more."""

import pytest

from tests.release.surface import broken, surface
from tests.support.stack import ROOT, RedisServer

PINS = sorted((ROOT / "tests" / "fixtures").glob("surface-*.txt"))


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    redis = RedisServer(tmp_path_factory.mktemp("redis")).start()
    try:
        return set(surface(redis.url))
    finally:
        redis.kill()


@pytest.mark.parametrize("pin", PINS, ids=lambda pin: pin.stem)
def test_all_that_a_release_made_public_is_still_there(pin, today):
    assert broken(pin.read_text().splitlines(), today) == []


def test_a_loss_and_a_new_demand_are_noticed_and_an_addition_is_not(today):
    pinned = PINS[0].read_text().splitlines()
    lost = "flag signoff approve(--round)"
    demands = {"needs signoff.Client.decide(timeout)", "needs signoff deny(--reason)"}
    added = {"call signoff.Client.brand_new", "needs signoff.Client.brand_new(x)"}

    assert set(broken(pinned, today - {lost} | demands | added)) == {lost, *demands}
