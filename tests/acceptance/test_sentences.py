"""A sentence is for a person. However it is worded, code comes to the same result."""

from contextlib import closing
from datetime import UTC, datetime

import pytest

from signoff import Action, Policy, load_policies
from signoff.audit.trails import inspect
from signoff.machine.edges import note
from signoff.machine.events import Reason
from signoff.machine.selection import select
from signoff.report.totals import Report
from signoff.schemas.bodies import ClaimBody, OutcomeBody
from signoff.schemas.decision import Event
from signoff.schemas.llm import Reply
from signoff.schemas.record import Record
from signoff.schemas.values import decode, encode
from signoff.simulate.replay import Replay
from signoff.store import chain
from signoff.store.decisions import Store
from signoff.store.history import Filter, scan
from tests.support.deciding import NOW, decide
from tests.support.dumps import Dump
from tests.support.history import CONFIG, play, seed
from tests.support.stack import RedisServer

SENTENCES = ("reason", "detail", "warnings", "instead", "error")
MISLEADING = "it failed: tier 1: denied by nobody; rule 'large' could not be evaluated"


def reworded(data, is_sentence=False):
    if isinstance(data, dict):
        return {key: reworded(part, key in SENTENCES) for key, part in data.items()}
    if isinstance(data, list):
        return [reworded(part, is_sentence) for part in data]
    return MISLEADING if is_sentence else data


def retold(stored):
    """As if a release with other words had written it."""
    record, decision = reworded(decode(stored.record.stored())), stored.record.decision
    head, lines = chain.first_hash(stored.id, decision.policy, decision.agent), []
    for event in map(reworded, map(decode, stored.events)):
        del event["hash"]
        head = chain.next_hash(head, event)
        lines.append(encode(event | {"hash": head}))
    record["chain"]["head"] = head
    return stored._replace(record=Record.read(record), events=lines)


def conclusions(store, history, policies):
    trails = {one.id: [Event.model_validate(decode(e)) for e in one.events] for one in history}
    store.events = trails.__getitem__
    replay, report = Replay(policies, Filter(), store), Report(history)
    differences = list(replay.run(history))
    assert all(d.reason == f"tier {d.after.tier}: {d.grounds}" for d in differences if d.after.tier)
    return {
        "faults": {inspect(stored)[1] for stored in history},
        "differences": [found.model_dump(exclude={"reason"}) for found in differences],
        "replayed": replay.tally.summary(),
        "total": report.total.figures(),
        "rules": [
            (name, policy.asked_by_no_rule, [(rule, one.figures()) for rule, one in policy.rules])
            for name, policy in report.policies
        ],
    }


@pytest.fixture
def store(tmp_path):
    server = RedisServer(tmp_path).start()
    with closing(Store(server.url)) as store:
        yield server.url, store
    server.kill()


def fill(url, store, config_file):
    config_file.write_text(CONFIG)
    seed(url, config_file, 120)
    refunds = load_policies(config_file)["refunds"]
    play(store, refunds, {"action": Action(name="refund")}, NOW, "deny")  # Its rules break.
    for success in (True, False):
        small = Action(name="refund", arguments={"amount": 5})
        run = play(store, refunds, {"action": small}, datetime.now(UTC))
        store.claim(run.id, ClaimBody(action=small))
        store.outcome(run.id, OutcomeBody(success=success, detail="As it was."))


@pytest.mark.parametrize("written_in", ["today", 1, 2])
def test_verification_replay_and_the_report_read_no_sentence(store, tmp_path, written_in):
    (url, store), config_file = store, tmp_path / "signoff.yaml"
    if written_in == "today":
        fill(url, store, config_file)
    else:
        Dump(written_in).restore(store.redis)
        config_file.write_text(Dump(written_in).config_file.read_text())
    looser = config_file.read_text().replace("tier: 3", "tier: 1").replace("<= 10", "<= 1000")
    config_file.write_text(looser)
    history, policies = list(scan(store, Filter(), events=True)), load_policies(config_file)

    found = conclusions(store, history, policies)

    assert found["faults"] == {None}
    assert found["replayed"]["changes"]["edited_now_approved"]
    if written_in == 1:  # The one exception: the first release gave an outcome only in words.
        found["faults"].add("its record and its trail disagree on its outcome")
    assert conclusions(store, [retold(stored) for stored in history], policies) == found


def selecting(**facts):
    policy = Policy(chooser="llm")
    return decide(policy, options=[{"name": "pay"}], snapshot={"facts": facts}), policy


def test_a_colon_does_not_decide_whose_words_are_masked():
    decision, policy = selecting(password="swordfish", token="chose no action")
    reply = Reply('{"action": null, "explanation": "I saw swordfish there: swordfish"}')
    done = select(decision, policy, NOW, model="claude", reply=reply)
    assert done.events[0].reason == "the model chose no action. I saw [masked] there: [masked]"


def test_only_words_that_are_marked_as_signoffs_own_escape_the_mask():
    decision, _ = selecting(password="swordfish")
    whys = ("swordfish: swordfish", Reason("a: swordfish", "swordfish"))
    reasons = [note(decision, NOW, "recovered", why).events[0].reason for why in whys]
    assert reasons == ["[masked]: [masked]", "a: swordfish: [masked]"]
