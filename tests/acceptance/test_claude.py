"""Claude picks: one real worker with a single slot, and the real SDK on a loopback server."""

import threading
import time
import uuid

import httpx2
import pytest

from tests.support.claude_server import error, message, question
from tests.support.stack import Stack
from tests.support.waiting import until

CONFIG = """
policies:
  refunds: {chooser: llm, default_tier: 1, instructions: Prefer store credit.}
  impatient: {chooser: llm, default_tier: 1, retry_for: 1s}
  thorough: {chooser: llm, default_tier: 1, max_tokens: 3000, effort: high, reply_schema: false}
  awaited: {chooser: "house_rules:AsyncModel", default_tier: 1}
  own: {chooser: "house_rules:Cautious", default_tier: 1}
"""
CHOOSER = """
import asyncio

class Cautious:
    def choose(self, space, snapshot):
        return {"name": "refund", "arguments": {"amount": snapshot.facts["total"] // 2}}

class AsyncModel:
    calls = 0

    async def complete(self, messages, model):
        self.calls += 1
        if self.calls == 1:
            await asyncio.Event().wait()
        return '{"action": {"name": "refund", "arguments": {"amount": 5}}}'
"""
AMOUNT = {"amount": {"type": "number", "maximum": 100}}
OPTIONS = [{"name": "refund", "parameters": {"properties": AMOUNT, "required": ["amount"]}}]
PICK = {"name": "refund", "arguments": {"amount": 5}}
ANSWER = {"action": PICK, "explanation": "The parcel was lost."}
TOO_MUCH = {"action": {"name": "refund", "arguments": {"amount": 500}}}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    (folder / "house_rules.py").write_text(CHOOSER)
    with Stack(folder, CONFIG, slack=False, SIGNOFF_MODEL_TIMEOUT="2s") as stack:
        stack.worker("--concurrency", 1)
        yield stack
        assert '"level": "error"' not in stack.logs


def submit(stack, *replies, policy="refunds", options=OPTIONS):
    goal = f"ticket {uuid.uuid4()}"
    stack.claude.script(goal, *replies)
    return stack.submit(policy, goal=goal, options=options)


def settle(stack, *replies, **request):
    """The ended decision, and the calls that were made for it."""
    decision = stack.ended(submit(stack, *replies, **request))
    return decision, stack.claude.calls(decision.request.goal)


def test_a_pick_is_approved_and_keeps_its_reasoning_and_usage(stack):
    decision, [call] = settle(stack, {**ANSWER, "rationale": {"confidence": 0.8}})

    assert (decision.status, decision.action.model_dump()) == ("approved", PICK)
    assert (decision.reasoning, decision.rationale.confidence) == (ANSWER["explanation"], 0.8)
    assert decision.usage.model_dump() == {"calls": 1, "input_tokens": 100, "output_tokens": 20}
    assert decision.model == call["model"] == "claude-sonnet-5-6"
    assert "Prefer store credit." in call["system"][0]["text"]
    assert call["output_config"]["format"]["type"] == "json_schema"


def test_tokens_from_the_cache_are_reported_and_the_record_stays_as_released_clients_know_it(stack):
    options = [{**OPTIONS[0], "description": "Pays. " * 1000}]
    first, second = (settle(stack, ANSWER, options=options)[0] for _ in range(2))
    wrote, read = (
        next(event["details"]["cache"] for event in stack.events(d) if event["kind"] == "selected")
        for d in (first, second)
    )
    size = wrote["written"]
    assert size > 1500
    assert (wrote["read"], read) == (0, {"read": size, "written": 0})
    assert second.usage.model_dump() == {
        "calls": 1,
        "input_tokens": size + 100,
        "output_tokens": 20,
    }

    for command in (["show"], ["audit", "show"]):
        assert f"{size} read from cache, 0 written" in stack.cli(*command, second.id).stdout
    summary = stack.cli("report", "--json").rows[0]
    assert (summary["cache_read_tokens"], summary["cache_written_tokens"]) == (size, size)
    stack.server()
    sample = f'signoff_model_cache_tokens_total{{use="read"}} {size}.0'
    until(lambda: sample in httpx2.get(f"{stack.http}/metrics").text)


@pytest.mark.parametrize("wrapping", ["```json\n%s\n```", "Having looked {closely}: %s Done."])
def test_a_fenced_or_prose_wrapped_reply_is_read(stack, wrapping):
    text = wrapping % '{"action": {"name": "refund", "arguments": {"amount": 19.90}}}'
    decision, calls = settle(stack, text)
    assert (decision.status, len(calls)) == ("approved", 1)
    assert '"amount":19.90' in decision.to_json()


def test_an_invalid_reply_is_sent_back_with_its_error(stack):
    decision, calls = settle(stack, message(None), TOO_MUCH, ANSWER)
    assert (decision.status, decision.action.model_dump()) == ("approved", PICK)
    assert "amount must be at most 100" in calls[2]["messages"][-1]["content"]
    assert (decision.usage.calls, decision.usage.input_tokens) == (3, 300)


def test_a_policy_sets_the_budget_and_effort_and_a_cut_off_reply_gets_more(stack):
    decision, calls = settle(stack, message(None, "max_tokens"), ANSWER, policy="thorough")
    assert decision.approved
    assert [call["max_tokens"] for call in calls] == [3000, 6000]
    assert [call["output_config"] for call in calls] == [{"effort": "high"}] * 2


def test_a_users_async_model_is_awaited_and_timed_out_as_claude_is(stack):
    decision = stack.ended(stack.submit("awaited", options=OPTIONS))
    assert any("timed out" in event["reason"] for event in stack.events(decision))
    assert (decision.status, decision.action.model_dump()) == ("approved", PICK)


def test_after_two_repairs_the_decision_fails_with_the_cause(stack):
    decision, calls = settle(stack, TOO_MUCH)
    assert (decision.status, decision.action, len(calls)) == ("failed", None, 3)
    assert "amount must be at most 100" in decision.reason


def test_a_null_action_abstains(stack):
    decision, calls = settle(stack, {"action": None, "reasoning": "Nothing is owed."})
    assert (decision.status, len(calls)) == ("abstained", 1)
    assert "Nothing is owed." in decision.reason


@pytest.mark.parametrize("status", [429, 529])
def test_a_busy_api_is_asked_again_no_sooner_than_it_says(stack, status):
    times = []

    def reply(_):
        times.append(time.monotonic())
        return error(status, retry_after=1.5) if len(times) == 1 else ANSWER

    decision, calls = settle(stack, reply)
    assert (decision.status, len(calls)) == ("approved", 2)
    assert times[1] - times[0] >= 1.5


def test_a_decision_that_waits_to_retry_holds_no_worker(stack):
    waiting = submit(stack, error(529, retry_after=300))
    stack.until(waiting, lambda d: d.selection and d.selection.retry_at)

    assert settle(stack, ANSWER)[0].approved
    assert stack.status(waiting) == "selecting"
    assert len(stack.claude.calls(waiting.request.goal)) == 1


def test_a_call_that_times_out_is_made_again(stack):
    over = threading.Event()
    decision, _ = settle(stack, lambda _: over.wait(30) and TOO_MUCH, ANSWER)
    over.set()
    assert (decision.status, decision.action.model_dump()) == ("approved", PICK)
    assert any("timed out" in event["reason"] for event in stack.events(decision))


def test_retries_end_at_the_policys_deadline(stack):
    busy = error(529, "overloaded_error", "Overloaded", retry_after=0)
    decision, calls = settle(stack, busy, policy="impatient")
    assert decision.status == "failed"
    assert "within 1s" in decision.reason
    assert "529 (overloaded_error): Overloaded" in decision.reason
    assert 2 <= len(calls) <= 5


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (error(400, message="No schema.", error_code="inference_geo_required"), "No schema."),
        (error(401, "authentication_error"), "ANTHROPIC_API_KEY"),
        (error(404, "not_found_error"), "SIGNOFF_MODEL"),
        (error(429, error_code="enforced_spend_limit_reached"), "spend limit"),
        (error(429, error_code="contract_spend_limit_reached", retry_after=1), "spend limit"),
        (message(ANSWER, "refusal", {"category": "cyber"}), "refusal: cyber"),
    ],
)
def test_what_no_wait_can_mend_fails_at_once_and_says_why(stack, reply, cause):
    decision, calls = settle(stack, reply, ANSWER)
    assert (decision.status, decision.action, len(calls)) == ("failed", None, 1)
    assert cause in decision.reason


def test_too_many_options_for_a_schema_are_still_chosen_among_and_checked(stack):
    options = [*({"name": f"tool-{n}"} for n in range(50)), *OPTIONS]
    decision, calls = settle(stack, TOO_MUCH, ANSWER, options=options)
    assert (decision.status, decision.action.model_dump()) == ("approved", PICK)
    assert ["output_config" in call for call in calls] == [False, False]
    assert "tool-49" in question(calls[0])


def test_a_bad_request_that_is_bad_without_its_schema_too_fails_and_says_why(stack):
    decision, calls = settle(stack, error(400, "invalid_request_error", "The prompt is too long."))
    assert (decision.status, len(calls)) == ("failed", 2)
    assert "prompt is too long" in decision.reason


@pytest.mark.parametrize(
    "rejection",
    [
        error(400, "invalid_request_error", "Words that nobody foresaw."),
        error(429, error_code="schema_compilation_rate_limit_exceeded", retry_after=300),
    ],
)
def test_a_schema_that_the_api_rejects_is_left_out_the_next_time(stack, rejection):
    decision, calls = settle(stack, rejection, ANSWER)
    assert decision.approved
    assert ["output_config" in call for call in calls] == [True, False]


def test_a_users_chooser_beside_the_configuration_picks_without_the_model(stack):
    picked = stack.submit("own", options=OPTIONS, snapshot={"facts": {"total": 10}})
    crashed = stack.ended(stack.submit("own", options=OPTIONS))
    picked = stack.ended(picked)
    assert (picked.status, picked.action.model_dump(), picked.usage.calls) == ("approved", PICK, 0)
    assert (crashed.status, crashed.reason) == ("failed", "the chooser raised KeyError: 'total'")
