"""The select step: what each kind of reply and error means for the decision."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest

from signoff import Agent, AlwaysAsk, CompositePolicy, ConfigError, InlinePolicy, LlmPolicy
from signoff.errors import LlmError
from signoff.llm.claude import AnthropicClient
from signoff.llm.prompt import build_prompt
from signoff.llm.replies import ask
from signoff.machine import steps
from signoff.machine.selection import select
from signoff.policies.policy import Policy
from signoff.schemas.llm import CUT_OFF, Message, Prompt, Reply
from tests.support.claude_server import ClaudeServer, error, garbage, message
from tests.support.deciding import NOW, decide, requiring
from tests.support.waiting import free_port

POLICY = Policy(chooser="llm", default_tier=1, retry_for="1m")
OPTIONS = [{"name": "pay", "parameters": requiring(amount={"type": "number"})}, {"name": "wait"}]
SPACE = {"options": OPTIONS[:1]}
PAY = {"name": "pay", "arguments": {"amount": 5}}
ANSWER = json.dumps({"action": PAY, "reasoning": "It is due."})
PROMPT = Prompt([Message("user", "Choose.")], "claude-sonnet-5-6")
BUSY = Reply(error=LlmError("overloaded", retryable=True))


def after(reply, decision=None, seconds=0):
    decision = decision or decide(POLICY, options=OPTIONS)
    reply = Reply(reply) if isinstance(reply, str) else reply
    now = NOW + timedelta(seconds=seconds)
    return select(decision, POLICY, now, model="claude", reply=reply).decision


@pytest.mark.parametrize(
    "text",
    [
        ANSWER,
        ANSWER.replace("reasoning", "explanation"),
        ANSWER.replace('"reasoning"', '"explanation": null, "reasoning"'),
        f"```json\r\n{ANSWER}\r\n```",
        f'Given {{braces}}, {{"amount": ...}} and {{"a": 1}}:\n{ANSWER}\nI hope that helps.',
        f"{ANSWER}\nOnce more: {ANSWER}",
        '{"action": {"flow_id": "pay", "instance_bindings": {"amount": 5}}, "reasoning": '
        '"It is due."}',
    ],
)
def test_a_pick_is_read_whatever_surrounds_it_and_is_never_an_approval(text):
    decision = after(text)
    assert (decision.status, decision.reasoning) == ("reviewing", "It is due.")
    assert decision.action.model_dump() == PAY


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "no valid JSON object"),
        ("null", "no valid JSON object"),
        ('{"reasoning": "Pay."}', '"action" key'),
        (ANSWER[:-9], "malformed at line 1"),
        ('{"action": false}', "must be an object"),
        ('{"action": {"name": "Pay"}}', "did you mean 'pay'?"),
        ('{"action": {"name": "pay"}}', "amount is required"),
        ('{"action": {"name": "wait", "persona": "admin"}}', "not 'admin'"),
        (ANSWER.replace("5", "NaN"), "NaN"),
        (ANSWER.replace("5", '5, "amount": 500'), "appears twice"),
        (ANSWER.replace("due", "\\ud83d"), "surrogate"),
        (f'{ANSWER} Or rather {{"action": null}}', "several different answers"),
        (f'A draft: {ANSWER} But in the end: {{"action": null,}}', "malformed"),
        (f'{{"reasoning": "It says "no"", "rejected": [{ANSWER}], "action": null}}', "no valid"),
        pytest.param('{"a":' * 100_000, "invalid", id="deep"),
    ],
)
def test_an_invalid_or_ambiguous_reply_is_sent_back_with_its_problem(text, problem):
    decision = after(text)
    assert (decision.status, decision.action) == ("selecting", None)
    assert problem in decision.selection.repairs[0].error


def test_a_reply_that_was_cut_off_is_not_used_even_if_it_parses():
    assert after(Reply(ANSWER, flaw="cut off")).status == "selecting"


def test_a_cut_off_is_stored_as_a_code_and_told_to_the_model_in_words():
    decision = after(Reply(ANSWER, flaw=CUT_OFF))
    prompt = build_prompt(decision, POLICY, "claude")
    assert (decision.selection.repairs[0].error, prompt.cut_offs) == (CUT_OFF, 1)
    assert "cut off at the token limit" in prompt.messages[-1].content


def test_the_model_cannot_pick_what_a_rule_has_blocked():
    rules = [{"name": "frozen", "when": 'action.name == "pay"', "deny": "Frozen."}]
    decision = after(ANSWER, decide(Policy(chooser="llm", rules=rules), options=OPTIONS))
    assert "'pay' is blocked: Frozen." in decision.selection.repairs[0].error


def test_the_models_numbers_are_kept_as_written():
    assert '"amount":19.90' in after(ANSWER.replace("5", "19.90")).action.to_json()


def test_a_malformed_rationale_loses_only_its_bad_parts_and_can_still_raise_the_tier():
    rationale = {"confidence": 90, "risks": ["Late."], "risk": {"impact": "high", "why": "Big."}}
    decision = after(json.dumps({"action": PAY, "rationale": rationale}))
    assert (decision.rationale.confidence, decision.rationale.risks) == (None, ("Late.",))
    assert steps.approve(decision, POLICY, NOW).decision.tier == 3


def test_waits_grow_up_to_half_a_minute_and_use_up_no_repairs():
    decision, waits = None, []
    for _ in range(8):
        decision = after(BUSY, decision)
        waits.append((decision.selection.retry_at - NOW).total_seconds())
    assert waits[0] <= 1 < waits[2] <= 4 < 15 <= waits[-1] <= 30
    assert decision.selection.repairs == ()


def test_the_retry_deadline_runs_from_the_first_failure():
    failing = after(BUSY, seconds=1000)
    assert after(BUSY, failing, seconds=1050).status == "selecting"
    failed = after(BUSY, failing, seconds=1060)
    assert failed.status == "failed"
    assert "within 1m (retry_for): overloaded" in failed.reason


def test_an_outage_that_has_ended_does_not_count_against_the_next():
    repairing = after("Hmm.", after(BUSY), seconds=50)
    assert after(BUSY, repairing, seconds=70).status == "selecting"


@pytest.mark.parametrize("complete", [lambda: 1 / 0, lambda: None])
def test_a_users_client_that_misbehaves_fails_the_decision(complete):
    class Client:
        def complete(self, messages, model):
            return complete()

    assert after(ask(Client(), PROMPT)).status == "failed"


@pytest.fixture(scope="module")
def claude():
    with ClaudeServer() as server:
        server.client = AnthropicClient(server.api_key, base_url=server.url)
        yield server
        server.client.close()


@pytest.mark.parametrize(
    ("response", "outcome"),
    [
        *((error(status), "failed") for status in (400, 401, 402, 403, 404, 413, 422)),
        *((error(status), "retrying") for status in (408, 409, 429, 500, 502, 503, 504, 529)),
        (error(429, retry_after="soon"), "retrying"),
        (error(429, retry_after="inf"), "retrying"),
        (error(429, retry_after=-5), "retrying"),
        (error(429, retry_after=1e30), "failed"),
        (error(429, error_code="enforced_spend_limit_reached"), "failed"),
        (error(429, error_code="contract_spend_limit_reached"), "failed"),
        (garbage(), "retrying"),
        (message(None), "repairing"),
        (message(ANSWER, "max_tokens"), "repairing"),
        (message(ANSWER, "schema_enforcement_failed"), "repairing"),
        (message(ANSWER, "refusal"), "failed"),
        (message(ANSWER, "model_context_window_exceeded"), "failed"),
        (message(ANSWER, "a_reason_not_yet_invented"), "failed"),
        (message(ANSWER), "selected"),
    ],
)
def test_each_answer_of_the_api_has_its_outcome_after_one_call(claude, response, outcome):
    claude.default, before = response, len(claude.requests)
    reply = ask(claude.client, PROMPT)
    done = select(decide(POLICY, options=OPTIONS), POLICY, NOW, model="claude", reply=reply)
    assert [event.kind for event in done.events] == [outcome]
    assert len(claude.requests) == before + 1


@pytest.mark.parametrize(
    ("status", "headers", "retryable", "wait", "rate_limited"),
    [
        (429, {"retry-after": 2}, True, 2, True),
        (429, {"retry-after": 2, "retry-after-ms": 1500}, True, 1.5, True),
        (529, {}, True, None, False),
        (400, {"x-should-retry": "true"}, True, None, False),
        (500, {"x-should-retry": "false"}, False, None, False),
        (429, {"x-should-retry": "false"}, False, None, False),
    ],
)
def test_the_api_says_whether_and_when_to_try_again(
    claude, status, headers, retryable, wait, rate_limited
):
    claude.default = replace(error(status), headers=headers)
    got = ask(claude.client, PROMPT).error
    assert (got.retryable, got.retry_after, got.rate_limited) == (retryable, wait, rate_limited)


def test_a_refusal_keeps_its_explanation_and_like_an_error_its_request_id(claude):
    details = {"category": "reasoning_extraction", "explanation": "It asks for thinking."}
    claude.default = message(None, "refusal", details)
    assert after(ask(claude.client, PROMPT)).reason == (
        "Claude refused (refusal: reasoning_extraction): It asks for thinking. "
        "(request-id req_loopback)"
    )
    claude.default = error(400)
    assert "req_loopback" in after(ask(claude.client, PROMPT)).reason


def calls_of(claude, act, *replies):
    marker = f"goal {len(claude.requests)}."
    claude.script(marker, *replies)
    act(marker)
    assert claude.violations == []
    return claude.calls(marker)


CUT = message('{"action": {"na', "max_tokens")


@pytest.mark.parametrize(
    ("settings", "replies", "budgets"),
    [
        ({}, [CUT], [8192, 16384, 32768]),
        ({"max_tokens": 1000}, ["?", CUT, ANSWER], [1000, 1000, 2000]),
        ({"max_tokens": 30_000, "model": "claude-haiku-4-5"}, [CUT], [30_000, 60_000, 64_000]),
        (
            {"max_tokens": 100_000},
            [CUT, error(529, retry_after=0), ANSWER],
            [100_000, 128_000, 128_000],
        ),
    ],
)
def test_each_cut_off_reply_doubles_the_budget_as_far_as_models_go(
    claude, settings, replies, budgets
):
    client = AnthropicClient(claude.api_key, base_url=claude.url, timeout=600)
    policy, secret = LlmPolicy(client, **settings), {"facts": {"password": "limit"}}
    calls = calls_of(claude, lambda goal: policy.decide(SPACE, secret, goal=goal), *replies)
    client.close()
    assert [call["max_tokens"] for call in calls] == budgets


def test_a_policys_budget_and_effort_come_before_the_clients_also_in_a_query(claude):
    client = AnthropicClient(claude.api_key, base_url=claude.url, max_tokens=500, effort="low")
    own = LlmPolicy(client, max_tokens=700, effort="high", reply_schema=False)
    inline = InlinePolicy(Policy(chooser="llm", max_tokens=900, effort="max"), client=client)

    def act(goal):
        for policy in (LlmPolicy(client), own, inline):
            policy.decide(SPACE, goal=goal)
        Agent(own, inline).llm_query(goal)

    calls = calls_of(claude, act, ANSWER)
    client.close()
    assert [
        (call["max_tokens"], call["output_config"]["effort"], "format" in call["output_config"])
        for call in calls
    ] == [(500, "low", True), (700, "high", False), (900, "max", True), (700, "high", False)]
    with pytest.raises(ConfigError, match="low, medium"):
        AnthropicClient(claude.api_key, base_url=claude.url, effort="hard")


@pytest.mark.parametrize(("sensitivity", "sent"), [("phi", False), ("pii", True)])
def test_a_rule_that_marks_health_data_turns_the_schema_off_for_a_model_beside_it(
    claude, sensitivity, sent
):
    rule = {"name": "r", "when": "false", "risk": {"sensitivity": sensitivity}}
    rules = InlinePolicy(Policy(default_tier=1, rules=[rule]))

    def pay(amount: int):
        pass

    def act(goal):
        CompositePolicy(LlmPolicy(claude.client), rules, AlwaysAsk()).decide(SPACE, goal=goal)
        Agent(claude.client, rules, [pay]).step(goal)

    assert ["output_config" in call for call in calls_of(claude, act, ANSWER)] == [sent, sent]


def test_a_gateway_that_quotes_the_key_does_not_get_it_recorded(claude):
    claude.default = error(401, "authentication_error", f"Wrong key: {claude.api_key}")
    reason = after(ask(claude.client, PROMPT)).reason
    assert claude.api_key not in reason
    assert "ANTHROPIC_API_KEY" in reason


@pytest.mark.parametrize(
    ("key", "retryable", "problem"),
    [
        ("sk-ant-dummy", True, "cannot be reached"),
        ("“sk-ant-dummy”", False, "paste it again"),
        ("", False, "set ANTHROPIC_API_KEY"),
    ],
)
def test_an_outage_is_retried_and_an_unusable_key_is_not(key, retryable, problem):
    client = AnthropicClient(key, base_url=f"http://127.0.0.1:{free_port()}")
    failure = ask(client, PROMPT).error
    client.close()
    assert failure.retryable is retryable
    assert problem in str(failure)
