"""Claude on Bedrock, Vertex and Foundry, and behind gateways: the SDK's classes on loopback.

Every client gets dummy credentials, so that none looks for the machine's own.
"""

import os
import sys

import anthropic
import pytest

from signoff import ActionSpace, AnthropicClient, ConfigError, LlmError, LlmPolicy, Message
from tests.support.claude_server import error, garbage, question
from tests.support.deciding import requiring
from tests.support.loopback import Response
from tests.support.stack import Stack

CONFIG = "policies: {refunds: {chooser: llm, default_tier: 1}}"
OPTIONS = [{"name": "refund", "parameters": requiring(amount={"type": "number"})}]
ANSWER = {"action": {"name": "refund", "arguments": {"amount": 5}}, "explanation": "Lost."}
AWS = {
    "AWS_REGION": "eu-west-1",
    "AWS_ACCESS_KEY_ID": "AKIADUMMY",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_SESSION_TOKEN": "dummy-session",
}
GOOGLE = {"CLOUD_ML_REGION": "eu", "ANTHROPIC_VERTEX_PROJECT_ID": "shop"}
CLOUDS = {
    "bedrock": (
        {**AWS, "SIGNOFF_MODEL": "eu.anthropic.claude-sonnet-5-6"},
        "/model/eu.anthropic.claude-sonnet-5-6/invoke",
        ("authorization", "/eu-west-1/bedrock/aws4_request"),
    ),
    "bedrock-mantle": (
        {**AWS, "SIGNOFF_MODEL": "anthropic.claude-sonnet-5-6"},
        "/anthropic/v1/messages",
        ("authorization", "/eu-west-1/bedrock-mantle/aws4_request"),
    ),
    "vertex": (
        {**GOOGLE, "SIGNOFF_VERTEX_TOKEN": "dummy-token"},
        "/v1/projects/shop/locations/eu/publishers/anthropic/models/claude-sonnet-5-6:rawPredict",
        ("authorization", "Bearer dummy-token"),
    ),
    "foundry": (
        {"ANTHROPIC_FOUNDRY_API_KEY": "dummy-azure"},
        "/anthropic/v1/messages",
        ("api-key", "dummy-azure"),
    ),
}


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stack")
    with pytest.MonkeyPatch.context() as patch, Stack(folder, CONFIG, slack=False) as stack:
        url = stack.claude.url
        sealed = {
            "HOME": str(folder),
            "AWS_EC2_METADATA_DISABLED": "true",
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "none.json"),
            "ANTHROPIC_BEDROCK_BASE_URL": url,
            "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": f"{url}/anthropic",
            "ANTHROPIC_VERTEX_BASE_URL": f"{url}/v1",
            "ANTHROPIC_FOUNDRY_BASE_URL": f"{url}/anthropic",
        }
        for name in list(os.environ):
            if name.startswith(("ANTHROPIC_", "AWS_", "CLOUD_ML_", "GOOGLE_")):
                patch.delenv(name)
                if not name.startswith("ANTHROPIC_"):
                    stack.env.pop(name)
        for name, value in sealed.items():
            patch.setenv(name, value)
        stack.env |= sealed
        yield stack


@pytest.fixture(autouse=True)
def claude(stack):
    stack.claude.default, stack.claude.without_models = ANSWER, None
    return stack.claude


def diagnosis(stack, **environment):
    rows = stack.cli("doctor", "--json", **environment).rows
    [row] = [row for row in rows if row["check"] == "model"]
    return row["result"], row["detail"]


@pytest.mark.parametrize("provider", CLOUDS)
def test_one_setting_takes_a_worker_to_a_cloud_with_that_clouds_credentials(
    stack, claude, provider
):
    environment, path, (header, credential) = CLOUDS[provider]
    worker = stack.worker(SIGNOFF_MODEL_PROVIDER=provider, **environment)
    decision = stack.ended(stack.submit("refunds", goal=f"Ask {provider}", options=OPTIONS))
    worker.kill()

    assert (decision.status, decision.action.model_dump()) == ("approved", ANSWER["action"])
    (called, headers), body = claude.last, claude.requests[-1]
    assert called == path
    assert credential in headers[header]
    assert claude.api_key not in str(headers)
    assert f"Ask {provider}" in question(body)
    assert body["model"] == decision.model
    assert body["output_config"]["format"]["type"] == "json_schema"
    assert "cache_control" in body["messages"][0]["content"][0]


def test_doctor_tries_the_cloud_and_needs_no_key_of_anthropics(stack, claude):
    environment, path, _ = CLOUDS["bedrock"]
    found = diagnosis(
        stack, SIGNOFF_MODEL_PROVIDER="bedrock", ANTHROPIC_API_KEY=None, **environment
    )
    assert found == ("ok", "eu.anthropic.claude-sonnet-5-6 is answering")
    assert claude.last[0] == path


def test_doctor_tells_a_gateway_that_lists_no_models_from_a_model_that_is_not_there(stack, claude):
    claude.without_models = error(404, "not_found_error")
    assert diagnosis(stack)[0] == "ok"
    result, detail = diagnosis(stack, SIGNOFF_MODEL="sonet")
    assert (result, "SIGNOFF_MODEL" in detail) == ("error", True)


@pytest.mark.parametrize("answer", [error(403), error(501), garbage(), Response(200, {})])
def test_whatever_a_gateway_answers_for_its_models_a_short_call_decides(claude, answer):
    claude.without_models = answer
    client = AnthropicClient(claude.api_key, base_url=claude.url)
    assert client._lifecycle("claude-sonnet-5-6") == "answering"
    assert claude.requests[-1]["max_tokens"] <= 16


def test_a_program_may_bring_its_own_client_whose_retries_are_turned_off(claude):
    with anthropic.AnthropicFoundry(azure_ad_token_provider=lambda: "dummy-entra") as sdk:
        client = AnthropicClient(sdk=sdk)
        assert LlmPolicy(client).decide(ActionSpace(options=OPTIONS)).approved
        assert claude.last[1]["authorization"] == "Bearer dummy-entra"

        claude.default, before = error(529), len(claude.requests)
        with pytest.raises(LlmError, match="529"):
            client.complete([Message("user", "Hello")])
        assert len(claude.requests) == before + 1


def test_a_cloud_that_refuses_schemas_in_its_own_words_is_asked_without_one(claude, monkeypatch):
    for name, value in GOOGLE.items():
        monkeypatch.setenv(name, value)
    refusal = Response(400, {"error": {"code": 400, "status": "FAILED_PRECONDITION"}})
    claude.default = lambda body: refusal if "output_config" in body else ANSWER
    policy = LlmPolicy(AnthropicClient("dummy-token", provider="vertex"))
    assert policy.decide(ActionSpace(options=OPTIONS)).approved


def test_a_clouds_refusal_keeps_its_words_and_its_id_but_not_the_credential(claude, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    claude.default = Response(403, {"message": "No dummy-key here"}, {"x-amzn-RequestId": "r-1"})
    with pytest.raises(LlmError, match=r"No \[masked\] here.*r-1.*cloud's credentials"):
        AnthropicClient("dummy-key", provider="bedrock").complete([Message("user", "Hello")])


@pytest.mark.parametrize(
    ("provider", "environment", "problem"),
    [
        ("bedrock", AWS, r"signoff\[bedrock\]"),
        ("bedrock-mantle", AWS, r"signoff\[bedrock\]"),
        ("vertex", GOOGLE, r"signoff\[vertex\]"),
        ("bedrock", {}, "AWS_REGION"),
        ("vertex", {}, "CLOUD_ML_REGION"),
        ("vertex", {"CLOUD_ML_REGION": "eu"}, "ANTHROPIC_VERTEX_PROJECT_ID"),
        ("foundry", {}, "ANTHROPIC_FOUNDRY_API_KEY"),
        ("azure", {}, "one of anthropic, bedrock"),
    ],
)
def test_what_is_missing_is_named_before_any_call(monkeypatch, provider, environment, problem):
    for module in ("boto3", "google.auth.transport.requests"):
        monkeypatch.setitem(sys.modules, module, None)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigError, match=problem):
        AnthropicClient(provider=provider)


def test_a_worker_that_cannot_use_its_cloud_says_why_and_does_not_start(stack):
    done = stack.cli("worker", SIGNOFF_MODEL_PROVIDER="foundry")
    assert done.returncode != 0
    assert "ANTHROPIC_FOUNDRY_API_KEY" in done.stderr
