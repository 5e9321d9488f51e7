"""The deployment files, as far as they can be tried without a container engine."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import jsonschema
import pytest
import typer
from ruamel.yaml import YAML

from signoff import Client, load_policies
from signoff.cli import app
from signoff.schemas.record import QUEUES
from signoff.settings import Settings
from signoff.store import keys, tokens
from signoff.store.connection import Connection
from signoff.store.status import overview
from tests.support.claude_server import ClaudeServer
from tests.support.postgres import PASSWORD, Postgres, programs
from tests.support.slack_server import SlackServer
from tests.support.slack_user import SlackUser
from tests.support.stack import ROOT, SIGNOFF, Process, RedisServer, clean_environment
from tests.support.waiting import free_port, until

DEPLOY = ROOT / "deploy"
SERVICES = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]
OURS = ("server", "worker", "llm")
KUSTOMIZATION = YAML(typ="safe").load(DEPLOY / "kubernetes/kustomization.yaml")
RESOURCES = {
    (resource["kind"], resource["metadata"]["name"]): resource
    for name in KUSTOMIZATION["resources"]
    for resource in YAML(typ="safe").load_all(DEPLOY / "kubernetes" / name)
}
PODS = {
    name: resource["spec"]["template"]["spec"]
    for (kind, name), resource in RESOURCES.items()
    if kind in ("Deployment", "StatefulSet")
}
VARIABLES = {
    field.validation_alias or f"SIGNOFF_{name.upper()}"
    for name, field in Settings.model_fields.items()
}
CONFIG = """
roles:
  finance: [U01ALICE]
policies:
  refunds:
    chooser: llm
    approval: {channel: C0REFUNDS, role: finance, timeout: 10m}
"""


class Compose:
    """The file's services as local processes. Only addresses and paths are changed."""

    def __init__(self, folder, exits, host_environment):
        self.folder, self.exits, self.host_environment = folder, exits, host_environment
        self.redis = RedisServer(folder, *shlex.split(SERVICES["redis"]["command"])[1:]).start()
        exits.callback(self.redis.kill)
        self.postgres = exits.enter_context(Postgres())
        self.port = free_port()
        self.changes = {
            "postgres:5432/signoff": self.postgres.database().partition("@")[2],
            "5432": str(self.postgres.port),
            "${POSTGRES_PASSWORD:-signoff}": PASSWORD,
            "redis://redis:6379/0": self.redis.url,
            "redis-cli": f"redis-cli -p {self.redis.port}",
            "/etc/signoff": str(folder),
            "0.0.0.0": "127.0.0.1",
            "8470": str(self.port),
        }

    def local(self, text):
        return re.sub("|".join(map(re.escape, self.changes)), lambda m: self.changes[m[0]], text)

    def environment(self, service):
        given = {
            name: self.local(value) if value else self.host_environment.get(name)
            for name, value in SERVICES[service].get("environment", {}).items()
        }
        return clean_environment(**{name: value for name, value in given.items() if value})

    def start(self, service, name):
        command = [*SIGNOFF, *shlex.split(self.local(SERVICES[service]["command"]))]
        process = Process(command, self.folder, name, self.environment(service)).start()
        self.exits.callback(process.kill)
        return process

    def healthy(self, service):
        kind, *words = map(self.local, SERVICES[service]["healthcheck"]["test"])
        own = {"signoff": SIGNOFF, "python": [sys.executable]}
        program = own.get(words[0], [programs() / words[0]])
        command = ["sh", "-c", *words] if kind == "CMD-SHELL" else program + words[1:]
        done = subprocess.run(command, env=self.environment(service), capture_output=True)
        return done.returncode == 0


def test_the_compose_files_commands_take_a_decision_from_agent_to_archive(tmp_path):
    (tmp_path / "signoff.yaml").write_text(CONFIG)
    with ExitStack() as exits:
        claude, slack = exits.enter_context(ClaudeServer()), exits.enter_context(SlackServer())
        claude.default = {"action": {"name": "refund", "arguments": {}}, "reasoning": "Due."}
        host_environment = {
            "ANTHROPIC_BASE_URL": claude.url,
            "ANTHROPIC_API_KEY": claude.api_key,
            "SLACK_API_URL": slack.url,
            "SLACK_BOT_TOKEN": slack.bot_token,
            "SLACK_SIGNING_SECRET": slack.signing_secret,
            "SIGNOFF_ARCHIVE_AFTER": "1s",
        }
        compose = Compose(tmp_path, exits, host_environment)
        redis = exits.enter_context(closing(Connection(compose.redis.url)))
        assert not compose.healthy("server")

        server = compose.start("server", "server")
        scaled = ("worker", "llm", "llm")
        workers = [compose.start(name, f"{name}-{n}") for n, name in enumerate(scaled)]
        server.logged("serving")
        for worker in workers:
            worker.logged("worker ready")
        for service in SERVICES:
            if service != "redis" or shutil.which("redis-cli"):
                until(lambda service=service: compose.healthy(service), what=service)
        assert overview(redis).queues["llm"].slots == 64

        url = f"http://127.0.0.1:{compose.port}"
        _, token = tokens.create(redis, "agent", "support", ("refunds",))
        client = exits.enter_context(Client(url, token=token))
        decision = client.submit({"policy": "refunds", "options": [{"name": "refund"}]})
        card = slack.card(decision.id, button="Approve", timeout=40)
        SlackUser(slack, "U01ALICE", f"{url}/slack/events").click(card, "Approve")

        approved = client.wait(decision.id, timeout=40)
        assert approved.status == "approved"
        client.claim(decision.id, approved.action)
        client.outcome(decision.id, True)
        until(lambda: not redis.call("EXISTS", keys.decision(decision.id)), what="the archive")
        assert client.get(decision.id).execution == "succeeded"
        assert slack.violations == claude.violations == []


def test_compose_passes_every_setting_through_and_holds_no_secret():
    environments = [SERVICES[name]["environment"] for name in OURS]
    for_clients_and_up = {"SIGNOFF_URL", "SIGNOFF_TOKEN", "SIGNOFF_DATA_DIR"}

    passed = {name for names in environments for name in names if not name.startswith("OTEL_")}
    assert passed == VARIABLES - for_clients_and_up | {"PGPASSWORD"}
    fixed = {name for names in environments for name, value in names.items() if value}
    assert fixed == {"SIGNOFF_CONFIG", "SIGNOFF_REDIS_URL", "SIGNOFF_DATABASE_URL", "PGPASSWORD"}
    tracing = re.findall(r"`(OTEL_\w+)", (ROOT / "docs/tracing.md").read_text())
    for names in environments:
        assert {"SIGNOFF_AUDIT_KEY", "SIGNOFF_OLD_AUDIT_KEYS", *tracing} <= names.keys()
        assert names["PGPASSWORD"] == SERVICES["postgres"]["environment"]["POSTGRES_PASSWORD"]


def test_compose_needs_no_variable_and_does_not_wait_for_the_database():
    used = re.findall(r"\$\{?\w+(:-)?", (ROOT / "docker-compose.yml").read_text())
    assert set(used) == {":-"}, "each needs a default"
    for name in OURS:
        assert SERVICES[name]["depends_on"]["postgres"] == {"condition": "service_started"}
        assert set(SERVICES[name]["networks"]) > set(SERVICES["postgres"]["networks"])


def test_kubernetes_leads_to_its_database_and_the_manual_names_each_secret():
    [settings] = [g for g in KUSTOMIZATION["configMapGenerator"] if g["name"] == "settings"]
    url = urlsplit(dict(one.split("=", 1) for one in settings["literals"])["SIGNOFF_DATABASE_URL"])
    service, policy = (RESOURCES[k, url.hostname]["spec"] for k in ("Service", "NetworkPolicy"))
    labels = RESOURCES["StatefulSet", "postgres"]["spec"]["template"]["metadata"]["labels"]
    assert service["selector"] == policy["podSelector"]["matchLabels"] == labels
    assert service["ports"][0]["port"] == policy["ingress"][0]["ports"][0]["port"] == url.port

    secrets = {
        (name, variable["name"]): variable["valueFrom"]["secretKeyRef"]
        for name, pod in PODS.items()
        for variable in pod["containers"][0]["env"]
        if "valueFrom" in variable
    }
    for name in OURS:
        assert secrets[name, "PGPASSWORD"] == secrets["postgres", "POSTGRES_PASSWORD"]
        assert secrets[name, "SIGNOFF_OLD_AUDIT_KEYS"]["optional"]
    required = {secret["key"] for secret in secrets.values() if not secret.get("optional")}
    manual = (ROOT / "docs/operations.md").read_text()
    assert required == set(
        re.findall(r"`(\w+)`", re.search(r"`.env` must hold (.*?)\.", manual)[1])
    )


def test_compose_publishes_only_the_server_and_only_on_loopback():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert published == {"server": ["127.0.0.1:8470:8470"]}


def parse(name, *arguments):
    command = typer.main.get_command(app).get_command(None, name)
    return command.make_context(name, list(arguments)).params


def test_the_kubernetes_commands_parse_and_serve_every_queue():
    served = []
    for name in OURS:
        [container] = PODS[name]["containers"]
        options = parse(*container["args"])
        if name == "server":
            assert options["port"] == container["ports"][0]["containerPort"]
        else:
            served += options["queues"].split(",")
            assert parse(*container["readinessProbe"]["exec"]["command"][1:])["check"]
        others = {"REDIS_PASSWORD", "PGPASSWORD", "OTEL_EXPORTER_OTLP_HEADERS"}
        assert {variable["name"] for variable in container["env"]} <= VARIABLES | others

    assert sorted(served) == sorted(QUEUES)
    assert load_policies(DEPLOY / "kubernetes/signoff.yaml")


def test_the_kubernetes_redis_starts_and_wants_its_password(tmp_path):
    changes = {"/data": str(tmp_path), "$(REDISCLI_AUTH)": "dummy"}
    arguments = [changes.get(word, word) for word in PODS["redis"]["containers"][0]["args"]]
    server = RedisServer(tmp_path, *arguments).start()
    try:
        with closing(Connection(server.url.replace("//", "//:dummy@"))) as redis:
            assert redis.call("CONFIG GET", "requirepass", "appendfsync") == {
                "requirepass": "dummy",
                "appendfsync": "always",
            }
    finally:
        server.kill()


def test_an_llm_worker_is_given_time_to_finish_its_call(monkeypatch):
    [settings] = [g for g in KUSTOMIZATION["configMapGenerator"] if g["name"] == "settings"]
    by_default = Settings().model_timeout.total_seconds()
    for literal in settings["literals"]:
        monkeypatch.setenv(*literal.split("=", 1))
    in_kubernetes = Settings().model_timeout.total_seconds()
    scaler = RESOURCES["ScaledObject", "llm"]["spec"]
    behavior = scaler["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]

    assert int(SERVICES["llm"]["stop_grace_period"].removesuffix("s")) >= by_default + 90
    assert PODS["llm"]["terminationGracePeriodSeconds"] >= in_kubernetes + 90
    assert behavior["scaleDown"]["stabilizationWindowSeconds"] > in_kubernetes
    assert scaler["minReplicaCount"] > 0
    assert scaler["triggers"][0]["metadata"]["listName"] == "llm"


@pytest.mark.parametrize("name", PODS)
def test_no_pod_runs_as_root_or_without_limits(name):
    [container] = PODS[name]["containers"]
    assert PODS[name]["securityContext"]["runAsNonRoot"]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert container["resources"]["limits"]["memory"]


def test_the_image_copies_only_what_its_context_holds_and_drops_root():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    let_in = re.findall(r"^!([^/\n]+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    copied = " ".join(re.findall(r"^COPY (?!--from)(.+) \S+$", dockerfile, re.MULTILINE)).split()

    assert sorted(copied) == sorted(let_in)
    assert all((ROOT / name).exists() for name in copied)
    assert f"USER {PODS['server']['securityContext']['runAsUser']}\n" in dockerfile


def test_the_slack_manifest_is_the_one_that_init_writes():
    written = ROOT / "signoff/cli/files/slack-manifest.json"
    assert (DEPLOY / "slack-manifest.json").read_text() == written.read_text()


def test_the_slack_manifest_fits_slacks_schema(outside_data):
    schema = json.loads((outside_data / "slack/manifest.schema.json").read_text())
    jsonschema.validate(json.loads((DEPLOY / "slack-manifest.json").read_text()), schema)
