"""Several answers at once, and the twins that go with a denial."""

import uuid
from contextlib import closing
from functools import partial

import httpx
import pytest

from signoff.channels import together
from signoff.channels.desk import Desk
from signoff.machine import answers
from signoff.schemas.actions import Action
from signoff.store import answering, keys, twins
from signoff.store.decisions import Store
from signoff.store.pauses_and_limits import Pause, pause
from tests.support.stack import Stack
from tests.support.waiting import until

CONFIG = """
roles: {staff: [ann, bob, U01ANN], legal: [lee], bosses: [boss]}
policies:
  shop: &shop
    default_tier: 3
    approval: {role: staff, timeout: 10m, override_role: bosses}
    grants: {up_to: 1h, uses: 5, same: []}
    checks: {required_arguments: {note: [text]}}
    limits: [{name: few, when: 'action.name == "capped"', sum: n, max: 5, window: 1h}]
    rules:
      - {name: grave, when: 'action.name == "grave"', tier: 4}
      - {name: pair, when: 'action.name == "pair"', tier: 3, quorum: 2}
      - {name: legal, when: 'action.name == "contract"', tier: 3, role: legal}
      - {name: private, when: 'action.name == "chart"', risk: {sensitivity: pii}}
      - {name: spot, when: 'action.name == "read"', tier: 1, sample: 1}
      - {name: odd, when: 'action.name == "odd" && action.arguments.gone > 1', tier: 3}
      - {name: vip, when: 'has(facts.vip) && facts.vip', tier: 3}
  forgetful: {<<: *shop, remember_denials: "off"}
  carded: {default_tier: 3, approval: {role: staff, channel: C0APPROVALS, timeout: 10m}}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("together"), CONFIG) as stack:
        yield stack.start()


@pytest.fixture
def desk(stack):
    with closing(Store(stack.url)) as store:
        yield Desk(store, None)


@pytest.fixture
def ask(stack):
    """Each test has one agent of its own."""

    def ask(name="refund", n=1, policy="shop", **request):
        return stack.waiting(stack.submit(policy, name, {"n": n}, agent=ask.agent, **request))

    ask.agent = f"agent-{uuid.uuid4().hex[:8]}"
    return ask


def shown(*decisions):
    return {one.id: one.round for one in decisions}


def approve(desk, *decisions, name="ann"):
    return together.approve(desk, shown(*decisions), name=name, via="web")


def deny(desk, decision):
    act = partial(answers.deny, reason="not that", instead="ask first")
    return desk.answer(decision.id, act, name="ann", via="web")


def edited(stack, desk, decision, n):
    action = Action(name=decision.action.name, arguments={"n": n})
    desk.answer(decision.id, partial(answers.modify, action=action), name="bob", via="web")
    return stack.waiting(decision, round=2)


def test_fifty_take_one_answer_and_leave_fifty_audited_decisions(stack, desk, ask):
    many = [stack.submit("shop", "refund", {"n": n}, agent=ask.agent) for n in range(50)]
    answered = approve(desk, *map(stack.waiting, many))
    assert together.summary(answered) == "Approved 50 requests."
    for one in many:
        last = stack.events(one)[-1]
        assert (last["kind"], last["actor"], last["details"]) == (
            "approved",
            "ann",
            {"together": 50},
        )


def test_bulk_approval_leaves_out_all_that_needs_its_own_answer(stack, desk, ask):
    names = ("grave", "pair", "contract", "chart", "read", "odd", "note")
    special = [*map(ask, names), ask("capped", 6), ask(on_behalf_of="Ann")]
    special.append(edited(stack, desk, ask("read", 2), 3))
    special.append(edited(stack, desk, ask("chart", 2), 3))
    special.append(edited(stack, desk, ask("capped", 1), 9))
    special.append(ask("read", 4, rationale={"risk": {"reversibility": "partial"}}))
    *refused, plain = approve(desk, *special, ask())
    assert [one.id for one in refused if not one.refusal] == []
    assert all(one.status == "waiting" and not one.decision.votes for one in refused)
    assert plain.status == "approved"
    denied = together.deny(desk, shown(*special), name="ann", via="web")
    assert {one.status for one in denied} == {"denied"}


def test_bulk_approval_is_no_override(desk, ask):
    assert {one.status for one in approve(desk, ask(n=1), ask(n=2), name="boss")} == {"waiting"}


def test_a_pause_that_begins_just_before_the_write_stops_it(stack, desk, ask, monkeypatch):
    decision, save = ask(), desk.store.save

    def racing(old, write):
        pause(desk.store, Pause(agent=ask.agent, by="ops", reason="looping"))
        return save(old, write)

    monkeypatch.setattr(desk.store, "save", racing)
    [one] = approve(desk, decision)
    assert one.refusal.endswith("is paused: looping.")
    assert (stack.status(decision), stack.events(decision)[-1]["kind"]) == ("waiting", "refused")


def test_missing_damaged_and_other_peoples_decisions_look_alike(stack, desk, ask):
    real = ask()
    stack.redis.hset(keys.decision("dbad"), "record", "{")
    wanted = {"dnone": 1, "dbad": 1, real.id: 1}
    hidden = together.approve(desk, wanted, name="eve", via="web")
    assert {(one.decision, one.refusal) for one in hidden} == {(None, hidden[0].refusal)}
    answered = together.approve(desk, wanted, name="ann", via="web")
    assert [one.status for one in answered] == [None, None, "approved"]


def test_a_denial_takes_its_twins_and_their_cards_and_is_lifted_once(stack, desk, ask):
    first, *others = [ask(policy="carded") for _ in range(3)]
    for one in others:
        stack.card(one)
    assert deny(desk, first).events[-1].details["twins"] == 2
    for one in others:
        twin = stack.client.get(one.id)
        assert (twin.status, twin.repeats, twin.instead) == ("denied", first.id, "ask first")
        assert {"repeats": first.id} in [event.get("details") for event in stack.events(one)]
        assert "not that" in stack.ended_card(one).fallback + str(stack.ended_card(one).blocks)
    desk.store.lift(others[0].id, "ops")
    assert approve(desk, ask(policy="carded"))[0].status == "approved"


def test_slack_tells_whoever_denied_how_many_twins_went_too(stack, ask):
    first, ann = ask(policy="carded"), stack.user("U01ANN")
    dialog = ann.open(stack.card(first), "Deny")
    ask(policy="carded")
    ann.submit(dialog, {})
    until(lambda: "1 identical request that was waiting" in str(stack.slack.ephemerals))


def test_other_circumstances_make_no_twin(stack, desk, ask):
    first, twin = ask(snapshot={"facts": {"at": 1}}), ask(snapshot={"facts": {"at": 2}})
    others = [
        ask(on_behalf_of="cy"),
        ask(n=2),
        ask(snapshot={"facts": {"vip": True}}),
        ask(policy="forgetful"),
    ]
    others += [
        edited(stack, desk, ask(), 5),
        stack.waiting(stack.submit("shop", "refund", {"n": 1})),
    ]
    deny(desk, first)
    assert stack.status(twin) == "denied"
    assert {stack.status(one) for one in others} == {"waiting"}
    again = ask(on_behalf_of="di")
    assert "denied_before" in again.evaluation.causes
    assert desk.answer(again.id, answers.approve, name="ann", via="web").decision.approved


def test_if_the_denier_dies_no_twin_is_approved_and_workers_end_them(stack, desk, ask, monkeypatch):
    first, raced, left = (ask(policy="forgetful") for _ in range(3))
    monkeypatch.setattr(answering, "deny_twins", lambda store: None)
    deny(desk, first)
    late = desk.answer(raced.id, answers.approve, name="bob", via="web")
    assert late.refusal == "This request was already denied."
    assert stack.ended(left).repeats == first.id
    assert not stack.redis.exists(twins.DOOMED)
    assert approve(desk, ask(policy="forgetful"))[0].status == "approved"


def test_twins_in_one_bulk_denial_are_all_taken(stack, desk, ask):
    *chosen, unshown = [ask() for _ in range(4)]
    said = together.summary(together.deny(desk, shown(*chosen), name="ann", via="web"))
    assert said == "Denied 3 requests. 1 identical request that was waiting is denied too."
    assert stack.client.get(unshown.id).repeats == chosen[0].id
    assert {stack.events(one)[-1]["details"]["together"] for one in chosen} == {3}
    desk.store.lift(chosen[2].id, "ops")
    assert approve(desk, ask())[0].status == "approved"


def test_with_no_worker_rechecks_share_one_wait_and_a_late_twin_is_still_denied(
    tmp_path, monkeypatch
):
    with Stack(tmp_path, CONFIG, slack=False) as stack, closing(Store(stack.url)) as store:
        worker, desk = stack.worker(), Desk(store, None)
        submit = partial(stack.submit, "forgetful", "refund", agent="bot")
        first, *others = [stack.waiting(submit({"n": n})) for n in range(20)]
        worker.kill()
        on_its_way = submit({"n": 0})
        deny(desk, first)
        in_force = stack.redis.hget(keys.FINGERPRINTS, "forgetful")
        stack.redis.hset(keys.FINGERPRINTS, "forgetful", "another")
        monkeypatch.setattr(together, "_PATIENCE", 0.2)
        waited = set()
        answer = desk.answer

        def noting(decision_id, *acts, **how):
            with monkeypatch.context() as patch:
                patch.setattr(
                    "signoff.store.rechecks.Wait.pause", lambda _: waited.add(decision_id) or 0.01
                )
                return answer(decision_id, *acts, **how)

        monkeypatch.setattr(desk, "answer", noting)
        assert all("judged again" in one.refusal for one in approve(desk, *others))
        assert waited <= {others[0].id}
        stack.redis.hset(keys.FINGERPRINTS, "forgetful", in_force)
        stack.worker()
        assert stack.ended(on_its_way).repeats == first.id
        [summary] = stack.cli("policy", "replay", "--json").rows
        assert summary["changed"] == 0


def test_the_terminal_answers_each_for_its_round(stack, desk, ask):
    plain, unseen, named = ask(), *(edited(stack, desk, ask(n=n), n + 10) for n in (2, 3))
    done = stack.cli("approve", plain.id, unseen.id, f"{named.id}:2", "--as", "ann", "--json")
    assert [row["status"] for row in done.rows] == ["approved", "waiting", "approved"]
    assert done.returncode == 1
    assert f"{unseen.id}:2" in done.rows[1]["refusal"]
    granted = stack.cli("approve", ask("gift").id, "--as", "ann", "--grant", "30m", "--json")
    assert (granted.rows[0]["status"], granted.rows[0]["granted"]["by"]) == ("approved", "ann")


def test_the_inbox_shows_similar_requests_whole_and_offers_a_grant(tmp_path):
    with Stack(tmp_path, CONFIG, slack=False) as stack:
        stack.worker()
        submit = partial(stack.submit, "shop", agent="bot")
        similar = [stack.waiting(submit("refund", {"to": f"customer-{n}"})) for n in range(3)]
        twins = [stack.waiting(submit("grave")) for _ in range(2)]
        stack.waiting(submit("gift"))
        done = stack.cli("inbox", "--as", "ann", input="a\napprove all\nd\n\n\ng\nsoon\ng\n5m\n")
        before, _, after = done.stdout.partition("approve all")
        assert all(f"customer-{n}" in before for n in range(3))
        assert "Approved 3 requests." in after
        assert "1 identical request" in after
        assert "nothing was approved" in done.stderr
        assert [stack.status(one) for one in similar + twins] == ["approved"] * 3 + ["denied"] * 2
        assert stack.ended(submit("gift")).approved

        [report] = stack.cli("report", "--json", "--min-count", "1").rows[:1]
        counted = {name: n for name, n in report["answers"].items() if n}
        assert counted == {"approved": 1, "denied": 1, "approved_together": 3, "denied_as_twin": 1}
        assert stack.cli("policy", "replay", "--json").rows[-1]["changed"] == 0
        assert stack.cli("audit", "verify").returncode == 0


def test_a_token_answers_several_within_its_policies_and_gives_a_grant(stack, ask):
    def post(path, **body):
        return httpx.post(f"{stack.http}/v1/decisions/{path}", json=body, headers=headers)

    headers = {"Authorization": f"Bearer {stack.token('ann', 'shop', kind='approver')}"}
    mine, stale, beyond = ask(), ask(n=2), ask(policy="forgetful")
    reply = post("answers", answer="approve", decisions={mine.id: 1, stale.id: 2, beyond.id: 1})
    assert [one["status"] for one in reply.json()["answered"]] == ["approved", "waiting", None]
    too_many = dict.fromkeys(map(str, range(together.MOST + 1)), 1)
    assert post("answers", answer="deny", decisions=too_many).status_code == 422
    assert post(f"{stale.id}/approve", grant="2h").status_code == 403
    assert post(f"{stale.id}/approve", grant="30m").json()["status"] == "approved"
    assert stack.ended(stack.submit("shop", "refund", {"n": 3}, agent=ask.agent)).approved
