"""The `grants` key, and what counts as the same arguments."""

from datetime import timedelta

import pytest

from signoff import Policy
from signoff.channels.granting import offer
from signoff.machine import grants
from signoff.policies.texts import spec_in, text_of
from tests.support.deciding import decide

BASE = {"roles": {"finance": ["ann"]}, "approval": {"role": "finance"}}
OPTION = {"name": "pay", "parameters": {"properties": {"to": {}, "fast": {"default": False}}}}


def waiting(arguments, same=None, remember="2h", **request):
    policy = Policy(**BASE, grants={"up_to": "2h", "same": same}, remember_denials=remember)
    action = {"name": "pay", "arguments": arguments}
    return decide(policy, action=action, options=[OPTION], **request)


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"up_to": "8d"}, "at most 7d"),
        ({"up_to": 60}, "with its unit"),
        ({"up_to": "1h", "uses": 0}, "uses"),
        ({"up_to": "1h", "sane": []}, "did you mean 'same'"),
    ],
)
def test_a_slip_in_the_key_is_named(limits, cause):
    with pytest.raises(ValueError, match=cause):
        Policy(grants=limits)


def test_the_key_is_kept_in_a_policys_text_and_leaves_no_trace_when_it_is_off():
    base = Policy(grants={"up_to": "90m", "same": []})
    assert spec_in(text_of(base))[1].grants == base.grants == Policy(extend=base).grants
    off = Policy(extend=base, grants="off")
    assert (off.fingerprint, text_of(off)) == (Policy().fingerprint, text_of(Policy()))
    assert "grants" not in text_of(off)


@pytest.mark.parametrize(
    ("same", "other", "equal"),
    [
        (None, {"fast": False, "to": {"id": 1}}, True),
        (None, {"to": {"id": 1}, "fast": True}, False),
        (["to.id"], {"to": {"id": 1, "name": "x"}, "fast": True}, True),
        (["to.id"], {"to": {"id": True}}, False),
        (["to.id"], {"to": {"id": "1"}}, False),
        (["fast"], {"fast": False}, True),
        ([], {"to": 2}, True),
    ],
)
def test_arguments_are_compared_as_they_would_run(same, other, equal):
    one, two = (waiting(given, same=same) for given in ({"to": {"id": 1}}, other))
    assert (grants.subject(one, b"key") == grants.subject(two, b"key")) is equal


@pytest.mark.parametrize(
    ("same", "by_folder", "by_bound"),
    [(None, True, True), (["to"], True, False), ([], False, False)],
)
def test_the_folder_and_bound_values_tell_requests_apart(same, by_folder, by_bound):
    def subject(cwd="/tmp/scratch", account="test"):
        snapshot = {"facts": {"bound_values": {"pay": {"account": account}}}}
        decision = waiting({"to": 1}, same, metadata={"cwd": cwd}, snapshot=snapshot)
        assert ("same working folder" in offer(decision).covers) is by_folder
        return grants.subject(decision, b"key")

    assert (subject(cwd="/srv/shop") != subject()) is by_folder
    assert (subject(account="live") != subject()) is by_bound


def test_an_offer_warns_of_further_arguments_and_of_denials_that_it_would_outlast():
    assert offer(waiting({"to": 1}, ["to", "fast"])).covers.endswith("they may have more.")
    assert "any that a person has denied" in offer(waiting({}, remember="off")).covers
    assert "denied over 1h before" in offer(waiting({}, remember="1h")).covers


def test_an_offer_masks_what_must_be_the_same_and_says_that_the_rest_may_differ():
    found = offer(waiting({"to": {"password": "hunter2"}}, same=["to"]))
    assert "hunter2" not in found.covers
    assert "other arguments may differ" in found.covers
    assert found.durations == tuple(timedelta(minutes=n) for n in (15, 30, 60, 120))
