"""A whole Signoff of real processes, with Slack and Claude on loopback."""

import json
import os
import shutil
import subprocess
import sys
import uuid
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import redis

from signoff import Client
from signoff.store import tokens
from signoff.store.connection import Connection
from tests.support.claude_server import ClaudeServer
from tests.support.slack_server import SlackServer
from tests.support.slack_user import SlackUser
from tests.support.waiting import free_port, until

CELERY = [sys.executable, "-m", "celery", "-A", "signoff"]
ROOT = Path(__file__).parents[2]
SIGNOFF = [sys.executable, "-m", "signoff"]


def clean_environment(**extra):
    """The machine's environment, without any real key or address that it may hold."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("ANTHROPIC_", "CLAUDE_", "SLACK_", "SIGNOFF_", "CELERY_", "OTEL_"))
    }
    # The discard port: a test that forgets its own server fails instead of going out.
    nowhere = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9", "SLACK_API_URL": "http://127.0.0.1:9/"}
    kept.pop("PYTHONDONTWRITEBYTECODE", None)  # Each of the many processes would compile afresh.
    kept["PYTHONWARNINGS"] = "error:always true"  # Signoff's own code never tests a refusal so.
    merged = {**kept, **nowhere, "NO_PROXY": "127.0.0.1", "COLUMNS": "160", **extra}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run_cli(*arguments, env, cwd, input=None, timeout=150):
    """Run `signoff`. The result's `rows` are its lines of JSON, if it was asked for them."""
    done = subprocess.run(
        [*SIGNOFF, *map(str, arguments)],
        env=env,
        cwd=cwd,
        input=input or "",
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert "Traceback" not in done.stderr, done.stderr
    if "--json" in arguments:
        done.rows = [json.loads(line) for line in done.stdout.splitlines()]
    return done


class Process:
    """A child process whose output goes to a file."""

    def __init__(self, command, folder, name, env):
        self.command, self.folder, self.env = command, folder, env
        self.log_file = folder / f"{name}.log"
        self.popen = None

    def start(self):
        self._offset = len(self.log) if self.log_file.exists() else 0
        with self.log_file.open("a") as log:
            self.popen = subprocess.Popen(
                self.command,
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        return self

    @property
    def log(self):
        return self.log_file.read_text()

    def logged(self, text):
        """Wait until this run of the process has logged the text."""

        def seen():
            found = text in self.log[self._offset :]
            assert found or self.popen.poll() is None, self.log
            return found

        until(seen, timeout=60, what=lambda: f"{text!r} in {self.log}")
        return self

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class RedisServer(Process):
    def __init__(self, folder, *options, fsync="everysec"):
        server = shutil.which("redis-server") or shutil.which("valkey-server")
        assert server, "these tests need redis-server or valkey-server on PATH; see `make test`"
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        command = [server, "--port", str(self.port), "--bind", "127.0.0.1", "--save", ""]
        command += ["--appendonly", "yes", "--appendfsync", fsync, *options]
        super().__init__(command, folder, "redis", None)

    def start(self):
        return super().start().logged("Ready to accept connections")


class Stack:
    """Redis, the two loopback servers and a client. Workers and the server start on request."""

    def __init__(self, folder, config, *, slack=True, fsync="everysec", **environment):
        self.folder = Path(folder)
        self.config_file = self.folder / "signoff.yaml"
        self.config_file.write_text(config)
        self._exits = ExitStack()
        self.processes = []
        self.claude = self._exits.enter_context(ClaudeServer())
        self.slack = self._exits.enter_context(
            slack if not isinstance(slack, bool) else SlackServer()
        )
        self.redis_server = RedisServer(self.folder, fsync=fsync)
        self._exits.callback(self.redis_server.kill)
        self.url = self.redis_server.start().url
        self.redis = self._exits.enter_context(redis.Redis.from_url(self.url))
        self.client = self._exits.enter_context(Client(self.url))
        self.port = free_port()
        self.http = f"http://127.0.0.1:{self.port}"
        self.env = clean_environment(
            **{
                "SIGNOFF_REDIS_URL": self.url,
                "SIGNOFF_CONFIG": self.config_file,
                "PYTHONPATH": ROOT,
                "ANTHROPIC_BASE_URL": self.claude.url,
                "ANTHROPIC_API_KEY": self.claude.api_key,
                "SLACK_API_URL": self.slack.url,
                "SIGNOFF_SLACK_PACE": 1000,
                "SLACK_BOT_TOKEN": self.slack.bot_token if slack else None,
                "SLACK_SIGNING_SECRET": self.slack.signing_secret if slack else None,
                **environment,
            }
        )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        with self._exits:
            for process in self.processes:
                with suppress(ProcessLookupError):
                    process.kill()
        if exception[0] is None:
            assert self.slack.violations == []
            assert self.claude.violations == []

    def spawn(self, *arguments, **environment):
        name = f"{arguments[0]}-{len(self.processes)}"
        env = clean_environment(**{**self.env, **environment})
        process = Process([*SIGNOFF, *map(str, arguments)], self.folder, name, env).start()
        self.processes.append(process)
        return process

    def worker(self, *arguments, **environment):
        return self.spawn("worker", *arguments, **environment).logged("worker ready")

    def server(self, **environment):
        return self.spawn("serve", "--port", self.port, **environment).logged("serving")

    def start(self):
        """One worker for every queue, and the server."""
        starting = self.spawn("worker"), self.spawn("serve", "--port", self.port)
        starting[0].logged("worker ready")
        starting[1].logged("serving")
        return self

    def celery(self, *arguments, **environment):
        env = clean_environment(**self.env | environment)
        return subprocess.run(
            [*CELERY, *arguments], env=env, cwd=self.folder, capture_output=True, text=True
        )

    def cli(self, *arguments, input=None, **environment):
        env = clean_environment(**{**self.env, **environment})
        return run_cli(*arguments, env=env, cwd=self.folder, input=input)

    def token(self, name, *policies, kind="agent"):
        with closing(Connection(self.url)) as connection:
            return tokens.create(connection, kind, name, policies)[1]

    def user(self, user_id):
        return SlackUser(self.slack, user_id, f"{self.http}/slack/events")

    def submit(self, policy, name=None, arguments=None, **request):
        """Submit as an agent of its own, so that tests sharing a stack cannot affect each other."""
        if name:
            request["action"] = {"name": name, "arguments": arguments or {}}
        agent = f"agent-{uuid.uuid4().hex[:8]}"
        return self.client.submit({"policy": policy, "agent": agent, **request})

    def ask(self, *arguments, **request):
        """Submit, and return the waiting decision with a frozen copy of its card."""
        decision = self.submit(*arguments, **request)
        return self.waiting(decision), self.card(decision)

    def card(self, decision, round=1):
        """The round's card, once it has its buttons."""

        def find():
            cards = [card.copy() for card in self.slack.cards(decision.id)]
            wanted = f"{decision.id}:{round}"
            return next(
                (c for c in cards if c.buttons.get("Deny", {}).get("value") == wanted), None
            )

        return until(find, what=f"the card of round {round}")

    def ended_card(self, decision):
        """The newest card, once none of the decision's cards has a button left."""

        def find():
            cards = self.slack.cards(decision.id)
            settled = cards and not any(card.buttons for card in cards)
            return settled and "Modified" not in cards[-1].fallback and cards[-1]

        return until(find, what="every card to lose its buttons")

    def until(self, decision, condition):
        def check():
            latest = self.client.get(decision.id)
            return latest if condition(latest) else None

        return until(check, timeout=30, what=lambda: self.client.get(decision.id).to_json())

    def waiting(self, decision, round=1):
        return self.until(decision, lambda d: d.status == "waiting" and d.round == round)

    def ended(self, decision):
        latest = self.client.wait(decision.id, timeout=40)
        assert latest.ended, latest.to_json()
        return latest

    def status(self, decision):
        return self.client.get(decision.id).status

    def decisions(self):
        """Newest first."""
        return [self.client.get(id.decode()) for id in self.redis.zrevrange("signoff:all", 0, -1)]

    def hash_reads(self):
        """How often a token or a record has been read, which shows that a long poll has begun."""
        stats = self.redis.info("commandstats")
        return sum(stats[f"cmdstat_{name}"]["calls"] for name in ("hget", "hmget"))

    def events(self, decision):
        return [
            json.loads(line) for line in self.redis.lrange(f"signoff:audit:{decision.id}", 0, -1)
        ]

    @property
    def logs(self):
        return "".join(process.log for process in self.processes)
