import json
import os
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from urllib.request import Request, urlopen

import pytest

from signoff import Client
from tests.frameworks.messages_api import respond
from tests.support.loopback import LoopbackServer
from tests.support.stack import Stack
from tests.support.waiting import free_port, until

CONFIG = """
roles:
  finance: [U01ALICE]
policies:
  reads:
    default_tier: 1
  writes:
    default_tier: 3
    approval: {channel: C0REFUNDS, role: finance}
  refunds:
    default_tier: 1
    rules:
      - {name: large, when: 'action.arguments.amount > 100', tier: 3}
    approval: {channel: C0REFUNDS, role: finance}
"""
FOREIGN = ("ANTHROPIC_", "CLAUDE", "LANGCHAIN_", "LANGSMITH_", "LOGFIRE_", "OPENAI_", "OTEL_")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack"), CONFIG) as stack:
        yield stack.start()


@pytest.fixture(scope="module")
def messages_api():
    server = LoopbackServer(respond)
    yield server
    server.stop()


@pytest.fixture(autouse=True)
def offline(messages_api, monkeypatch, tmp_path):
    """No framework, nor the Claude SDK's own program, finds a real key, address or setting."""
    for name in [name for name in os.environ if name.startswith(FOREIGN)]:
        monkeypatch.delenv(name)
    environment = {
        "HOME": tmp_path,
        "XDG_CONFIG_HOME": tmp_path / "config",
        "CLAUDE_CONFIG_DIR": tmp_path / "claude",
        "ANTHROPIC_BASE_URL": messages_api.url,
        "ANTHROPIC_API_KEY": "sk-ant-dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
        "DISABLE_TELEMETRY": 1,
        "DISABLE_ERROR_REPORTING": 1,
        "DISABLE_AUTOUPDATER": 1,
        "OPENAI_BASE_URL": "http://127.0.0.1:9",
        "OPENAI_AGENTS_DISABLE_TRACING": 1,
        "LANGSMITH_TRACING": "false",
        "OTEL_SDK_DISABLED": "true",
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(tmp_path)


class Shop:
    """An agent's own name and token, the refunds that really ran, and the person who is asked."""

    def __init__(self, stack, name):
        self.stack, self.name, self.ran = stack, name, []
        self.token = stack.token(name, "refunds", "reads", "writes")
        self.client = Client(stack.http, self.token)
        self.guard = self.client.guard("refunds", agent=name)
        self.alice = stack.user("U01ALICE")

    def close(self):
        self.client.close()

    def refund(self, order, amount, method="card"):
        self.ran.append((order, amount, method))
        if order == "broken":
            raise RuntimeError("the till is jammed")
        return f"Refunded {amount:g}."

    @property
    def decisions(self):
        """Newest first."""
        headers = {"Authorization": f"Bearer {self.token}"}
        with urlopen(Request(f"{self.stack.http}/v1/decisions", headers=headers)) as response:
            return [self.client.get(row["id"]) for row in json.load(response)["decisions"]]

    def approves(self):
        return self._answering(lambda _, card: self.alice.click(card, "Approve"))

    def denies(self, reason, instead):
        def deny(_, card):
            dialog = self.alice.open(card, "Deny")
            self.alice.submit(dialog, dict(zip(dialog.inputs, [reason, instead], strict=True)))

        return self._answering(deny)

    def edits(self, **values):
        def edit(decision, card):
            assert not self.alice.submit(self.alice.open(card, "Modify"), values).errors
            self.alice.click(self.stack.card(decision, round=2), "Approve")

        return self._answering(edit)

    @contextmanager
    def _answering(self, answer):
        def attend():
            [decision] = until(lambda: [d for d in self.decisions if not d.ended], timeout=60)
            try:
                card = self.stack.card(decision)
                assert self.ran == []
                answer(decision, card)
            except BaseException:
                self.client.cancel(decision.id)  # Or the agent would wait for the deadline.
                raise

        with ThreadPoolExecutor(1) as pool:
            answered = pool.submit(attend)
            yield
            answered.result()


@pytest.fixture
def shop(stack):
    with closing(Shop(stack, f"agent-{uuid.uuid4().hex[:8]}")) as shop:
        yield shop


@pytest.fixture(scope="module")
def support_bot(stack):
    """The agent that the examples name."""
    with closing(Shop(stack, "support-bot")) as shop:
        yield shop


@pytest.fixture
def unreachable():
    with Client(f"http://127.0.0.1:{free_port()}", "dummy") as client:
        yield client.guard("refunds")
