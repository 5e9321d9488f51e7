"""Requests share a cached prefix: the real SDK, and a loopback server that keeps prefixes."""

import pytest

from signoff import AnthropicClient
from signoff.llm.prompt import build_prompt
from signoff.machine.selection import select
from signoff.policies.policy import Policy
from signoff.policies.privacy import Privacy, in_context
from signoff.schemas.llm import CacheUse, Reply
from tests.support.claude_server import ClaudeServer, question
from tests.support.deciding import NOW, decide, requiring

POLICY = Policy(chooser="llm", instructions="Prefer store credit.")
PHI = [{"name": "r", "when": "false", "risk": {"sensitivity": "phi"}}]
OPTIONS = [
    {"name": name, "description": "Pays. " * 500, "parameters": requiring(x={"type": "number"})}
    for name in ("refund", "credit")
]


@pytest.fixture
def claude():
    with ClaudeServer() as server:
        server.client = AnthropicClient(server.api_key, base_url=server.url)
        yield server
        server.client.close()
        assert server.violations == []


def ask(claude, policy=POLICY, options=OPTIONS, **request):
    decision = decide(policy, options=options, **request)
    return claude.client._reply(build_prompt(decision, policy, "claude-sonnet-5-6"))


@pytest.mark.parametrize(
    "differs",
    [
        {"goal": "Another ticket"},
        {"agent": "another", "on_behalf_of": "U0BOB"},
        {"snapshot": {"facts": {"total": 7, "api_key": "swordfish"}, "observed_at": "today"}},
        {"options": [{**OPTIONS[0], "evidence": {"late": True}}, OPTIONS[1]]},
        {
            "action_space": {"options": OPTIONS, "blocked": [{"name": "purge", "reason": "No."}]},
            "options": None,
        },
    ],
)
def test_a_request_with_the_same_options_reads_all_that_the_first_wrote(claude, differs):
    first, second = ask(claude, goal="A ticket"), ask(claude, **differs)
    assert first.cache.read == 0 < first.cache.written
    assert second.cache == CacheUse(read=first.cache.written)
    assert second.usage.input_tokens == 100 + second.cache.read


def test_a_repair_reads_the_prefix_too(claude):
    first = ask(claude)
    again = select(decide(POLICY, options=OPTIONS), POLICY, NOW, model="m", reply=Reply("?"))
    prompt = build_prompt(again.decision, POLICY, "claude-sonnet-5-6")
    assert claude.client._reply(prompt).cache == CacheUse(read=first.cache.written)


def test_other_options_share_long_instructions_only_where_no_schema_is_sent(claude):
    for typed in (True, False):
        policy = Policy(chooser="llm", instructions="Be kind. " * 600, reply_schema=typed)
        ask(claude, policy)
        other = ask(claude, policy, OPTIONS[:1])
        assert (other.cache.read > 0, other.cache.written > 0) == (not typed, True)


def test_claude_gets_the_text_that_any_model_gets_and_options_are_no_instructions(claude):
    ask(claude, goal="A ticket")
    prompt = build_prompt(decide(POLICY, options=OPTIONS, goal="A ticket"), POLICY, "m")
    [body] = claude.requests
    assert [body["system"][0]["text"], question(body)] == [m.content for m in prompt.messages]
    assert "Pays." not in str(body["system"])


@pytest.mark.parametrize(
    ("policy", "claimed"),
    [
        (Policy(chooser="llm", prompt_cache=False), "none"),
        (Policy(chooser="llm", rules=PHI), "none"),
        (POLICY, "phi"),
    ],
)
def test_nothing_is_cached_where_a_policy_says_so_or_health_data_is_marked(claude, policy, claimed):
    ask(claude, policy, rationale={"risk": {"sensitivity": claimed}})
    assert "cache_control" not in str(claude.requests)


def test_health_data_in_a_policy_around_the_model_turns_caching_off(claude):
    with Privacy.of(Policy(rules=PHI)).applied():
        ask(claude, in_context(POLICY))
    assert "cache_control" not in str(claude.requests)
