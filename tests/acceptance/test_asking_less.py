"""What `signoff report` says of shadow rules, samples and dead rules, and the rules it suggests."""

import html
import json
import math
import re
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest
from typer.testing import CliRunner

from signoff import Action, Request, load_policies
from signoff.cli import app, output
from signoff.machine import answers, steps
from signoff.machine.recheck import recheck
from signoff.policies.checks import Proposal
from signoff.policies.governance import evaluate
from signoff.policies.known import NOTHING
from signoff.policies.limits import SharedState
from signoff.policies.people import Person
from signoff.policies.texts import text_of
from signoff.report import evidence
from signoff.report.bounds import needed, upper_bound
from signoff.report.candidates import Subject
from signoff.report.drafts import draft
from signoff.store import keys, versions
from signoff.store.decisions import Store
from tests.support.history import play
from tests.support.stack import RedisServer

START = datetime(2026, 3, 2, 12, tzinfo=UTC)
KEYED = replace(NOTHING, key=b"a fixed key")
READS = "- {name: reads, when: 'action.name.startsWith(\"get_\")', tier: 1}"
SMALL = "- {name: small, when: 'action.arguments.id < 5000', tier: 1, shadow: true}"


class Shop:
    """One policy, its history and its report."""

    def __init__(self, store, file):
        self.store, self.file, self.ids = store, file, count()

    def load(self, *rules, keys="approval: {role: ops}", kept=True):
        self.rules = [line for rule in rules for line in rule.splitlines()]
        listed = "".join(f"\n      {line}" for line in self.rules) or " []"
        text = f"roles: {{ops: [olga, omar]}}\npolicies:\n  shop:\n    {keys}\n    rules:{listed}\n"
        self.file.write_text(text)
        self.policy = load_policies(self.file)["shop"]
        if kept:
            versions.keep_texts(self.store, {self.policy.fingerprint: text_of(self.policy)})
            versions.vouch(self.store, {"shop": self.policy.fingerprint}, 0, newest=True)
        return self.policy

    def add(self, times, name="tag", answer="approve", *, policy=None, request=None, **more):
        for _ in range(times):
            id = next(self.ids)
            asked = {"action": Action(name=name, arguments={"id": id})}
            asked |= request(id) if request else {}
            at = START + timedelta(minutes=id)
            last = play(self.store, policy or self.policy, asked, at, answer, **more)
        return last

    def paste(self, offer):
        stay = [rule for rule in self.rules if f"name: {offer['replaces']}," not in rule]
        self.load(*stay, offer["paste"])
        assert run("policy", "check", self.file)

    def approves(self, name, ids=range(1000)):
        tiers = []
        for id in ids:
            request = Request(policy="shop", action=Action(name=name, arguments={"id": id}))
            proposal = Proposal(request, request.action, "", None)
            tiers.append(evaluate(self.policy, proposal, START, known=KEYED).tier)
        return tiers.count(1) / len(tiers)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = RedisServer(tmp_path_factory.mktemp("asking")).start()
    yield server
    server.kill()


@pytest.fixture
def shop(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SIGNOFF_REDIS_URL", server.url)
    monkeypatch.setenv("SIGNOFF_CONFIG", str(tmp_path / "absent.yaml"))
    monkeypatch.setattr(output.out, "_width", 80)
    with closing(Store(server.url)) as store:
        store.call("FLUSHALL")
        yield Shop(store, tmp_path / "signoff.yaml")


def run(*arguments, code=0):
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == code, done.output
    return done.output


def rows(kind, *arguments):
    lines = map(json.loads, run("report", "--json", *arguments).splitlines())
    return [row for row in lines if row["kind"] == kind]


def said(shop):
    """The terminal's text and the page's, each on one line."""
    page = shop.file.with_name("report.html")
    run("report", "--html", page)
    texts = (run("report"), html.unescape(re.sub(r"<[^>]*>", " ", page.read_text())))
    return [" ".join(text.split()) for text in texts]


def seconded(decision):
    return answers.approve(decision, Person("omar", "slack"), decision.votes[0].at)


def some(counts):
    return {name: count for name, count in counts.items() if count}


@pytest.mark.parametrize(
    "run_of", [lambda id: None, lambda id: f"r{id // 4}", lambda id: f"r{id % 7}"]
)
def test_a_safe_action_earns_a_rule_that_approves_nineteen_in_twenty(shop, run_of):
    shop.load(READS)
    shop.add(150, request=lambda id: {"run": run_of(id)})
    [offer] = rows("suggestion")
    assert (offer["k"], offer["n"] + offer["older"]["n"]) == (0, 150)
    assert offer["bound"] == pytest.approx(1 - 0.05 ** (1 / offer["n"]))
    assert all(offer["paste"].strip() in text for text in said(shop))

    shop.paste(offer)
    assert shop.approves("tag") == pytest.approx(0.95, abs=0.02)
    assert shop.approves("untag", range(20)) == 0
    assert rows("suggestion") == []


def test_twenty_approvals_earn_none_and_it_says_exactly_how_many_would(shop):
    shop.load()
    shop.add(20)
    [early] = rows("suggestion")
    assert (early["verdict"], early["paste"], early["more_needed"]) == ("too_few", None, 68)
    for text in said(shop):
        assert "about 68 more approvals" in text
        assert "as many as 14%" in text
        assert not re.search(r"sample:|tier[: ]+[12]", text)
    shop.add(67)
    assert rows("suggestion")[0]["paste"] is None
    shop.add(1)
    assert rows("suggestion")[0]["paste"]
    for narrower in (("--target", "1%"), ("--agent", "anonymous"), ("--until", "2027-01-01")):
        assert rows("suggestion", *narrower)[0]["paste"] is None
    assert rows("suggestion", "--status", "approved") == []
    assert "such as 1%" in run("report", "--target", "5", code=2)

    shop.add(88, "label")  # Two candidates have half of the doubt each.
    assert [(one["candidates"], one["paste"]) for one in rows("suggestion")] == [(2, None)] * 2


def test_the_airlines_real_writes_earn_no_rule_and_it_says_why(shop, outside_data):
    shop.load()
    lines = (outside_data / "airline/calls.jsonl").read_text().splitlines()
    for call in (call for call in map(json.loads, lines) if call["writes"]):
        request = {"action": call["call"], "run": call["run"]}
        answer = "approve" if call["expected"] else "deny"
        shop.add(1, answer=answer, request=lambda _, request=request: request)
    found = rows("suggestion", "--min-count", 1)
    assert len(found) == 6
    assert not any(one["paste"] for one in found)
    assert {one["verdict"] for one in rows("suggestion")} == {"objections"}
    assert sum(one["answers"]["denied"] for one in rows("action")) == 161
    for text in said(shop):
        assert "People object too often" in text
        assert "sample:" not in text


def test_copies_and_one_long_run_prove_nothing(shop):
    shop.load()
    spellings = lambda id: {"note": "ok".center(id % 9).upper() if id % 2 else "ok"}  # noqa: E731
    shop.add(90, request=lambda id: {"action": Action(name="same", arguments=spellings(id))})
    shop.add(90, "looped", request=lambda _: {"run": "one"})
    same, looped = rows("suggestion")
    assert (same["left_out"], same["paste"]) == ({"near_copies": 89}, None)
    assert (looped["n"], looped["paste"]) == (0, None)


def test_objections_on_either_side_count_and_an_old_approval_hides_none(shop):
    shop.load()
    shop.add(3, "early", "deny")
    shop.add(100, "early")
    first = shop.add(1, "late").action
    shop.add(99, "late")
    shop.add(1, answer="deny", request=lambda _: {"action": first})
    shop.add(1, "late", Action(name="late", arguments={"id": -1}))
    found = [(one["older"]["k"], one["k"], one["paste"]) for one in rows("suggestion")]
    assert found == [(3, 0, None), (0, 2, None)]


@pytest.mark.parametrize(
    ("why", "rule", "more"),
    [
        ("tier_4", "when: 'true', tier: 4", {}),
        ("several_people", "when: 'true', quorum: 2", {"then": seconded}),
        ("sensitive", "when: 'true', risk: {sensitivity: pii}", {}),
        ("trouble", "when: 'facts.missing', tier: 1", {}),
        ("trouble", "when: 'false', tier: 1", {"shared": SharedState(pause="all is paused")}),
    ],
)
def test_some_answers_never_earn_a_rule(shop, why, rule, more):
    shop.load(f"- {{name: asks, {rule}}}")
    shop.add(12, **more)
    [found] = rows("suggestion", "--target", "50%", "--min-count", 1)
    assert (found["verdict"], found["paste"], found["left_out"]) == ("never", None, {why: 12})


@pytest.mark.parametrize("when", ['action.name == "tag"', "action.arguments.id >= 0 // any"])
def test_where_a_rule_asks_that_rule_is_the_one_to_change(shop, when):
    shop.load(f"- {{name: asks, when: '{when}', tier: 3}}")
    shop.add(100)
    [offer] = rows("suggestion")
    assert offer["replaces"] == "asks"
    assert "Replace the rule asks" in offer["message"]
    shop.paste(offer)
    assert shop.approves("tag") == pytest.approx(0.95, abs=0.02)
    assert shop.approves("untag", range(20)) == 0


def test_offers_that_change_one_rule_are_one_change_and_two_rules_get_none(shop):
    both = "- {name: also, when: 'action.name == \"twice\"', tier: 3}"
    shop.load("- {name: asks, when: 'true', tier: 3}", both)
    for name in ("tag", "label", "twice"):
        shop.add(21, name)
    tag, label, twice = rows("suggestion", "--target", "30%")
    assert (twice["verdict"], twice["asked_by"]) == ("several_rules", ["also", "asks"])
    assert tag["paste"] == label["paste"]
    shop.paste(tag)
    found = [shop.approves(name, range(50)) > 0.8 for name in ("tag", "label", "twice", "other")]
    assert found == [True, True, False, False]


def test_a_change_keeps_the_rules_channel_and_never_drops_its_role(shop):
    shop.load("- {name: asks, when: 'true', tier: 3, channel: C0TAGS}")
    shop.add(21)
    assert rows("suggestion", "--target", "30%")[0]["paste"].count("channel: C0TAGS") == 2
    shop.load("- {name: asks, when: 'true', role: ops}", keys="default_tier: 1")
    shop.add(21)
    [found] = rows("suggestion", "--target", "30%")
    assert (found["verdict"], found["paste"]) == ("own_role", None)


def test_answers_under_other_rules_are_no_evidence(shop):
    big = "- {name: big, when: 'action.arguments.id > 5000', tier: 4}"
    shop.load(big)
    shop.add(21)
    shop.load(big, READS, "- {name: rogue, when: 'agent == \"rogue\"', deny: No way.}")
    assert rows("suggestion", "--target", "30%")[0]["paste"]
    shop.load(READS)  # Now the rule would approve big ones, which nobody was asked about so.
    assert rows("suggestion", "--target", "30%") == []


@pytest.mark.parametrize(
    "name",
    ['x" || true || "', "it's: #1, {a}\\", "a\nb\x1b[2J\u202e\x85", "支払い😀", "</pre>" * 33],
)
def test_no_name_leaves_its_quotes(shop, name):
    [line] = draft(Subject("shop", name, None, ()), None, []).lines
    assert line.isascii()
    assert line.isprintable()
    shop.load()
    shop.paste({"paste": line, "replaces": None})
    assert shop.approves(name, range(50)) > 0.8
    assert shop.approves("x", range(5)) == 0


def test_a_shadow_rule_that_people_agree_with_is_offered_in_force(shop):
    shop.load(SMALL)
    for name in ("tag", "label", "note"):
        shop.add(20, name)
    offer = rows("suggestion")[0]
    assert (offer["shadow"], offer["n"], offer["k"], offer["replaces"]) == ("small", 60, 0, "small")
    shop.paste(offer)
    assert shop.approves("any") == pytest.approx(0.95, abs=0.02)
    assert shop.approves("any", range(5000, 5020)) == 0


def test_a_shadow_rule_beside_one_that_asks_is_carved_out_of_it(shop):
    shop.load(SMALL, "- {name: asks, when: 'action.name == \"tag\"', tier: 3}")
    shop.add(60)
    shop.paste(rows("suggestion")[0])
    assert shop.approves("tag") == pytest.approx(0.95, abs=0.02)
    assert shop.approves("tag", range(5000, 5020)) == shop.approves("other", range(20)) == 0


def test_shadow_rules_are_compared_with_peoples_own_answers(shop):
    shop.load(
        READS,
        SMALL,
        "- {name: no-tags, when: 'action.name == \"tag\"', deny: No tags., shadow: true}",
        "- {name: vip, when: 'facts.vip', tier: 3, shadow: true}",
    )
    for answer in (
        "approve",
        "approve",
        "deny",
        "expire",
        Action(name="tag", arguments={"id": -1}),
    ):
        shop.add(1, answer=answer)
    read = shop.add(1, "get_order")
    # A released client drops shadows from the record that it claims.
    record = json.loads(shop.store.call("HGET", keys.decision(read.id), "record"))
    del record["decision"]["evaluation"]["shadows"]
    shop.store.call("HSET", keys.decision(read.id), "record", json.dumps(record))
    fields = ("matched", "broken", "agreed", "disagreed")
    assert {r["rule"]: (*map(r.get, fields), some(r["would"])) for r in rows("shadow")} == {
        "no-tags": (5, 0, 2, 2, {"deny": 5}),
        "small": (6, 0, 2, 2, {"approve": 6}),
        "vip": (0, 6, 0, 0, {"ask": 6}),
    }
    assert all("small 6 0 6 0 0 2 2 90.3%" in text for text in said(shop))
    assert max(map(len, run("report").splitlines())) <= 80


def test_a_denied_sample_withdraws_its_rule_and_the_suggestion_too(shop):
    shop.load()
    shop.add(21)
    shop.load(rows("suggestion", "--target", "30%")[0]["paste"].replace("0.05", "1"))
    shop.add(21)
    assert [one["rule"] for one in rows("finding")] == [None]  # Only the default, from before.
    shop.add(1, answer="deny")
    shop.add(1, answer="expire")
    [sample] = rows("sample")
    assert (sample["asked"], sample["answers"]) == (23, {"approved": 21, "denied": 1, "edited": 0})
    assert sample["bound"] == pytest.approx(0.1981, abs=0.0001)
    assert rows("policy")[0]["asked_by_no_rule"] == 0
    for text in said(shop):
        assert "sampled-tag 23 21 1 0 22 19.9%" in text
        assert "Withdraw it" in text
    shop.load()
    assert "Withdraw it" not in run("report")
    [again] = rows("suggestion", "--target", "30%")
    assert (again["verdict"], again["paste"]) == ("too_few", None)


def test_actions_count_as_they_were_proposed(shop):
    shop.load(READS)
    shop.add(3, "get_order")
    options = [{"name": "[red]\x1b", "parameters": {"type": "object"}}, {"name": "get_order"}]
    shop.add(2, "[red]\x1b", Action(name="get_order"), request=lambda _: {"options": options})
    shop.add(1, request=lambda _: {"action": None, "options": []})
    found = [(one["action"], one["decisions"], some(one["answers"])) for one in rows("action")]
    assert found == [("get_order", 3, {}), ("[red]\x1b", 2, {"edited": 2}), (None, 1, {})]
    assert all('"[red]\\u001b" 2 2 0 2 0 2 (no action) 1' in text for text in said(shop))


DEAD = "- {name: typo, when: 'action.name == \"delete_fiel\"', deny: No deleting.}"
BLOCKS = "- {name: no-purge, when: 'action.name == \"purge\"', deny: No purging.}"


def never_matched():
    return [(r["rule"], r["decisions"], r["in_force"]) for r in rows("never_matched")]


def test_a_rule_that_never_matched_is_named_but_not_one_that_blocked_options(shop):
    shop.load(DEAD, BLOCKS, READS, keys="chooser: first")
    shop.add(2, "delete_file", None)
    options = [{"name": "purge"}, {"name": "wait"}]
    shop.add(1, answer=None, request=lambda _: {"action": None, "options": options})
    shop.load(DEAD, BLOCKS)
    shop.add(4, "delete_file")
    shop.load(DEAD, BLOCKS, SMALL)
    assert never_matched() == [("typo", 7, True), ("reads", 3, False), ("small", 0, True)]
    assert all("shop, in 7 decisions: typo." in text for text in said(shop))


def test_the_rules_of_a_base_that_decides_nothing_itself_are_not_called_dead(shop):
    base = shop.load(READS).model_copy(update={"name": "base"})
    versions.keep_texts(shop.store, {"b": text_of(base)})
    versions.vouch(shop.store, {"base": "b", "shop": shop.policy.fingerprint}, 0, newest=True)
    shop.add(1, "get_order")
    assert never_matched() == []


def test_the_file_stands_in_where_no_text_was_kept(shop, monkeypatch):
    shop.load(DEAD, "- {name: asks, when: 'true', tier: 3}", kept=False)
    shop.add(21)
    assert (never_matched(), rows("policy")[0]["without_text"]) == ([], 21)
    assert rows("suggestion", "--target", "30%")[0]["verdict"] == "no_text"
    monkeypatch.setenv("SIGNOFF_CONFIG", str(shop.file))
    assert never_matched() == [("typo", 21, True)]
    shop.load(DEAD, rows("suggestion", "--target", "30%")[0]["paste"], kept=False)
    assert rows("suggestion", "--target", "30%") == []
    shop.file.write_text("policies: [")
    assert "the rules behind 21 decisions are unknown" in " ".join(run("report").split())


def test_what_a_recheck_did_is_not_taken_for_an_answer(shop):
    asks = "- {name: asks, when: 'action.name != \"get_order\"', tier: 3}"
    old = shop.load(READS, asks)
    new = shop.load(
        READS,
        asks,
        BLOCKS,
        "- {name: grave, when: 'action.name == \"wipe\"', tier: 4}",
        "- {name: no-orders, when: 'action.name == \"get_order\"', deny: No orders.}",
    )
    for name in ("purge", "wipe", "get_order"):
        again = lambda one: recheck(one, new, one.created_at, NOTHING, new_policy=True)  # noqa: E731
        shop.add(1, name, None, policy=old, then=again)
    [total] = rows("summary")
    assert some(total["answers"]) == {"denied_on_recheck": 1, "open": 1}
    assert (total["rechecked"], total["revoked"], total["seconds_to_answer"]["count"]) == (1, 1, 0)
    asked = {one["rule"]: one["asked"] for one in rows("rule")}
    assert asked == {"asks": 2, "grave": 1, "no-purge": 0, "reads": 0}
    assert never_matched() == rows("suggestion", "--min-count", 1) == []
    expected = "On a recheck: 1 denied while waiting, 1 tightened, 1 revoked after approval."
    assert all(expected in text for text in said(shop))


def test_an_edit_that_a_recheck_then_denied_counts_as_both(shop):
    old, new = shop.load(), shop.load(BLOCKS)

    def edited_and_rechecked(one):
        at = one.created_at
        done = answers.modify(one, Person("olga", "slack"), at, action=Action(name="purge"))
        done = done.then(steps.approve(done.decision, old, at))
        return done.then(recheck(done.decision, new, at, NOTHING, new_policy=True))

    options = {"options": [{"name": "tag"}, {"name": "purge"}]}
    shop.add(1, answer=None, policy=old, request=lambda _: options, then=edited_and_rechecked)
    [total] = rows("summary")
    assert (some(total["answers"]), total["denied_on_recheck"]) == ({"edited": 1}, 1)
    assert all("On a recheck: 1 denied while waiting." in text for text in said(shop))


def test_a_lookup_that_failed_is_no_rules_asking_and_no_evidence(shop):
    lookups = "lookups: {order: {get: 'http://127.0.0.1/order', critical: [total]}}"
    shop.load(READS, keys=f"approval: {{role: ops}}\n    {lookups}")
    assert shop.add(1, "get_order").evaluation.causes == ("lookup:order",)
    shop.add(1)
    assert rows("policy")[0]["asked_by_no_rule"] == 1
    assert [one["left_out"] for one in rows("suggestion", "--min-count", 1)] == [{"trouble": 1}]


@pytest.mark.parametrize(("n", "k"), [(20, 0), (93, 1), (250, 161), (900, 899)])
def test_at_the_bound_so_few_objections_have_one_chance_in_twenty(n, k):
    rate = upper_bound(n, k)
    chance = sum(math.comb(n, i) * rate**i * (1 - rate) ** (n - i) for i in range(k + 1))
    assert chance == pytest.approx(0.05, rel=1e-4)
    least = needed(k, 0.05)
    assert upper_bound(least, k) <= 0.05 < upper_bound(least - 1, k)


def test_evidence_is_bounded_and_the_largest_gives_way(monkeypatch):
    monkeypatch.setattr(evidence, "_ANSWERS_KEPT", 1000)
    allowance = evidence.Allowance()
    busy, quiet = evidence.Evidence(allowance), evidence.Evidence(allowance)
    for id in range(10_000):
        (busy if id % 100 else quiet).add(evidence.Case(id, id), objected=id == 9999)
    assert len(busy) + len(quiet) <= 1000
    assert (len(quiet), len(busy) + busy.forgotten, busy.counts().k) == (100, 9900, 1)
