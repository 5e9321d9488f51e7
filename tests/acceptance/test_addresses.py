"""Roles that name e-mail addresses, and the directory that workers publish."""

from contextlib import closing

import pytest

from signoff.channels.desk import Desk
from signoff.channels.slack.api import Slack
from signoff.channels.slack.members import slack_ids
from signoff.machine import answers
from signoff.policies.directory import Directory
from signoff.store import directory
from signoff.store.decisions import Store
from tests.support.slack_server import FIRST_SCOPES, SCOPES
from tests.support.stack import RedisServer, Stack

ANN, BOB, CY, DEE, EVE = "U01ANN", "U02BOB", "U03CY", "U04DEE", "U05EVE"
LOOKUP = "users.lookupByEmail"
CONFIG = """
roles:
  mail: [Ann@example.com, bob, gone@example.com, bot@example.com]
  mixed: [ann@example.com, U01ANN, cy@example.com, S0STAFF, 'group:finance', dee]
people: {bob: [bob@example.com], dee: [U04DEE, dee@example.com]}
operators: [mail]
policies:
  one: {approval: {channel: C0MAIL, role: mail}}
  two: {approval: {channel: C0MAIL, role: mixed, quorum: 2}}
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG) as stack:
        stack.slack.groups["S0STAFF"] = [CY, EVE]
        stack.slack.emails = {
            **{f"{id[3:].lower()}@example.com": id for id in (ANN, BOB, CY, DEE, EVE)},
            "gone@example.com": {"id": "U06GONE", "deleted": True},
            "bot@example.com": {"id": "U07BOT", "is_bot": True},
        }
        yield stack.start()


@pytest.fixture
def stack(running):
    running.slack.heal()
    running.slack.scopes = SCOPES
    running.slack.calls.clear()
    forget(running)
    return running


@pytest.fixture
def store(stack):
    with closing(Store(stack.url)) as store:
        yield store


@pytest.fixture
def slack(stack):
    return Slack(stack.slack.bot_token, stack.slack.url, timeout=10)


@pytest.fixture
def approve(store, slack):
    def approve(decision, name, *vouched, slack=slack):
        who = {"name": name, "via": "slack" if name.isupper() else "web"}
        desk = Desk(store, slack)
        return desk.answer(decision.id, answers.approve, vouched=frozenset(vouched), **who)

    return approve


def forget(stack):
    stack.redis.delete("-", *stack.redis.keys("signoff:address*"))


def ask(stack, policy, **request):
    """Once its card is posted, no worker is looking anybody up."""
    decision, _ = stack.ask(policy, "refund", **request)
    forget(stack)
    stack.slack.calls.clear()
    return decision


def lookups(stack):
    return sorted(call.params["email"] for call in stack.slack.calls if call.method == LOOKUP)


def test_a_click_by_the_owner_of_an_address_holds_the_role(stack):
    decision, card = stack.ask("one", "refund")
    for outsider in (EVE, "U06GONE", "U07BOT"):
        stack.user(outsider).click(card, "Approve")
        stack.slack.told(outsider, "not permitted")

    stack.user(BOB).click(card, "Approve")

    assert stack.ended(decision).decided_by == (BOB,)
    assert lookups(stack) == [f"{name}@example.com" for name in ("ann", "bob", "bot", "gone")]


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([ANN], ["ann@example.com"]),
        ([CY], ["cy@example.com"]),
        ([EVE], ["eve@example.com", "group:finance"]),
        ([EVE], ["evelyn", "eve@example.com", "group:finance"]),
    ],
)
def test_one_person_is_one_vote_in_either_order(stack, approve, one, other):
    for first, second in ((one, other), (other, one)):
        decision = ask(stack, "two")
        assert not approve(decision, *first).refusal
        assert "already approved" in approve(decision, *second).refusal
        assert approve(decision, "dee").decision.approved


def test_a_terminal_without_a_token_knows_the_address_of_a_click(stack, approve):
    decision = ask(stack, "two")
    approve(decision, ANN)
    assert "already approved" in approve(decision, "ann@example.com", slack=None).refusal


@pytest.mark.parametrize(
    ("principal", "name"), [("Eve <EVE@example.com>", EVE), (f"<@{CY}>", "cy@example.com")]
)
def test_nobody_approves_their_own_request_even_while_slack_is_down(
    stack, approve, principal, name
):
    decision = ask(stack, "two", on_behalf_of=principal)
    stack.slack.fail(LOOKUP, 503, times=None)
    assert "cannot tell whether this request was made on your" in approve(decision, name).refusal

    stack.slack.heal()
    forget(stack)
    assert "someone else must approve" in approve(decision, name).refusal


def test_while_slack_is_down_only_a_doubtful_second_vote_is_refused(stack, approve):
    decision = ask(stack, "two")
    stack.slack.fail(LOOKUP, "service_unavailable", times=None)

    assert not approve(decision, "ann@example.com").refusal
    assert "service_unavailable" in approve(decision, ANN).refusal
    assert approve(decision, "cy@example.com").decision.approved


def test_an_app_with_the_first_manifest_works_as_it_did(stack, approve):
    stack.slack.scopes = FIRST_SCOPES
    mixed, mail = ask(stack, "two", on_behalf_of="customer@example.org"), ask(stack, "one")

    assert not approve(mixed, ANN).refusal
    assert approve(mixed, "cy@example.com").decision.approved
    assert "lacks the scope users:read.email" in approve(mail, ANN).refusal
    assert approve(mail, "ann@example.com").decision.approved


def test_a_role_is_mentioned_by_whatever_ids_can_be_found(stack, store, slack):
    def ids(decision):
        requirements = decision.requirements
        return slack_ids(store, slack, requirements, requirements.needs[0].role)

    assert ids(ask(stack, "one")) == [ANN, BOB]
    decision = ask(stack, "two")
    stack.slack.fail(LOOKUP, "garbage", times=None)
    assert ids(decision) == [ANN, "S0STAFF", DEE]


def test_doctor_fails_only_for_the_role_that_needs_the_scopes(stack):
    stack.slack.scopes = FIRST_SCOPES

    rows = stack.cli("doctor", "--json", SIGNOFF_OIDC_ISSUER="http://127.0.0.1:9").rows

    slack, inbox = (row["detail"] for row in rows if row["result"] == "error")
    assert "SIGNOFF_OIDC_CLIENT_ID" in inbox
    assert "nobody in the role mail" in slack
    warnings = " ".join(row["detail"] for row in rows if row["result"] == "warning")
    assert "users:read.email" in warnings
    assert "Home tab" in warnings


def test_a_server_learns_who_is_who_from_the_workers(stack, store, slack):
    desk = Desk(store, slack)
    assert desk.name_for("42", "dee@example.com") == "dee"
    assert desk.standing(BOB).operator

    stack.config_file.write_text(CONFIG.replace("operators: [mail]", "operators: [dee]"))
    assert stack.cli("reload").returncode == 0

    assert not desk.standing(BOB).operator
    assert desk.standing(DEE).operator


def test_a_stale_worker_undoes_no_removal(tmp_path):
    old, new = Directory(operators=("ann", "bob")), Directory(operators=("ann",))
    stale, fresh = directory.Publisher(), directory.Publisher()
    server = RedisServer(tmp_path).start()

    def published(worker, at, reading=None):
        if reading:
            worker.adopt(reading)
        with closing(Store(server.url)) as store:
            worker.publish(store, at)
            return directory.read(store)

    try:
        assert published(stale, 100, old) == old
        assert published(fresh, 101, new) == new
        assert published(stale, 102, old) == new, "its file was read again"
        assert published(stale, 500) == new, "the other worker has stopped"
        assert published(stale, 501, old) == old, "a reload completes a rollback"
    finally:
        server.kill()
