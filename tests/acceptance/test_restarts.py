"""Parts are stopped, killed and split up, and decisions still end as they should."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.support.slack_user import SlackUser
from tests.support.stack import Stack
from tests.support.waiting import until

ALICE = "U01ALICE"
CONFIG = """
roles: {finance: [U01ALICE]}
policies:
  patient: {approval: {channel: C0CARDS, role: finance, timeout: 5m}}
  brief: {approval: {channel: C0CARDS, role: finance, timeout: 6s}}
  auto: {default_tier: 1}
"""


@pytest.fixture
def stack(tmp_path):
    with Stack(tmp_path, CONFIG, fsync="always") as stack:
        yield stack


def test_each_step_is_a_task_of_its_own_on_its_own_queue(stack):
    # Only here, since importing Anthropic's SDK doubles a worker's start.
    stack.config_file.write_text(CONFIG.replace("auto: {", "auto: {chooser: llm, "))
    stack.claude.default = {"action": {"name": "go", "arguments": {}}, "reasoning": "Why not."}
    decision = stack.submit("auto", options=[{"name": "go"}])
    for queue, after in [("propose", "selecting"), ("llm", "reviewing"), ("approve", "approved")]:
        assert {q for q in ("propose", "llm", "approve") if stack.redis.llen(q)} == {queue}
        stack.worker("--queues", queue)
        stack.until(decision, lambda d, after=after: d.status == after)


def test_a_late_click_with_every_worker_stopped_does_not_approve(stack):
    worker, _ = stack.start().processes
    decision, card = stack.ask("brief", "refund")
    stack.until(decision, lambda d: d.delivery.state == "delivered")
    worker.kill()
    assert stack.status(decision) == "waiting"
    until(lambda: datetime.now(UTC) > decision.expires_at)

    stack.user(ALICE).click(card, "Approve")

    stack.slack.told(ALICE, "expired")
    assert stack.status(decision) == "expired"
    worker.start()
    assert "Expired" in stack.ended_card(decision).text


def test_a_card_and_a_waiting_agent_outlive_a_restart_of_everything(stack):
    worker, server = stack.start().processes
    decision, card = stack.ask("patient", "refund", {"amount": 500})
    stack.until(decision, lambda d: d.delivery.state == "delivered")
    with ThreadPoolExecutor() as pool:
        agent = pool.submit(stack.client.wait, decision.id, 90)
        until(lambda: stack.redis.pubsub_numsub("signoff:wake")[0][1])
        for process in (worker, server, stack.redis_server):
            process.kill()
        # The new configuration differs, so the click has it judged again.
        stack.config_file.write_text(CONFIG.replace("[U01ALICE]", "[U01ALICE, U09NEW]"))
        for process in (stack.redis_server, worker, server):
            process.start()
        server.logged("serving")

        stack.user(ALICE).click(card, "Approve")

        assert agent.result().status == "approved"
    assert len(stack.slack.cards(decision.id)) == 1
    assert "Approved" in stack.ended_card(decision).text


def test_a_click_while_redis_is_down_is_reported_and_can_be_repeated(stack):
    decision, card = stack.start().ask("patient", "refund")
    stack.redis_server.kill()
    stack.user(ALICE).click(card, "Approve")
    stack.slack.told(ALICE, "try again")

    stack.redis_server.start()
    stack.user(ALICE).click(card, "Approve")

    assert stack.ended(decision).status == "approved"
    assert "Approved" in stack.ended_card(decision).text


def test_a_lost_message_is_sent_again(stack):
    decision = stack.submit("auto", "go")
    assert stack.redis.delete("propose") == 1
    stack.worker(SIGNOFF_LEASE="2s")
    assert stack.ended(decision).status == "approved"


def test_a_request_made_before_any_worker_fails_later_if_its_policy_is_unknown(stack):
    decision = stack.submit("atuo", "go")
    stack.worker()
    ended = stack.ended(decision)
    assert ended.status == "failed"
    assert "did you mean 'auto'?" in ended.reason


def test_socket_mode_takes_clicks_and_dialogs_and_http_then_takes_none(stack):
    stack.worker()
    stack.server(SLACK_APP_TOKEN=stack.slack.app_token, SLACK_SIGNING_SECRET=None)
    until(lambda: stack.slack.connected)
    alice = SlackUser(stack.slack, ALICE)
    approved, first = stack.ask("patient", "refund")
    denied, second = stack.ask("patient", "refund")
    assert stack.user(ALICE).click(second, "Approve").status == 401

    alice.click(first, "Approve")
    alice.submit(alice.open(second, "Deny"), {"Reason": "No."})

    assert (stack.ended(approved).status, stack.ended(denied).status) == ("approved", "denied")
