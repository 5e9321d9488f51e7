"""What approvers and auditors see of lookups, and of a policy that changes under a decision."""

import json
import signal
import time
from urllib.request import Request, urlopen

import pytest
import yaml

from signoff import Conflict
from signoff.audit.verify import verify_redis
from signoff.schemas.values import decode, encode
from signoff.store import keys
from tests.support.loopback import LoopbackServer, Response
from tests.support.stack import Stack
from tests.support.waiting import until

KEY = "the audit key"
ANN, BOB, CY = "U01ANN", "U02BOB", "U03CY"
ODD = {"note": '=1+1;@x "\\\u2028\x85é\n', "deep": json.loads("[" * 63 + "]" * 63), "none": None}
"""What an export could mangle."""


class Office(Stack):
    """Each test has a policy of its own, and changes only that."""

    def __init__(self, folder, source):
        self.bookings = {}
        source.respond = self._booking
        booking = {"get": source.url + "/{action.arguments.id}", "critical": ["cabin"]}
        rules = [
            {"name": "vip", "when": "action.arguments.id == 'vip'", "tier": 3, "channel": "C0VIP"},
            {"name": "log", "when": "action.name == 'log'", "tier": 2, "channel": "C0LOG"},
            {"name": "trial", "when": "action.name == 'change'", "tier": 4, "shadow": True},
        ]
        self.policies = {
            name: {
                "lookups": {"booking": booking},
                "rules": rules,
                "approval": {"channel": "C0ALL", "role": name, "override_role": name},
            }
            for name in ("plain", "tightened", "denied", "revoked", "dropped", "unknown")
        }
        self.roles = {name: [ANN, BOB, CY] for name in (*self.policies, "legal")}
        for name in ("tightened", "dropped"):
            self.policies[name]["approval"]["quorum"] = 2
        super().__init__(folder, self._text(), SIGNOFF_AUDIT_KEY=KEY)

    def _booking(self, verb, path, headers, body):
        found = self.bookings.get(path[1:], {"cabin": "basic", "for": path[1:]})
        return Response(200, found) if found else Response(503, "down")

    def _text(self):
        return yaml.safe_dump(
            json.loads(json.dumps({"roles": self.roles, "policies": self.policies}))
        )

    def reload(self, policy, **rule):
        if rule:
            rules = self.policies[policy]["rules"]
            self.policies[policy]["rules"] = [*rules, {"name": "new", "when": "true", **rule}]
        self.config_file.write_text(self._text())
        before = self.redis.hget(keys.FINGERPRINTS, policy)
        self.processes[0].popen.send_signal(signal.SIGHUP)
        until(lambda: self.redis.hget(keys.FINGERPRINTS, policy) != before)

    def says(self, *arguments):
        done = self.cli(*arguments)
        assert done.returncode == 0, done.stdout + done.stderr
        return " ".join(done.stdout.split())

    def approve(self, decision, *people):
        for person in people:
            self.user(person).click(self.card(decision, decision.round), "Approve")
            self.until(decision, lambda d, me=person: me in [vote.by for vote in d.votes])


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    source = LoopbackServer(None)
    with Office(tmp_path_factory.mktemp("office"), source) as office:
        yield office.start()
    source.stop()


def test_a_tightened_decision_s_card_is_redrawn(office):
    decision, card = office.ask("tightened", "change", {"id": "a"})
    assert "booking.cabin (critical): basic" in card.text
    office.approve(decision, ANN)
    office.slack.card(decision.id, button="Modify", text=f"so far <@{ANN}>")

    office.roles["tightened"].remove(ANN)
    office.reload("tightened", tier=4, role="legal", description="Legal reads these now.")

    card = office.slack.card(decision.id, text="Legal reads these now.")
    assert card.text.startswith("🚨 Escalation")
    assert "0 of 2 from tightened" in card.text
    assert "of 1 from legal" in card.text
    assert list(card.buttons) == ["Approve", "Deny", "Explain more"]


def test_a_card_that_a_new_rule_denies_names_the_rule_and_nobody(office):
    decision, _ = office.ask("denied", "change", {"id": "a"})
    office.reload("denied", deny="Changes are frozen.")
    text = office.ended_card(decision).text
    assert text.startswith("⛔ Denied · change\n*Why*\nChanges are frozen. (rule 'new')")


def test_an_approval_that_is_revoked_or_stale_says_so_and_why(office):
    notice = office.ended(office.submit("revoked", "log", {"id": "a"}))
    assert office.ended_card(notice).channel == "C0LOG"
    stale, _ = office.ask("plain", "change", {"id": "moves"})
    office.approve(stale, ANN)
    office.slack.card(stale.id, text="✅ Approved")

    office.reload("revoked", deny="Logs are frozen.")
    office.bookings["moves"] = {"cabin": "business"}
    with pytest.raises(Conflict):
        office.client.claim(stale.id, stale.action)

    whys = {
        notice.id: "revoked, so it cannot be claimed: Logs are frozen.",
        stale.id: "stale, so it cannot be claimed: critical values have changed: lookups.booking.",
    }
    for decision_id, why in whys.items():
        assert office.slack.card(decision_id, text=why).text.startswith("🚫 Approved, but now")
    listed = office.says("list", "--status", "approved")
    assert all(why in listed for why in whys.values())
    assert f"{notice.id} approved, revoked Revoked The approval is" in office.says(
        "show", notice.id
    )
    trail = office.says("audit", "show", stale.id)
    assert "Revoked critical values have changed" in trail
    assert 'booking: {"cabin":"business"}' in trail.split("Looked up again, round 1")[1]


def test_an_edit_takes_the_card_to_its_rule_s_channel_and_the_trail_has_each_round(office):
    decision, card = office.ask("plain", "change", {"id": "a"})
    ann = office.user(ANN)
    ann.submit(ann.open(card, "Modify"), {"id": "vip"})
    second = office.card(decision, 2)
    assert (card.channel, second.channel) == ("C0ALL", "C0VIP")
    office.slack.card(decision.id, text="A newer card in <#C0VIP> replaces this one.")

    token = office.token(BOB, kind="approver")
    url = f"{office.http}/v1/decisions/{decision.id}"
    with urlopen(Request(url, headers={"Authorization": f"Bearer {token}"})) as reply:
        copy = json.load(reply)
    assert copy["lookups"]["booking"]["value"] == {"cabin": "basic", "for": "vip"}
    assert "trial" not in str(copy) + office.says("inbox", "--as", BOB, "--json")

    office.user(BOB).click(second, "Approve")
    trail = office.says("audit", "show", office.ended(decision).id)
    assert 'Looked up, round 1 booking: {"cabin":"basic","for":"a"}' in trail
    assert 'Looked up, round 2 booking: {"cabin":"basic","for":"vip"}' in trail
    assert "Shadow rules, round 2 trial matched" in trail
    assert f"signoff policy show {decision.fingerprint}" in trail


def test_a_trail_with_a_dropped_vote_and_odd_lookups_verifies_in_every_form(office):
    office.bookings["odd"] = None
    decision, _ = office.ask("dropped", "change", {"id": "odd"})
    office.approve(decision, ANN)
    office.bookings["odd"] = {"cabin": "basic", "log": "x" * 200_000, **ODD}
    office.roles["dropped"].remove(ANN)
    office.reload("dropped")
    office.until(decision, lambda d: not d.votes)
    office.approve(decision, BOB, CY)

    assert office.ended(decision).decided_by == (BOB, CY)
    trail = office.says("audit", "show", decision.id)
    assert f"Votes dropped {ANN}, by the recheck" in trail
    assert ANN not in trail.split("Decided by")[1].split("Why")[0]
    assert "round 1 booking has no value: the lookup 'booking' failed" in trail
    assert verify_redis(office.url, KEY) == []
    for name in ("all.csv", "all.jsonl"):
        office.says("audit", "export", "--output", name)
        office.says("audit", "verify", name)
    [unchecked] = verify_redis(office.url)
    assert "seals" in unchecked.cause


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"lookups": {"booking": {"value": {"cabin": "first", "for": "a"}}}}, "was looked up"),
        ({"lookups": {"booking": {"problem": "down"}}}, "was looked up"),
        ({"lookups": {}}, "was looked up"),
        ({"revoked": "Says who?"}, "its trail does not"),
    ],
)
def test_a_record_that_departs_from_its_trail_fails_verification(office, change, cause):
    decision = office.ended(office.submit("plain", "log", {"id": "a"}))
    office.until(decision, lambda d: d.delivery.state == "delivered")
    stored = office.redis.hget(key := keys.decision(decision.id), "record")
    record = decode(stored)
    record["decision"] |= change
    office.redis.hset(key, "record", encode(record))
    problems = verify_redis(office.url, KEY)
    office.redis.hset(key, "record", stored)
    assert [(one.decision, cause in one.cause) for one in problems] == [(decision.id, True)]


def test_a_click_is_not_taken_if_its_own_recheck_adds_a_warning(office):
    decision, card = office.ask("unknown", "change", {"id": "flaky"})
    office.bookings["flaky"] = None
    office.redis.zrem(keys.status("waiting"), decision.id)  # So that the reload passes it by.
    office.reload("unknown", deny="No.", when="lookups.booking.cabin == 'basic'")
    office.user(ANN).click(card, "Approve")
    assert "status 503" in office.slack.told(ANN, "There is a new warning").text
    assert office.client.get(decision.id).votes == ()


def test_without_a_worker_to_recheck_a_dialog_says_so_in_time_and_can_still_deny(office):
    decision, card = office.ask("plain", "change", {"id": "a"})
    bob = office.user(BOB)
    override, deny = bob.open(card, "Override"), bob.open(card, "Deny")
    office.processes[0].kill()
    office.redis.hset(keys.FINGERPRINTS, "plain", "that of a worker which then died")

    def in_time(act, *arguments):
        began, reply = time.monotonic(), act(*arguments)
        assert time.monotonic() - began < 3
        return reply

    problem = in_time(bob.submit, override, {"Reason": "urgent"}).errors["Reason"]
    assert problem.startswith("Your answer was not taken: the request must be judged again")
    assert not in_time(bob.submit, deny, {"Reason": "no"}).errors
    office.ended(decision)
    assert office.client.get(decision.id).reason == f"denied by {BOB}: no"
