"""Timed grants, against two racing workers."""

import json
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from functools import partial

import httpx2
import pytest

from signoff import Action, Conflict, Unavailable
from signoff.channels import granting
from signoff.channels.desk import Desk
from signoff.channels.slack.api import Slack
from signoff.machine import answers
from signoff.store import grants, keys, operations, pauses_and_limits, versions
from signoff.store.decisions import Store
from signoff.store.pauses_and_limits import Pause
from tests.release.conftest import released  # noqa: F401
from tests.support.browser import check_access, chromium, signed_in
from tests.support.stack import Stack
from tests.support.waiting import until

ANN, BOB, EVE = "U01ANN", "U02BOB", "U05EVE"
HOUR = timedelta(hours=1)
CONFIG = """
roles: {finance: [U01ANN, U02BOB], oncall: [S0ONCALL1]}
auditors: [U04AUDREY]
policies:
  refunds:
    rules:
      - {name: large, when: 'action.arguments.amount > 100', tier: 3}
      - {name: huge, when: 'action.arguments.amount > 9000', tier: 4}
    approval: {channel: C0REFUNDS, role: finance}
    grants: {up_to: 1h, uses: 5, same: [customer]}
  limited:
    extend: refunds
    limits: [{name: hourly, max: 2, window: 1h, per: agent}]
  looked_up:
    extend: refunds
    lookups: {parsed: {call: 'source:standing'}}
  grouped: {extend: refunds, approval: {role: oncall}}
  changing: {extend: refunds, max_rounds: 3}
  plain: {extend: refunds, grants: off}
"""


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    (folder / "source.py").write_text("def standing(action, snapshot):\n    return 'good'\n")
    with Stack(folder, CONFIG, SIGNOFF_AUDIT_KEY="dummy-audit-key") as stack:
        second = stack.spawn("worker")
        stack.start()
        second.logged("worker ready")
        yield stack
        assert '"level": "error"' not in stack.logs


@pytest.fixture(scope="module")
def desk(stack):
    with closing(Store(stack.url)) as store:
        yield Desk(store, Slack(stack.slack.bot_token, stack.slack.url, timeout=10))


class Agent:
    """One of its own for each test, so that no grant reaches another's requests."""

    def __init__(self, stack, desk):
        self.stack, self.desk, self.policy = stack, desk, "refunds"
        self.name = f"agent-{uuid.uuid4().hex[:8]}"

    def ask(self, amount=200, customer="acme", **request):
        """Returns once it is waiting, or has ended."""
        arguments = {"amount": amount, "customer": customer, "api_key": "hunter2-hunter2"}
        action = {"name": "refund", "arguments": arguments}
        sent = self.stack.submit(self.policy, **{"agent": self.name, "action": action, **request})
        return self.stack.until(sent, lambda one: one.ended or one.status == "waiting")

    def give(self, decision, name=ANN, lasting=HOUR):
        said = {"name": name, "via": "terminal", "round": decision.round}
        return granting.approve(self.desk, decision.id, lasting=lasting, **said)

    def grant(self, **request):
        return self.give(self.ask(**request)).grant

    def swept(self, grant):
        until(lambda: grants.progress(self.desk.store, grant.id)[1])

    @property
    def listed(self):
        return [h.grant for h in granting.in_force(self.desk) if h.grant.agent == self.name]


@pytest.fixture
def agent(stack, desk):
    return Agent(stack, desk)


def test_a_use_is_an_audited_decision_of_its_own_that_asks_nobody(stack, agent):
    agent.policy = "looked_up"
    grant = agent.grant()
    used = agent.ask(300)

    assert (used.status, used.decided_by, used.grant.id) == ("approved", (ANN,), grant.id)
    assert "nobody read it" in used.reason
    *_, ending = events = stack.events(used)
    assert [event["kind"] for event in events] == ["submitted", "proposed", "approved"]
    assert (ending["actor"], ending["via"], ending["details"]["grant"]) == (ANN, "grant", grant.id)
    assert used.delivery is None
    assert [one.uses_left for one in agent.listed] == [4]
    assert stack.client.claim(used.id, used.action).execution == "unknown"


def test_a_grant_that_is_used_up_costs_later_requests_no_round_trip(agent, desk, monkeypatch):
    grant = agent.grant()
    subject = grants.get(desk.store, grant.id).subject
    assert all(agent.ask().approved for _ in range(grant.uses))
    monkeypatch.setattr(desk.store, "commit", lambda *_: pytest.fail("it was checked in Redis"))
    assert grants.covering(desk.store, grant.policy, subject)[0] == []


def test_it_covers_only_what_is_similar_and_routine(agent):
    agent.grant(customer=7)
    unsure = {"risk": {"sensitivity": "pii"}}
    others = [
        agent.ask(customer="7"),
        agent.ask(customer=None),
        agent.ask(customer=7, agent="someone-else"),
        agent.ask(customer=7, on_behalf_of=ANN),
        agent.ask(50, customer=7),
        agent.ask(9500, customer=7),
        agent.ask("broken", customer=7),
        agent.ask(customer=7, rationale=unsure),
        agent.ask(action={"name": "pay", "arguments": {"amount": 200, "customer": 7}}),
    ]
    assert [one.status for one in others] == ["waiting"] * len(others)
    assert agent.ask(customer=7).approved


@pytest.mark.parametrize(
    ("policy", "request_", "given", "cause"),
    [
        ("refunds", {}, {"lasting": HOUR * 2}, "allows up to 1h, not 2h"),
        ("plain", {}, {}, "allows no grants"),
        ("refunds", {"amount": 9500}, {}, "it is tier 4"),
        ("refunds", {"customer": None}, {}, "no argument 'customer'"),
        ("refunds", {"on_behalf_of": ANN}, {}, "on your behalf"),
        ("refunds", {}, {"name": EVE}, "not permitted"),
    ],
)
def test_a_refused_grant_approves_nothing(stack, agent, policy, request_, given, cause):
    agent.policy = policy
    decision = agent.ask(**request_)
    assert cause in agent.give(decision, **given).done.refusal
    assert (stack.status(decision), agent.listed) == ("waiting", [])


def test_racing_clicks_give_one_grant_and_racing_workers_keep_to_its_cap(stack, agent):
    first, *backlog = (agent.ask(amount) for amount in (200, 201, 202))
    with ThreadPoolExecutor(16) as pool:
        clicks = [pool.submit(agent.give, first) for _ in range(3)]
        burst = list(pool.map(agent.ask, range(300, 324)))
    [grant] = filter(None, (click.result().grant for click in clicks))
    agent.swept(grant)

    after = [stack.client.get(one.id) for one in backlog + burst]
    assert [one.grant.id for one in after if one.approved] == [grant.id] * 5
    assert agent.listed == []


def test_it_clears_what_waits_but_for_what_someone_objected_to(stack, desk, agent):
    first, alike, doubted, edited = (agent.ask(amount) for amount in (200, 201, 202, 203))
    desk.answer(doubted.id, partial(answers.begin, doing="deny"), name=BOB, via="slack")
    edit = Action(name="refund", arguments={**edited.action.arguments, "amount": 150})
    desk.answer(edited.id, partial(answers.modify, action=edit), name=BOB, via="slack")
    stack.waiting(edited, round=2)

    agent.swept(agent.give(first).grant)

    assert [stack.status(one) for one in (alike, doubted, edited)] == ["approved", *["waiting"] * 2]
    assert stack.client.claim(alike.id, alike.action).claim


@pytest.mark.parametrize("paused", [False, True])
def test_a_backlog_whose_worker_died_is_taken_up_again(stack, desk, agent, monkeypatch, paused):
    first, alike = agent.ask(200), agent.ask(201)
    monkeypatch.setattr("signoff.store.rechecks.unhurried", lambda *_: [])
    monkeypatch.setattr(granting, "_BACKLOG_WITHIN", 0)
    grant = agent.give(first).grant
    if paused:
        pauses_and_limits.pause(desk.store, Pause(agent=agent.name))
    stack.redis.zadd(grants.BACKLOGS, {grant.id: 0}, xx=True)  # Its lease has run out.
    agent.swept(grant)
    assert stack.status(alike) == ("waiting" if paused else "approved")


def test_a_card_that_was_waiting_says_that_a_grant_approved_it(stack, agent):
    stack.card(alike := agent.ask(200))
    agent.give(agent.ask(201))
    assert "under a grant" in stack.ended_card(alike).text


def test_a_modified_decision_grants_what_was_approved(stack, desk, agent):
    asked = agent.ask(customer="wrong")
    edit = Action(name="refund", arguments={**asked.action.arguments, "customer": "right"})
    desk.answer(asked.id, partial(answers.modify, action=edit), name=BOB, via="slack")
    assert '"right"' in agent.give(stack.waiting(asked, round=2)).grant.covers
    assert (agent.ask(300, "right").approved, agent.ask(300, "wrong").approved) == (True, False)


def test_a_denial_a_pause_and_a_limit_each_outrank_it(stack, desk, agent):
    agent.policy = "limited"
    first, denied, *backlog = (agent.ask(amount) for amount in range(200, 205))
    desk.answer(denied.id, answers.deny, name=BOB, via="slack")
    agent.swept(agent.give(first).grant)
    assert [stack.status(one) for one in backlog] == ["approved", "approved", "waiting"]
    assert "exceed the limit" in agent.ask(300).evaluation.warnings[0]
    assert agent.ask(201).repeats == denied.id

    agent.policy = "refunds"
    first = agent.ask(200)
    agent.grant(customer="other")
    pauses_and_limits.pause(desk.store, Pause(agent=agent.name))
    assert "is paused" in agent.give(first).done.refusal
    assert (stack.status(first), agent.ask(202, "other").status) == ("waiting", "waiting")
    pauses_and_limits.resume(desk.store, Pause(agent=agent.name))
    assert agent.ask(203, "other").approved


def test_no_use_follows_its_end_or_its_revocation(stack, desk, agent):
    brief = agent.give(agent.ask(), lasting=timedelta(milliseconds=50)).grant
    until(lambda: desk.store.now() > brief.ends_at)
    late = agent.ask(300)
    assert late.status == "waiting"

    grant = agent.give(late).grant
    [row] = [row for row in stack.cli("grant", "list", "--json").rows if row["id"] == grant.id]
    assert (row["by"], row["uses_left"]) == (ANN, 5)
    assert stack.cli("grant", "revoke", grant.id).returncode == 0
    assert agent.ask(301).status == "waiting"
    trail = [one for one in operations.entries(desk.store) if grant.id in json.dumps(one)]
    assert [one["kind"] for one in trail] == ["granted", "grant_revoked"]


def test_it_ends_for_good_when_its_giver_leaves_a_slack_group(stack, agent):
    def members(*names):
        stack.slack.groups["S0ONCALL1"] = list(names)
        stack.redis.delete(keys.group("S0ONCALL1"), keys.group_lookup("S0ONCALL1"))

    agent.policy = "grouped"
    members(ANN)
    agent.grant()
    claimed, unclaimed = agent.ask(300), agent.ask(301)
    assert stack.client.claim(claimed.id, claimed.action).claim

    members(ANN)
    stack.redis.set(keys.group_lookup("S0ONCALL1"), "failed")
    assert (agent.ask(302).status, len(agent.listed)) == ("waiting", 1)
    with pytest.raises((Conflict, Unavailable), match="Slack cannot say"):
        stack.client.claim(unclaimed.id, unclaimed.action)

    members(BOB)
    assert agent.ask(303).status == "waiting"
    with pytest.raises(Conflict, match="has left the role oncall"):
        stack.client.claim(unclaimed.id, unclaimed.action)
    members(ANN)
    assert (agent.ask(304).status, agent.listed) == ("waiting", [])


def test_a_new_policy_ends_it_for_good_and_revokes_only_what_now_needs_more(stack, desk, agent):
    def reload(keys):
        before = versions.in_force(desk.store)["changing"]
        stack.config_file.write_text(CONFIG.replace("max_rounds: 3", keys))
        assert stack.cli("reload").returncode == 0
        until(lambda: versions.in_force(desk.store)["changing"] != before)

    agent.policy = "changing"
    agent.grant()
    small, large = agent.ask(300), agent.ask(800)
    reload("rules: [{name: new, when: 'action.arguments.amount > 500', tier: 3}]")
    assert stack.client.claim(small.id, small.action).claim
    with pytest.raises(Conflict, match="it matches the rule 'new'"):
        stack.client.claim(large.id, large.action)

    reload("max_rounds: 3")
    assert (agent.ask(301).status, agent.listed) == ("waiting", [])


def test_tokens_list_and_revoke_what_concerns_them(stack, agent):
    grant = agent.grant()

    def call(method, path, name, kind="approver"):
        token = {"Authorization": f"Bearer {stack.token(name, 'refunds', kind=kind)}"}
        return httpx2.request(method, f"{stack.http}/v1/grants{path}", headers=token)

    callers = [(BOB, "approver"), ("audrey", "auditor"), (EVE, "approver"), ("bot", "agent")]
    assert [grant.id in call("GET", "", *one).text for one in callers] == [True, True, False, False]
    revoked = [call("POST", f"/{grant.id}/revoke", *one).status_code for one in reversed(callers)]
    assert (revoked, agent.listed) == ([403, 404, 403, 200], [])


def test_the_page_lists_and_revokes(stack, agent):
    grant = agent.grant(customer="<script>alert(1)</script>")
    with chromium() as browser, signed_in(browser, stack, BOB) as page:
        page.get_by_role("link", name="Grants").click()
        assert (
            "<script>alert(1)"
            in page.get_by_role("listitem").filter(has_text=grant.id).inner_text()
        )
        check_access(page)
        page.get_by_role("button", name=f"Revoke {grant.id}").click()
        page.get_by_text("Revoked.").wait_for()
    assert agent.listed == []


def test_the_released_client_claims_a_use(stack, agent, released):  # noqa: F811
    agent.grant()
    used = agent.ask(300)
    code = (
        "import sys, signoff; assert signoff.__file__.startswith(sys.argv[3]);"
        "c = signoff.Client(sys.argv[1]); d = c.get(sys.argv[2]); c.claim(d.id, d.action)"
    )
    command = [sys.executable, "-c", code, stack.url, used.id, released]
    subprocess.run(command, cwd=released, env={**stack.env, "PYTHONPATH": released}, check=True)
    assert stack.client.get(used.id).execution == "unknown"


def test_all_of_that_verifies_and_no_grant_holds_a_secret(stack, agent):
    agent.grant()
    assert agent.ask(300).grant
    verified = stack.cli("audit", "verify")
    assert verified.returncode == 0, verified.stdout + verified.stderr
    replayed = stack.cli("policy", "replay", "--json")
    assert replayed.returncode == 0, replayed.stdout + replayed.stderr
    stored = [stack.redis.hget(key, "held") for key in stack.redis.keys("signoff:grant:*")]
    assert stored
    assert b"hunter2" not in b"".join(stored)
