"""Large requests take turns, in the server and in a worker, and hold nobody else up."""

import asyncio
import threading

import httpx2
import pytest

from signoff import Client
from signoff.api.turns import Turns
from signoff.store.tokens import Token
from signoff.workers import turnstile
from tests.support.stack import Stack
from tests.support.waiting import until

CONFIG = """
policies:
  plain: {default_tier: 1}
  held: {default_tier: 1, checks: {custom: [{name: hold, call: 'holding:check'}]}}
"""
HOLDING = """
import pathlib, time

def check(action, snapshot):
    pathlib.Path(f"began-{action.name}").touch()
    while not pathlib.Path("go").exists():
        time.sleep(0.02)
    return True
"""


def large(policy, name):
    return {"policy": policy, "action": {"name": name}, "snapshot": {"facts": {"x": "x" * 400_000}}}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    (folder / "holding.py").write_text(HOLDING)
    with Stack(folder, CONFIG, slack=False) as stack:
        yield stack.start()


def test_a_worker_holds_one_large_record_at_a_time_and_small_ones_pass_it(stack):
    held = [stack.client.submit(large("held", name)) for name in "abc"]
    until(lambda: list(stack.folder.glob("began-*")))

    assert stack.ended(stack.submit("plain", "small")).approved
    assert len(list(stack.folder.glob("began-*"))) == 1

    (stack.folder / "go").touch()
    assert all(stack.ended(decision).approved for decision in held)


def test_a_thread_that_hangs_inside_a_turnstile_loses_its_place(monkeypatch):
    gate = turnstile.Turnstile(1)
    with gate.passing():
        assert not gate._has_room()
        monkeypatch.setattr(turnstile, "_PATIENCE", 0)
        assert gate._has_room()


def test_a_list_of_large_decisions_is_streamed_whole_and_in_order(stack):
    token = stack.token("lister", "plain")
    with Client(stack.http, token) as client:
        ids = [client.submit(large("plain", f"n{n}")).id for n in range(7)]

    def page(**query):
        headers = {"Authorization": f"Bearer {token}"}
        return httpx2.get(f"{stack.http}/v1/decisions", params=query, headers=headers)

    first = page(limit=5)
    rest = page(limit=5, cursor=first.json()["next"]).json()

    assert first.headers["transfer-encoding"] == "chunked"
    assert [one["id"] for one in first.json()["decisions"] + rest["decisions"]] == ids[::-1]
    assert rest["next"] is None


def test_one_callers_large_calls_hold_up_neither_its_small_ones_nor_another_caller():
    release, running = threading.Event(), []

    def costly():
        running.append(1)
        return release.wait(30)

    async def play():
        turns = Turns()
        busy, quiet = (turns.line_of(Token.model_construct(kind="agent", name=n)) for n in "ab")
        calls = [asyncio.create_task(busy.run(costly, large=True)) for _ in range(50)]
        await asyncio.to_thread(until, lambda: running)

        assert await busy.run(lambda: "small") == "small"
        assert await quiet.run(lambda: "large", large=True) == "large"
        assert len(running) == 1

        release.set()
        assert all(await asyncio.gather(*calls))

    asyncio.run(play())
