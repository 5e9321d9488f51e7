"""The server's list of what waits, whoever writes and whatever Redis loses."""

import threading
from contextlib import closing
from functools import partial

import pytest

from signoff.channels import waiting as lists
from signoff.channels import waiting_index
from signoff.channels.desk import Desk
from signoff.machine import answers
from signoff.store import waiting_changes
from signoff.store.decisions import Store
from tests.support.stack import Stack
from tests.support.waiting import until

CONFIG = """
roles: {finance: [ann, bob], boss: [cy]}
policies:
  one: {approval: {role: finance, timeout: 1h, override_role: boss}}
  two: {approval: {role: finance, timeout: 2h, quorum: 2}}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("list"), CONFIG, slack=False) as stack:
        stack.worker()
        yield stack


@pytest.fixture
def desk(stack):
    with closing(Store(stack.url)) as store:
        yield Desk(store, None)
        for name in stack.redis.zrange("signoff:status:waiting", 0, -1):
            store.cancel(name.decode())


@pytest.fixture
def waiting(desk, monkeypatch):
    """It is let go once it is unused."""
    monkeypatch.setattr(lists, "_KEPT_FOR", 600)
    yield (made := lists.Waiting(desk))
    monkeypatch.setattr(lists, "_KEPT_FOR", 0)
    with made.watch(lambda: None):
        pass
    until(lambda: not made._running)
    assert made._snapshot is None


def ask(stack, policy="one", **request):
    return stack.waiting(stack.submit(policy, "refund", **request)).id


def listed(waiting, name):
    return [row.id for row in waiting.for_person(name)]


def test_each_person_has_what_the_desk_would_let_them_answer(stack, desk, waiting):
    voted, own, other = ask(stack, "two"), ask(stack, on_behalf_of="Ann <x>"), ask(stack)
    assert listed(waiting, "ann") == [other, voted]
    desk.answer(voted, answers.approve, name="ann", via="web")
    assert listed(waiting, "ann") == [other]
    assert listed(waiting, "bob") == [own, other, voted]
    assert [row.together for row in waiting.for_person("cy")] == [False, False]
    for name in ("ann", "bob", "cy", "eve"):
        assert set(listed(waiting, name)) == {d.id for d in desk.waiting_for(name)}


@pytest.mark.parametrize("fault", ["a released writer", "a lost stream"])
def test_a_change_that_nobody_notes_still_arrives(stack, desk, waiting, monkeypatch, fault):
    monkeypatch.setattr(waiting_changes, "_AT_ONCE", 2)
    ids = [ask(stack, "two") for _ in range(5)]
    monkeypatch.setattr(waiting_changes, "note", lambda old, new: ())
    woken, one = threading.Event(), threading.Event()
    assert listed(waiting, "ann") == ids
    with waiting.watch(woken.set), waiting.watch(one.set, ids[4]):
        until(one.is_set)
        one.clear()
        desk.answer(ids[4], answers.approve, name="ann", via="web")
        if fault == "a lost stream":
            stack.redis.delete(waiting_changes.STREAM)
        until(lambda: woken.is_set() and one.is_set())
        desk.store.cancel(ids[0])
        until(lambda: listed(waiting, "ann") == ids[1:4])


def test_a_huge_decision_holds_up_no_other(stack, waiting, monkeypatch):
    huge, go_on = ask(stack, arguments={"text": "word " * 10_000}), threading.Event()

    def slowly(row_of, decision):
        assert decision.id != huge or go_on.wait(60)
        return row_of(decision)

    monkeypatch.setattr(waiting_index, "row_of", partial(slowly, waiting_index.row_of))
    monkeypatch.setattr(lists, "_PATIENCE", 0)
    small = ask(stack)
    assert listed(waiting, "ann") == [small]
    assert waiting.select("ann").incomplete
    go_on.set()
    until(lambda: listed(waiting, "ann") == [huge, small])
    assert not waiting.for_person("ann")[0].together


def test_a_save_leaves_nothing_behind_unless_a_server_is_looking(stack, desk):
    stack.redis.delete(waiting_changes.STREAM)
    ask(stack)
    assert not stack.redis.exists(waiting_changes.STREAM)
