"""One agent cannot take all of Redis's memory from the others."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx2
import pytest

from signoff import Client, Conflict, TooManyOpen
from signoff.store import keys, shares
from signoff.store.decisions import Store
from tests.support.stack import Stack
from tests.support.waiting import until

CONFIG = "policies: {auto: {default_tier: 1}}"


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path, CONFIG, slack=False) as stack:
        yield stack


def request(agent, size=10, **more):
    action = {"name": "write", "arguments": {"text": "x" * size}}
    return {"policy": "auto", "agent": agent, "action": action, **more}


def fill(client, agent, size):
    """The decisions that were taken before the first refusal."""
    taken = []
    with suppress(TooManyOpen):
        while len(taken) < 200:
            taken.append(client.submit(request(agent, size, key=str(len(taken)))))
    assert len(taken) < 200
    return taken


def held(stack):
    with closing(Store(stack.url)) as store:
        return shares.largest(store, 100)


def test_an_agent_over_its_share_is_refused_while_others_and_its_own_decisions_go_on(stack):
    stack.redis.config_set("maxmemory", 100_000_000)
    token = stack.token("hog", "auto")
    stack.server()
    with Client(stack.http, token) as hog:
        taken = fill(hog, "hog", 900_000)  # Before any worker has made them grow.
        assert 15 < len(taken) < 33
        reply = httpx2.post(
            f"{stack.http}/v1/decisions",
            json=request("hog", 900_000),
            headers={"Authorization": f"Bearer {token}"},
        )
        assert (reply.status_code, reply.headers["Retry-After"]) == (429, "5")
        with pytest.raises(TooManyOpen, match=r"'hog' is over its share of storage.*maxmemory"):
            stack.client.submit(request("hog", 900_000))

        assert hog.cancel(taken.pop().id).status == "cancelled"
        stack.worker("--concurrency", 2)
        assert all(stack.ended(decision).approved for decision in taken)
        assert stack.client.decide(request("quiet")).approved
        assert hog.submit(request("hog", 900_000, key="0")).id == taken[0].id
        hog.claim(taken[0].id, taken[0].request.action)
        assert hog.outcome(taken[0].id, True).execution == "succeeded"
    assert held(stack)["hog"] == pytest.approx(2_700_000 * len(taken) + 900_000, rel=0.01)
    assert 'signoff_agent_stored_bytes{agent="hog"}' in httpx2.get(f"{stack.http}/metrics").text
    assert "hog" in stack.cli("status").stdout


def test_many_agents_at_once_leave_room_for_a_quiet_one(stack):
    stack.redis.config_set("maxmemory", 30_000_000)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: fill(stack.client, f"hog-{n}", 100_000), range(24)))
    assert 15_000_000 < sum(held(stack).values()) < 27_000_000
    stack.worker("--concurrency", 2)
    assert stack.client.decide(request("quiet")).approved


def test_a_redis_that_hides_its_size_still_stops_bulk_and_takes_ordinary_requests(stack):
    rights = ("on", ">word", "~*", "&*", "+@all", "-info", "-config")
    stack.redis.execute_command("ACL", "SETUSER", "plain", *rights)
    with Client(stack.url.replace("//", "//plain:word@")) as client:
        assert len(fill(client, "hog", 900_000)) == 18
        assert client.submit(request("hog", 200_000)).status == "proposing"


def test_a_set_share_holds_on_redis_too_and_retention_gives_all_of_it_back(stack):
    worker = stack.worker(SIGNOFF_MAX_STORED="1MB")
    taken = fill(stack.client, "hog", 100_000)
    assert len(taken) == 3
    assert all(stack.ended(decision).approved for decision in taken)
    with pytest.raises(TooManyOpen, match="raise SIGNOFF_MAX_STORED"):
        stack.client.submit(request("hog", 100_000))
    worker.kill()
    stack.worker(SIGNOFF_MAX_STORED="1MB", SIGNOFF_RETENTION="1s")
    until(lambda: not stack.redis.exists(keys.STORED))
    assert stack.client.decide(request("hog", 100_000)).approved


def refused(stack, decision, times):
    for attempt in range(times):
        with pytest.raises(Conflict):
            stack.client.claim(decision.id, {"name": "other", "arguments": {"try": attempt}})
        with pytest.raises(Conflict):
            stack.client.outcome(decision.id, True)


def test_an_agents_refusals_soon_stop_being_written(stack):
    decision = stack.client.submit(request("looping"))
    refused(stack, decision, 60)
    version = stack.redis.hget(keys.decision(decision.id), "version")
    refused(stack, decision, 5)
    assert len(stack.events(decision)) == 100
    assert stack.redis.hget(keys.decision(decision.id), "version") == version


def test_over_its_share_only_the_first_refusal_in_a_row_is_written(stack):
    decision = stack.client.submit(request("looping"))
    stack.redis.execute_command(*shares.cap(1000, 60))
    refused(stack, decision, 5)
    assert [event["kind"] for event in stack.events(decision)] == ["submitted", "refused"]
