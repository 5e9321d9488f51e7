"""Real workers, a real server and OpenTelemetry's real SDK send to a collector on loopback."""

import json
import secrets
import socket
import subprocess
import sys

import httpx2
import pytest

from signoff.store import keys
from tests.support.claude_server import error
from tests.support.collector import Collector
from tests.support.facts_server import FactsServer
from tests.support.stack import Stack, clean_environment

ANN, CALLER, SECRET = "U01ANN", "b7ad6b7169203331", "hush-hush"
CONFIG = """
roles: {finance: [U01ANN]}
policies:
  auto: {default_tier: 1}
  ask: {approval: {channel: C0REFUNDS, role: finance}}
  brief: {approval: {role: finance, timeout: 300ms}}
  choose:
    chooser: llm
    model: claude-sonnet-5-6
    lookups: {order: {get: 'FACTS/hush-hush?id={action.arguments.order}'}}
    approval: {channel: C0REFUNDS, role: finance}
"""
STAGES = ("signoff.submit", "signoff.propose", "signoff.approve")
AGENT = """
import asyncio, sys
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from signoff import AsyncClient, Client

collector, redis, *http = sys.argv[1:]
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(collector + "/v1/traces")))
trace.set_tracer_provider(provider)
turn = trace.get_tracer("agent").start_as_current_span

async def nothing(action): pass

for address in ([redis], http):
    with turn("turn"):
        Client(*address).guard("auto").run({"name": "sync"}, lambda action: None)
    with turn("turn"):
        asyncio.run(AsyncClient(*address).guard("auto").run_async({"name": "async"}, nothing))
"""
PLAIN_AGENT = """
import sys
from signoff import Client
for _ in range(2):
    Client().guard("auto").run({"name": "plain"}, lambda action: None)
print(sorted({"opentelemetry.sdk.trace", "opentelemetry.exporter"} & sys.modules.keys()))
"""


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def stack(tmp_path_factory, collector):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": collector.url,
        "OTEL_BSP_SCHEDULE_DELAY": 20,
        # Each would have a library export what it sees.
        "FASTAPI_OTEL_AUTO_CONFIGURE": "true",
        "ANTHROPIC_OPEN_TELEMETRY_TRACES_CONTENT_MODE": "content",
    }
    with FactsServer() as facts:
        config = CONFIG.replace("FACTS", facts.url)
        with Stack(tmp_path_factory.mktemp("stack"), config, **variables) as stack:
            yield stack.start()
    assert {path for path, _ in collector.requests} <= {"/v1/traces"}
    assert not any(SECRET.encode() in body for _, body in collector.requests)


@pytest.fixture(scope="module")
def post(stack):
    agent = stack.token("agent", "auto", "ask", "brief", "choose")

    def post(path, body, traceparent=None, token=agent):
        headers = {"Authorization": f"Bearer {token}"}
        headers |= {"traceparent": traceparent} if traceparent else {}
        return http.post(f"{stack.http}/v1/decisions{path}?q={SECRET}", json=body, headers=headers)

    with httpx2.Client() as http:
        yield post


@pytest.fixture
def submit(stack, post):
    def submit(policy, traceparent=None, **request):
        request = request or {"action": {"name": secrets.token_hex(4)}}
        return stack.client.get(post("", {"policy": policy, **request}, traceparent).json()["id"])

    return submit


def python(stack, program, *arguments, **environment):
    env = clean_environment(**stack.env | {"OTEL_EXPORTER_OTLP_ENDPOINT": None} | environment)
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done


def test_one_trace_runs_from_the_header_to_the_outcome_and_holds_nobodys_text(
    stack, collector, post, submit
):
    trace, later = secrets.token_hex(16), secrets.token_hex(16)
    action = {"name": "refund", "arguments": {"order": SECRET}}
    answer = json.dumps({"reasoning": SECRET, "action": action})
    stack.claude.script("refund", error(529, message=SECRET, retry_after=0), answer)
    request = {
        "goal": SECRET,
        "options": [{"name": "refund"}],
        "snapshot": {"facts": {"a": SECRET}},
    }

    decision = submit("choose", f"00-{trace}-{CALLER}-01", **request)
    stack.user(ANN).click(stack.card(decision), "Approve")
    assert stack.ended(decision).approved
    assert post(f"/{decision.id}/claim", {"action": action}, f"00-{later}-{CALLER}-01").is_success
    assert post(f"/{decision.id}/outcome", {"success": False, "detail": SECRET}).is_success
    assert post("", {SECRET: SECRET}, f"00-{trace}-{CALLER}-01").status_code == 422

    after = [f"signoff.{name}" for name in ("select", "notify", "wait", "claim", "outcome")]
    spans = collector.trace(decision.id, *STAGES, *after, "chat claude-sonnet-5-6")
    first, model = spans.pop("signoff.submit"), spans.pop("chat claude-sonnet-5-6")
    assert (first.trace, first.parent, first.service) == (trace, CALLER, "signoff")
    assert {name: one.parent for name, one in spans.items()} == dict.fromkeys(
        [*STAGES[1:], *after], first.id
    )
    assert model.parent == spans["signoff.select"].id
    assert model.attributes["gen_ai.usage.output_tokens"] > 0
    calls = [one for one in collector.spans if one.trace == trace and one.name == model.name]
    assert [one.attributes.get("error.type") for one in calls] == ["passing", None]
    assert spans["signoff.wait"].attributes["signoff.via"] == "slack"
    assert spans["signoff.claim"].links == [later]
    assert not any(SECRET.encode() in body for _, body in collector.requests)


@pytest.mark.parametrize("ender", ["http", "command", "deadline", "agent"])
def test_the_wait_is_recorded_from_its_start_whoever_ends_it(stack, collector, post, submit, ender):
    decision = submit("brief" if ender == "deadline" else "ask")
    if ender != "deadline":
        stack.waiting(decision)
    if ender == "http":
        token = stack.token(ANN, kind="approver")
        post(f"/{decision.id}/deny", {"reason": SECRET}, token=token).raise_for_status()
    elif ender == "command":  # Only its exit sends the span.
        done = stack.cli("approve", decision.id, "--as", ANN, OTEL_BSP_SCHEDULE_DELAY=600_000)
        assert (done.returncode, done.stderr) == (0, "")
    elif ender == "agent":
        post(f"/{decision.id}/cancel", {}).raise_for_status()

    wait, ended = (
        collector.trace(decision.id, "signoff.wait")["signoff.wait"],
        stack.ended(decision),
    )

    asked = ended.expires_at - ended.requirements.timeout
    times = (asked.timestamp(), ended.ended_at.timestamp())
    assert (wait.start, wait.end) == pytest.approx(times, abs=1e-5, rel=0)
    assert wait.attributes["signoff.status"] == ended.status


def test_a_python_agents_current_span_is_the_parent_on_redis_and_over_http(stack, collector):
    python(stack, AGENT, collector.url, stack.url, stack.http, stack.token("python", "auto"))

    decisions = [one for one in stack.decisions() if one.request.action][:4]
    assert [one.action.name for one in decisions] == ["async", "sync"] * 2
    for decision in decisions:
        spans = collector.trace(decision.id, "turn", *STAGES, "signoff.claim", "signoff.outcome")
        assert spans["signoff.submit"].parent == spans["signoff.claim"].parent == spans["turn"].id


@pytest.mark.parametrize(
    "junk", [SECRET, f"00-{'0' * 32}-{CALLER}-01", f"ff-{'a' * 32}-{CALLER}-01", b"\xff\xfe"]
)
def test_a_junk_header_is_ignored(collector, submit, junk):
    first = collector.trace(submit("auto", junk).id, *STAGES)["signoff.submit"]
    assert first.parent == ""


def test_an_unsampled_trace_has_no_spans(stack, collector, post, submit):
    unsampled = stack.waiting(submit("ask", f"00-{secrets.token_hex(16)}-{CALLER}-00"))
    post(f"/{unsampled.id}/cancel", {}).raise_for_status()

    collector.trace(submit("auto").id, *STAGES)  # It went through the same processes, later.

    assert collector.about(unsampled.id) == []


def test_without_the_variables_an_agent_loads_no_tracer_and_workers_begin_the_trace(
    stack, collector
):
    done = python(stack, PLAIN_AGENT)

    assert (done.stdout, done.stderr) == ("[]\n", "")
    spans = collector.trace(stack.decisions()[0].id, *STAGES[1:])
    assert spans["signoff.approve"].parent == spans["signoff.propose"].id


@pytest.mark.parametrize(
    ("before", "variables", "said"),
    [
        ("import sys; sys.modules['opentelemetry.sdk'] = None", {}, "the extra signoff[otel]"),
        ("", {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "must be http/protobuf"),
    ],
    ids=["no extra", "grpc"],
)
def test_what_stops_the_traces_is_said_once(stack, collector, before, variables, said):
    variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, **variables}
    [line] = python(stack, before + PLAIN_AGENT, **variables).stderr.splitlines()
    assert said in line


def test_a_collector_that_never_answers_does_not_keep_a_command(stack, submit):
    decision = stack.waiting(submit("ask"))
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        patient = {"OTEL_EXPORTER_OTLP_ENDPOINT": address, "OTEL_EXPORTER_OTLP_TIMEOUT": 10**6}
        assert stack.cli("approve", decision.id, "--as", ANN, **patient).returncode == 0
    assert stack.status(decision) == "approved"


def test_a_worker_and_a_server_send_their_spans_as_they_stop(tmp_path, collector):
    never = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": 600_000}
    with Stack(tmp_path, "policies: {auto: {default_tier: 1}}", slack=False, **never) as stack:
        headers = {"Authorization": f"Bearer {stack.start().token('agent', 'auto')}"}
        request = {"policy": "auto", "action": {"name": "go"}}
        id = httpx2.post(f"{stack.http}/v1/decisions", json=request, headers=headers).json()["id"]
        assert stack.client.wait(id, 30).approved
        assert json.loads(stack.redis.hget(keys.decision(id), "record"))["format"] == 1
        assert collector.about(id) == []

        for process in stack.processes:
            process.popen.terminate()
        for process in stack.processes:
            process.popen.wait(60)

    assert {one.name for one in collector.about(id)} >= set(STAGES)
